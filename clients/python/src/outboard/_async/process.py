"""A background process in a sandbox."""

from __future__ import annotations

import base64
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from .. import types
from .._errors import WaitTimeoutError
from .._http import route
from .events import AsyncEventStream, AsyncSubscription, deadline_after
from .transport import AsyncTransport


class AsyncProcess:
    """A background process. Its output is stdout and stderr in the order written, of which 1 MiB is kept."""

    id: str

    def __init__(self, transport: AsyncTransport, sandbox: str, id: str) -> None:
        self.id = id
        self._transport = transport
        self._path = route("sandboxes", sandbox, "processes", id)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    async def info(self) -> types.ProcessInfo:
        """Whether it runs, and its exit code."""
        return types.ProcessInfo._read(await self._transport.get(self._path))

    async def output(self, offset: int | None = None, *, tail: int | None = None) -> types.ProcessOutput:
        """Its output so far: from the byte at `offset`, or its last `tail` bytes."""
        query = {"offset": offset, "tail": tail}
        return types.ProcessOutput._read(await self._transport.get(f"{self._path}/output", query))

    async def follow(self, offset: int = 0) -> AsyncGenerator[str]:
        """Its output as it comes, until it exits. It reconnects by itself."""
        stream = AsyncEventStream(self._transport, f"{self._path}/output", {"offset": offset})
        async with aclosing(stream.read()) as parts:
            async for data in parts:
                part = types.ProcessOutput._read(data)
                if part.output:
                    yield part.output
                if not part.running and part.next >= part.total:
                    return

    async def input(self, data: str | bytes) -> None:
        """Writes to its standard input. End a line with a newline."""
        body = {"text": data} if isinstance(data, str) else {"data": base64.b64encode(data).decode()}
        await self._transport.post(f"{self._path}/input", body, slow=True)

    async def close_input(self) -> None:
        """Ends its standard input."""
        await self._transport.post(f"{self._path}/input", {"close": True})

    async def wait(self, *, timeout: float | None = None) -> types.ProcessInfo:
        """Waits until it exits. After `timeout` seconds it raises `WaitTimeoutError`, and the process goes on."""
        deadline = deadline_after(timeout)
        async with AsyncSubscription(AsyncEventStream(self._transport, f"{self._path}/output", {"tail": 0})) as parts:
            while time.monotonic() < deadline:
                if (part := await parts.next(deadline)) and not part["running"]:
                    break
        info = await self.info()
        if info.running:
            raise WaitTimeoutError(
                "timeout", f"the process still runs after {timeout} s; `wait()` again, or `stop()` it"
            )
        return info

    async def stop(self) -> types.ProcessInfo:
        """Stops it and its children."""
        return types.ProcessInfo._read(await self._transport.json("DELETE", self._path))
