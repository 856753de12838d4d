# Generated from _async/events.py by scripts/generate.py. Do not edit.
"""Streams of server-sent events."""

import math
import time
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any, Self

import httpx2

from .. import _http
from . import runtime
from .transport import Transport

ACCEPT_EVENTS = {"Accept": "text/event-stream"}


def read_events(response: httpx2.Response) -> Generator[tuple[str, Any]]:
    """The id and the JSON of each event, until the response ends or breaks off. Then it is closed."""
    try:
        for event in httpx2.EventSource(response, max_event_size=None):
            if event.data:
                yield event.id, _http.decode_json(event.data)
    except httpx2.SSEError:
        raise _http.not_outboard() from None
    except httpx2.RequestError:
        return
    finally:
        response.close()


class EventStream:
    """A stream that reconnects from its last event."""

    def __init__(self, transport: Transport, path: str, query: Mapping[str, Any]) -> None:
        self._transport = transport
        self._path = path
        self._query = query
        self._last_id = ""
        self._response: httpx2.Response | None = None
        self._is_interrupted = False

    def connect(self) -> httpx2.Response:
        if self._response is None:
            headers = ACCEPT_EVENTS | ({"Last-Event-ID": self._last_id} if self._last_id else {})
            self._response = self._transport.request("GET", self._path, query=self._query, headers=headers, stream=True)
        return self._response

    def read(self) -> Generator[Any]:
        """Each event's JSON. It raises if the server refuses a reconnection, or stays unreachable."""
        backoff = _http.Backoff()
        try:
            while not self._is_interrupted:
                response = self.connect()
                if self._is_interrupted:
                    return
                with closing(read_events(response)) as events:
                    for id, data in events:
                        self._last_id, backoff = id or self._last_id, _http.Backoff()
                        yield data
                        if self._is_interrupted:
                            return
                self._response = None
                runtime.sleep(backoff.next_pause(math.inf) or 0)
        finally:
            if self._response:
                self._response.close()

    def interrupt(self) -> None:
        """Makes a `read` in the background return."""
        self._is_interrupted = True
        if response := self._response:
            runtime.interrupt(response)


class Subscription:
    """A stream that is read in the background, so that waiting for its next event can time out."""

    def __init__(self, stream: EventStream) -> None:
        self._stream = stream
        self._queue: runtime.Queue[dict[str, Any] | Exception] = runtime.Queue()
        self._error: Exception | None = None

    def __enter__(self) -> Self:
        self._stream.connect()
        self._reader = runtime.Task(self._read)
        return self

    def __exit__(self, *error: object) -> None:
        self._reader.cancel()
        self._reader.join()
        self._stream.interrupt()

    def next(self, deadline: float) -> dict[str, Any] | None:
        """None if no event comes before `deadline`, which is a time of `time.monotonic` or infinity."""
        timeout = max(0, deadline - time.monotonic()) if math.isfinite(deadline) else None
        item = self._error or self._queue.get(timeout)
        if isinstance(item, Exception):
            self._error = item
            raise item
        return item

    def _read(self) -> None:
        try:
            with closing(self._stream.read()) as events:
                for data in events:
                    self._queue.put(data)
        except Exception as error:
            self._queue.put(error)


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout
