"""What `cargo xtask bench python` times: a program's first turn, with a private server and a function tool."""

from outboard import Outboard, tool


@tool
def noop(reason: str = "") -> str:
    """Does nothing"""
    return "ok"


with Outboard() as outboard:
    outboard.session(tools=["shell", "files", "processes", "subagents", noop]).ask("steps=0")
