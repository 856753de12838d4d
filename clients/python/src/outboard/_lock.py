"""Keeps two programs with private servers from running the same call."""

import errno
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from ._errors import ConflictError
from ._result import WaitingCall

_held: WeakSet[socket.socket] = WeakSet()


def _release_all() -> None:
    """A pool of processes that a function forks must not keep its lock once the program has been killed."""
    for lock in list(_held):
        lock.close()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_release_all)


@contextmanager
def lock_call(call: WaitingCall) -> Iterator[None]:
    """No server owns a session that waits, so neither can tell a function that still runs from an interrupted one.

    The lock is a name in Linux's abstract namespace of sockets. It leaves no file, and ends with its process.
    """
    if sys.platform != "linux":
        yield
        return
    with socket.socket(socket.AF_UNIX) as lock:
        _held.add(lock)
        try:
            lock.bind(f"\0outboard:run:{call.session}:{call.seq}")
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            message = (
                f"another program is running `{call.name}` for the session {call.session}; "
                "programs that need the same sessions must use one `outboard serve`"
            )
            raise ConflictError(409, "owned", message) from None
        yield
