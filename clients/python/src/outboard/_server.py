"""Where the server is: at a URL, or in a child process."""

import json
import logging
import os
import subprocess
import threading
import weakref
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import IO
from urllib.parse import urlsplit

from ._binary import find_binary
from ._errors import OutboardError, StartError

StrPath = str | os.PathLike[str]

_STOP_SECONDS = 15

# The server's warnings repeat what callers get as errors and events, so they show only if logging is configured.
_log = logging.getLogger("outboard.server")
_log.addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Address:
    url: str
    token: str | None = field(repr=False)

    @classmethod
    def checked(cls, url: str, token: str | None) -> "Address":
        # Neither message repeats its input, which may hold a secret.
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
            raise ValueError("`url` or OUTBOARD_URL must look like http://127.0.0.1:7700, with no user name or query")
        token = token and token.strip()
        if token and not (token.isascii() and token.isprintable()):
            raise ValueError("`token` or OUTBOARD_TOKEN has a line break or a character that is not ASCII")
        return cls(parts._replace(fragment="").geturl().rstrip("/"), token)

    @property
    def is_loopback(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        try:
            return ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"


class PrivateServer:
    """`outboard serve --private`, which ends with this object or this process. It is safe to share among threads."""

    _address: Address | None
    """None until the present process has said where it listens."""
    _parent: int
    _stop: "weakref.finalize[..., PrivateServer]"

    def __init__(
        self, binary: StrPath | None, data_dir: StrPath | None, config: StrPath | None, env: Mapping[str, str] | None
    ) -> None:
        self._command = [os.fspath(binary or find_binary()), "serve", "--private"]
        for flag, path in (("--data-dir", data_dir), ("--config", config)):
            if path is not None:
                self._command.append(f"{flag}={os.path.expanduser(path)}")
        # A restart must find the same data folder and settings, whatever the program has changed since.
        self._env = {**os.environ, **(env or {})}
        self._cwd = os.getcwd()
        self._lock = threading.Lock()
        self._is_closed = False
        self._spawn()

    def address_if_running(self) -> Address | None:
        """Never blocks. A forked process can't watch its parent's server, and uses it until `forget`."""
        has_died = self._parent == os.getpid() and self._process.poll() is not None
        return None if has_died else self._address

    def wait_for_address(self) -> Address:
        """Waits until the server listens, and first starts a new one if it has died."""
        with self._lock:
            if self._is_closed:
                raise OutboardError("closed", "the client is closed")
            if address := self.address_if_running():
                return address
            if self._address or self._parent != os.getpid() or not self._stop.alive:
                self._stop()
                self._spawn()
            self._address = self._read_address()
            return self._address

    def forget(self, unreachable: Address) -> None:
        """Lets a forked process start a server of its own once its parent's has gone."""
        if self._parent != os.getpid() and self._address == unreachable:
            self._address = None

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._stop()

    def _spawn(self) -> None:
        self._address = None
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, stderr=pipe, env=self._env, cwd=self._cwd
            )
        except OSError as error:
            message = f"can't run {self._command[0]}: {error.strerror}; check `binary` and OUTBOARD_BINARY"
            raise StartError("start_failed", message) from None
        self._parent = os.getpid()
        self._stop = weakref.finalize(self, _stop, self._process, self._parent)
        self._last_lines: deque[str] = deque(maxlen=20)
        self._logger = threading.Thread(
            target=_forward_log, args=(self._process.stderr, self._last_lines), name="outboard-log", daemon=True
        )
        self._logger.start()

    def _read_address(self) -> Address:
        assert self._process.stdout
        line = self._process.stdout.readline()
        try:
            ready = json.loads(line)
            return Address(ready["url"], ready["token"])
        except (ValueError, LookupError, TypeError):
            self._stop()
        self._logger.join(timeout=1)
        cause = "\n".join(self._last_lines).removeprefix("error: ") or f"it exited with {self._process.returncode}"
        raise StartError("start_failed", f"the private server did not start: {cause}")


def _forward_log(stderr: IO[bytes], last_lines: deque[str]) -> None:
    with stderr:
        for line in stderr:
            last_lines.append(line.decode(errors="replace").rstrip())
            _log.warning("%s", last_lines[-1])


def _stop(process: "subprocess.Popen[bytes]", parent: int) -> None:
    if parent != os.getpid():
        return
    assert process.stdin and process.stdout
    # Closing stdin is not enough, since a forked process may hold it open.
    process.terminate()
    process.stdin.close()
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    process.stdout.close()
