"""Writes the package's generated files: its types, its version and the sync client.

With --check it writes nothing, and fails if one is out of date.
"""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from openapi_types import render_types

ROOT = Path(__file__).resolve().parents[3]
PACKAGE = ROOT / "clients/python/src/outboard"

TO_SYNC = [
    (r"\basync (def|with|for)\b", r"\1"),
    (r"\bawait ", ""),
    (r"\bAsync(?=[A-Z])", ""),
    (r"\b__a(enter|exit|iter)__\b", r"__\1__"),
    (r"\ba(close|closing|read|iter_bytes)\b", r"\1"),
    (r"\basynccontextmanager\b", "contextmanager"),
    (r"\benter_async_context\b", "enter_context"),
    (r"Callable\[\[\], Awaitable\[(\w+)\]\]", r"Callable[[], \1]"),
    (r" *@runtime\.enterable\n", ""),
]


def generated_files() -> dict[Path, tuple[str, str]]:
    """Each file's source and text."""
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    params, models = render_types(json.loads((ROOT / "docs/openapi.json").read_text()))
    files = {
        PACKAGE / "_version.py": ("Cargo.toml", f'__version__ = "{version}"\n'),
        PACKAGE / "types/_params.py": ("docs/openapi.json", params),
        PACKAGE / "types/_models.py": ("docs/openapi.json", models),
    }
    for source in sorted((PACKAGE / "_async").glob("*.py")):
        if source.name not in ("__init__.py", "runtime.py"):
            text = source.read_text()
            for pattern, replacement in TO_SYNC:
                text = re.sub(pattern, replacement, text)
            files[PACKAGE / "_sync" / source.name] = (f"_async/{source.name}", text)
    return files


def tidy(path: Path, text: str) -> str:
    for arguments in (["check", "--select=I,F401", "--fix-only"], ["format"]):
        command = [sys.executable, "-m", "ruff", *arguments, "--quiet", "--no-cache", "--stdin-filename", str(path)]
        text = subprocess.check_output(command, input=text, text=True, cwd=ROOT)
    return text


def main() -> None:
    stale = []
    for path, (source, text) in generated_files().items():
        text = tidy(path, f"# Generated from {source} by scripts/generate.py. Do not edit.\n{text}")
        if not path.exists() or path.read_text() != text:
            stale.append(path.name)
            if "--check" not in sys.argv:
                path.write_text(text)
    if stale and "--check" in sys.argv:
        sys.exit(f"The Python client's {', '.join(stale)} must be generated again: run `cargo xtask generate`")


if __name__ == "__main__":
    main()
