"""The exceptions of this package."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._result import Result, WaitingCall
    from .types import ExecOutput


class OutboardError(Exception):
    """The base of every error that this package raises for a server, a turn or a command."""

    code: str
    """A stable name for the cause, such as `not_found`."""
    message: str
    """The cause and the next step."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

    def __reduce__(self) -> tuple[Any, ...]:
        # Process pools pickle errors, and the default would call `__init__` with the message alone.
        return Exception.__new__, (type(self), self.message), self.__dict__


class APIError(OutboardError):
    """The server refused a request, or failed on it."""

    status: int
    """The HTTP status."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(code, message)
        self.status = status


class InvalidRequestError(APIError):
    """400, 413 or 422: the input is wrong or too large."""


class AuthenticationError(APIError):
    """401 or 403: the token is missing or wrong, or may not do this."""


class NotFoundError(APIError):
    """404: there is no such session, sandbox, file or process."""


class ConflictError(APIError):
    """409: it can't be done in the present state."""


class DependencyError(APIError):
    """424: a sandbox, git or an MCP server failed."""


class RateLimitError(APIError):
    """429: too many streams are open, or too many messages wait."""


class ServerError(APIError):
    """5xx: the server failed, is stopping, or is out of memory or disk."""


class UnreachableError(OutboardError):
    """No server answered, or the connection broke and the request could not be repeated."""


class StartError(OutboardError):
    """The private server did not start. The code is `no_binary` or `start_failed`."""


class WaitTimeoutError(OutboardError, TimeoutError):
    """The `timeout` of a wait passed. The turn or the process goes on."""


class TurnError(OutboardError):
    """A turn failed, reached a limit or was cancelled. The session takes the next message."""

    result: Result
    """How it ended, with the text so far."""

    def __init__(self, result: Result) -> None:
        if result.error:
            super().__init__(result.error.code, result.error.message)
        else:
            super().__init__(result.reason, f"the turn ended early: {result.reason}")
        self.result = result


class WaitingError(OutboardError):
    """A turn waits for answers that this `Session` has no function for. Give them, and call `wait()`."""

    calls: list[WaitingCall]

    def __init__(self, calls: list[WaitingCall]) -> None:
        first = calls[0]
        if first.on == "approval":
            cause = f"approval of `{first.name}`; pass `approve=` a function, or call `approve()` or `deny()`"
        else:
            cause = f"the result of `{first.name}`; pass that function in `tools=`, or call `answer()`"
        super().__init__("waiting", f"the turn waits for {cause} and then `wait()`")
        self.calls = calls


class CommandError(OutboardError):
    """A command that was run with `check=True` did not exit with 0."""

    output: ExecOutput

    def __init__(self, output: ExecOutput) -> None:
        cause = "timed out; raise `timeout_seconds`" if output.timed_out else f"exited with {output.exit_code}"
        last_words = (output.stderr.strip() or output.stdout.strip())[-1000:]
        lines = filter(None, [f"the command {cause}", last_words, *output.notes])
        super().__init__("command_failed", "\n".join(lines))
        self.output = output


class ToolError(Exception):
    """Raise this in a function tool to give the model an error in your own words. It is not logged."""


_BY_STATUS: dict[int, type[APIError]] = {
    400: InvalidRequestError,
    401: AuthenticationError,
    403: AuthenticationError,
    404: NotFoundError,
    409: ConflictError,
    413: InvalidRequestError,
    422: InvalidRequestError,
    424: DependencyError,
    429: RateLimitError,
}


def api_error(status: int, code: str, message: str) -> APIError:
    """The error of the class that belongs to `status`."""
    return _BY_STATUS.get(status, ServerError if status >= 500 else APIError)(status, code, message)
