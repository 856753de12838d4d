# Generated from _async/process.py by scripts/generate.py. Do not edit.
"""A background process in a sandbox."""

from __future__ import annotations

import base64
import time
from collections.abc import Generator
from contextlib import closing

from .. import types
from .._errors import WaitTimeoutError
from .._http import route
from .events import EventStream, Subscription, deadline_after
from .transport import Transport


class Process:
    """A background process. Its output is stdout and stderr in the order written, of which 1 MiB is kept."""

    id: str

    def __init__(self, transport: Transport, sandbox: str, id: str) -> None:
        self.id = id
        self._transport = transport
        self._path = route("sandboxes", sandbox, "processes", id)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    def info(self) -> types.ProcessInfo:
        """Whether it runs, and its exit code."""
        return types.ProcessInfo._read(self._transport.get(self._path))

    def output(self, offset: int | None = None, *, tail: int | None = None) -> types.ProcessOutput:
        """Its output so far: from the byte at `offset`, or its last `tail` bytes."""
        query = {"offset": offset, "tail": tail}
        return types.ProcessOutput._read(self._transport.get(f"{self._path}/output", query))

    def follow(self, offset: int = 0) -> Generator[str]:
        """Its output as it comes, until it exits. It reconnects by itself."""
        stream = EventStream(self._transport, f"{self._path}/output", {"offset": offset})
        with closing(stream.read()) as parts:
            for data in parts:
                part = types.ProcessOutput._read(data)
                if part.output:
                    yield part.output
                if not part.running and part.next >= part.total:
                    return

    def input(self, data: str | bytes) -> None:
        """Writes to its standard input. End a line with a newline."""
        body = {"text": data} if isinstance(data, str) else {"data": base64.b64encode(data).decode()}
        self._transport.post(f"{self._path}/input", body, slow=True)

    def close_input(self) -> None:
        """Ends its standard input."""
        self._transport.post(f"{self._path}/input", {"close": True})

    def wait(self, *, timeout: float | None = None) -> types.ProcessInfo:
        """Waits until it exits. After `timeout` seconds it raises `WaitTimeoutError`, and the process goes on."""
        deadline = deadline_after(timeout)
        with Subscription(EventStream(self._transport, f"{self._path}/output", {"tail": 0})) as parts:
            while time.monotonic() < deadline:
                if (part := parts.next(deadline)) and not part["running"]:
                    break
        info = self.info()
        if info.running:
            raise WaitTimeoutError(
                "timeout", f"the process still runs after {timeout} s; `wait()` again, or `stop()` it"
            )
        return info

    def stop(self) -> types.ProcessInfo:
        """Stops it and its children."""
        return types.ProcessInfo._read(self._transport.json("DELETE", self._path))
