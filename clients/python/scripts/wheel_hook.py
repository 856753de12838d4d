"""Puts the binary that OUTBOARD_WHEEL_BINARY names in the wheel. Without it the wheel is pure Python."""

import os
import re
import subprocess
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MACHINES = {"Advanced Micro Devices X86-64": "x86_64", "AArch64": "aarch64"}
# Every system that takes a manylinux wheel has these.
SYSTEM_LIBRARIES = re.compile(r"(lib(c|m|dl|rt|pthread|util|gcc_s)|ld-linux[\w-]*)\.so\.\d")
OLDEST_GLIBC = (2, 17)


class BinaryHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if binary := os.environ.get("OUTBOARD_WHEEL_BINARY"):
            build_data["force_include"][binary] = "outboard/bin/outboard"
            build_data["pure_python"] = False
            build_data["tag"] = f"py3-none-{platform_tag(binary)}"
            if notices := os.environ.get("OUTBOARD_WHEEL_NOTICES"):
                build_data["extra_metadata"][notices] = "LICENSE-THIRD-PARTY"


def platform_tag(binary: str) -> str:
    """The manylinux tag of the newest glibc symbols that the binary links to."""
    readelf = ["readelf", "--wide", "--file-header", "--dynamic", "--version-info", binary]
    elf = subprocess.check_output(readelf, text=True, env={**os.environ, "LC_ALL": "C"})
    for library in re.findall(r"\(NEEDED\).*\[(.+)\]", elf):
        if not SYSTEM_LIBRARIES.fullmatch(library):
            raise RuntimeError(f"{binary} needs {library}, which a wheel can't count on; link it statically")
    (machine,) = re.findall(r"Machine: +(.+)", elf)
    if machine not in MACHINES:
        raise RuntimeError(f"{binary} is for {machine}; add its tag to {__file__}")
    versions = [(int(major), int(minor)) for major, minor in re.findall(r"Name: GLIBC_(\d+)\.(\d+)", elf)]
    major, minor = max([OLDEST_GLIBC, *versions])
    return f"manylinux_{major}_{minor}_{MACHINES[machine]}"
