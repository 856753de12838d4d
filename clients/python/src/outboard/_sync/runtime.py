"""Concurrency for the sync client, on threads. `_async/runtime.py` has the same names, on asyncio."""

import contextvars
import inspect
import os
import queue
import socket
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Generic, ParamSpec, TypeVar

import httpx2

if TYPE_CHECKING:
    import asyncio

P = ParamSpec("P")
T = TypeVar("T")

sleep = time.sleep

_loops: dict[int, "asyncio.AbstractEventLoop"] = {}


class Cancelled(BaseException):
    """Never raised, since a thread can't be cancelled."""


def run_blocking(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    return function(*args, **kwargs)


class Task:
    """Runs a function in the background, with the caller's context variables. It never keeps the program alive."""

    def __init__(self, function: Callable[[], None]) -> None:
        threading.Thread(target=contextvars.copy_context().run, args=(function,), name="outboard", daemon=True).start()

    def cancel(self) -> None:
        """A thread can't be cancelled, so each function also has a flag that tells it to return."""

    def join(self) -> None:
        """A cancelled thread cleans up in its own time."""


class Queue(Generic[T]):
    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[T] = queue.SimpleQueue()

    def put(self, item: T) -> None:
        self._queue.put(item)

    def get(self, timeout: float | None) -> T | None:
        try:
            return self._queue.get(timeout=timeout)
        except queue.Empty:
            return None


def call(function: Callable[[], object], *, may_block: bool = False) -> object:
    """Calls a user's function, sync or async."""
    result = function()
    return _run_on_shared_loop(result) if inspect.isawaitable(result) else result


def _run_on_shared_loop(pending: Awaitable[object]) -> object:
    """One event loop serves the whole process, since a connection pool works only on the loop that first used it."""
    import asyncio

    if os.getpid() not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(os.getpid(), loop) is loop:
            threading.Thread(target=loop.run_forever, name="outboard-loop", daemon=True).start()
        else:
            loop.close()

    async def wait() -> object:
        try:
            return await pending
        except SystemExit as error:
            # It would stop the loop.
            raise RuntimeError(f"it exited with {error.code}") from error

    return asyncio.run_coroutine_threadsafe(wait(), _loops[os.getpid()]).result()


class HttpClients:
    """One for each process, since a forked one must not use its parent's connections."""

    def __init__(self, new: Callable[[], httpx2.Client]) -> None:
        self._new = new
        self._by_process: dict[int, httpx2.Client] = {}

    def current(self) -> httpx2.Client:
        return self._by_process.get(os.getpid()) or self._by_process.setdefault(os.getpid(), self._new())

    def close(self) -> None:
        if client := self._by_process.get(os.getpid()):
            client.close()


def interrupt(response: httpx2.Response) -> None:
    """Hangs up on a response that another thread reads and will close.

    HTTP/2 shares its socket, so there the read ends only with the next event.
    """
    stream = response.extensions.get("network_stream")
    if stream and response.http_version != "HTTP/2" and not response.is_closed:
        with suppress(OSError):
            stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
