"""Agents and sandboxes for Python programs.

    from outboard import Outboard

    with Outboard() as outboard:
        print(outboard.session().ask("Which kernel does your sandbox run?").text)

Events and the other objects of the HTTP API are in `outboard.types`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._errors import (
    APIError,
    AuthenticationError,
    CommandError,
    ConflictError,
    DependencyError,
    InvalidRequestError,
    NotFoundError,
    OutboardError,
    RateLimitError,
    ServerError,
    StartError,
    ToolError,
    TurnError,
    UnreachableError,
    WaitingError,
    WaitTimeoutError,
)
from ._version import __version__

# The rest is imported on first use, so that a program pays only for the client that it uses.
_MODULES = {
    "Outboard": "._sync.client",
    "Process": "._sync.process",
    "Sandbox": "._sync.sandbox",
    "Session": "._sync.session",
    "Toolbox": "._sync.toolbox",
    "TurnStream": "._sync.turn",
    "AsyncOutboard": "._async.client",
    "AsyncProcess": "._async.process",
    "AsyncSandbox": "._async.sandbox",
    "AsyncSession": "._async.session",
    "AsyncToolbox": "._async.toolbox",
    "AsyncTurnStream": "._async.turn",
    "Result": "._result",
    "WaitingCall": "._result",
    "Tool": "._tool",
    "ToolContext": "._tool",
    "tool": "._tool",
}

if TYPE_CHECKING:
    from ._async.client import AsyncOutboard
    from ._async.process import AsyncProcess
    from ._async.sandbox import AsyncSandbox
    from ._async.session import AsyncSession
    from ._async.toolbox import AsyncToolbox
    from ._async.turn import AsyncTurnStream
    from ._result import Result, WaitingCall
    from ._sync.client import Outboard
    from ._sync.process import Process
    from ._sync.sandbox import Sandbox
    from ._sync.session import Session
    from ._sync.toolbox import Toolbox
    from ._sync.turn import TurnStream
    from ._tool import Tool, ToolContext, tool
else:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)

    def __dir__():
        return __all__


__all__ = [
    "APIError",
    "AsyncOutboard",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncSession",
    "AsyncToolbox",
    "AsyncTurnStream",
    "AuthenticationError",
    "CommandError",
    "ConflictError",
    "DependencyError",
    "InvalidRequestError",
    "NotFoundError",
    "Outboard",
    "OutboardError",
    "Process",
    "RateLimitError",
    "Result",
    "Sandbox",
    "ServerError",
    "Session",
    "StartError",
    "Tool",
    "ToolContext",
    "ToolError",
    "Toolbox",
    "TurnError",
    "TurnStream",
    "UnreachableError",
    "WaitTimeoutError",
    "WaitingCall",
    "WaitingError",
    "__version__",
    "tool",
]
