"""Finds the `outboard` binary."""

import os

from ._errors import StartError

BUNDLED = os.path.join(os.path.dirname(__file__), "bin", "outboard")


def find_binary() -> str:
    """The one that `OUTBOARD_BINARY` names, or else the wheel's, or else one on `PATH`."""
    if named := os.environ.get("OUTBOARD_BINARY"):
        return named
    if os.path.isfile(BUNDLED):
        return BUNDLED
    for folder in filter(os.path.isabs, os.get_exec_path()):
        if _is_native_program(path := os.path.join(folder, "outboard")):
            return path

    import platform

    raise StartError(
        "no_binary",
        f"this package has no `outboard` binary for {platform.system()} on {platform.machine()}; "
        "set OUTBOARD_URL and OUTBOARD_TOKEN to use a server, or OUTBOARD_BINARY to a binary that you have built",
    )


def _is_native_program(path: str) -> bool:
    """This package puts a script of the same name on `PATH`, which must not run itself."""
    try:
        with open(path, "rb") as file:
            return file.read(2) != b"#!" and os.access(path, os.X_OK)
    except OSError:
        return False
