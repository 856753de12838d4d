"""Streams of server-sent events."""

import math
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, Self

import httpx2

from .. import _http
from . import runtime
from .transport import AsyncTransport

ACCEPT_EVENTS = {"Accept": "text/event-stream"}


async def read_events(response: httpx2.Response) -> AsyncGenerator[tuple[str, Any]]:
    """The id and the JSON of each event, until the response ends or breaks off. Then it is closed."""
    try:
        async for event in httpx2.EventSource(response, max_event_size=None):
            if event.data:
                yield event.id, _http.decode_json(event.data)
    except httpx2.SSEError:
        raise _http.not_outboard() from None
    except httpx2.RequestError:
        return
    finally:
        await response.aclose()


class AsyncEventStream:
    """A stream that reconnects from its last event."""

    def __init__(self, transport: AsyncTransport, path: str, query: Mapping[str, Any]) -> None:
        self._transport = transport
        self._path = path
        self._query = query
        self._last_id = ""
        self._response: httpx2.Response | None = None
        self._is_interrupted = False

    async def connect(self) -> httpx2.Response:
        if self._response is None:
            headers = ACCEPT_EVENTS | ({"Last-Event-ID": self._last_id} if self._last_id else {})
            self._response = await self._transport.request(
                "GET", self._path, query=self._query, headers=headers, stream=True
            )
        return self._response

    async def read(self) -> AsyncGenerator[Any]:
        """Each event's JSON. It raises if the server refuses a reconnection, or stays unreachable."""
        backoff = _http.Backoff()
        try:
            while not self._is_interrupted:
                response = await self.connect()
                if self._is_interrupted:
                    return
                async with aclosing(read_events(response)) as events:
                    async for id, data in events:
                        self._last_id, backoff = id or self._last_id, _http.Backoff()
                        yield data
                        if self._is_interrupted:
                            return
                self._response = None
                await runtime.sleep(backoff.next_pause(math.inf) or 0)
        finally:
            if self._response:
                await self._response.aclose()

    async def interrupt(self) -> None:
        """Makes a `read` in the background return."""
        self._is_interrupted = True
        if response := self._response:
            await runtime.interrupt(response)


class AsyncSubscription:
    """A stream that is read in the background, so that waiting for its next event can time out."""

    def __init__(self, stream: AsyncEventStream) -> None:
        self._stream = stream
        self._queue: runtime.Queue[dict[str, Any] | Exception] = runtime.Queue()
        self._error: Exception | None = None

    async def __aenter__(self) -> Self:
        await self._stream.connect()
        self._reader = runtime.Task(self._read)
        return self

    async def __aexit__(self, *error: object) -> None:
        self._reader.cancel()
        await self._reader.join()
        await self._stream.interrupt()

    async def next(self, deadline: float) -> dict[str, Any] | None:
        """None if no event comes before `deadline`, which is a time of `time.monotonic` or infinity."""
        timeout = max(0, deadline - time.monotonic()) if math.isfinite(deadline) else None
        item = self._error or await self._queue.get(timeout)
        if isinstance(item, Exception):
            self._error = item
            raise item
        return item

    async def _read(self) -> None:
        try:
            async with aclosing(self._stream.read()) as events:
                async for data in events:
                    self._queue.put(data)
        except Exception as error:
            self._queue.put(error)


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout
