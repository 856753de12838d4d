"""Requests to the server, with their retries."""

import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import httpx2

from .. import _http
from .._errors import APIError, ConflictError, NotFoundError, OutboardError, UnreachableError
from .._http import route
from .._server import Address, PrivateServer
from .._version import __version__
from . import runtime

_log = logging.getLogger("outboard")

_CONNECT_SECONDS = 10
# The server sends a comment on a quiet stream every 15 seconds.
_SILENT_STREAM_SECONDS = 60


class AsyncTransport:
    def __init__(
        self, server: Address | PrivateServer, timeout: float, retry_seconds: float, http: httpx2.AsyncClient | None
    ) -> None:
        self._server = server
        self._timeout = timeout
        self._retry_seconds = retry_seconds
        self._given_http = http
        self._own_http = runtime.HttpClients(partial(_new_http, server))
        self._pid = os.getpid()
        self._is_closed = False
        self._has_answered = self.is_private
        self._last_address: Address | None = None
        self.opened: set[str] = set()
        """The sessions that a restarted private server is to resume."""

    @property
    def is_private(self) -> bool:
        return isinstance(self._server, PrivateServer)

    async def get(self, path: str, query: Mapping[str, Any] | None = None, *, slow: bool = False) -> Any:
        return await self.json("GET", path, query=query, slow=slow)

    async def post(self, path: str, body: object = None, *, key: str | None = None, slow: bool = False) -> Any:
        """A POST with an idempotency key, so that the server does it once however often it is repeated."""
        headers = {"Idempotency-Key": os.urandom(16).hex() if key is None else key}
        return await self.json("POST", path, body=body, headers=headers, slow=slow)

    async def json(self, method: str, path: str, **options: Any) -> Any:
        response = await self.request(method, path, **options)
        return _http.decode_json(response.content) if response.content else None

    async def delete(self, path: str) -> None:
        await self.request("DELETE", path, slow=True, done_if_repeated=(404,))

    async def pages(self, path: str, query: Mapping[str, Any] | None = None) -> AsyncGenerator[Any]:
        """Each item of a list, page after page."""
        query = dict(query or {})
        while True:
            page = await self.get(path, query)
            for item in page["data"]:
                yield item
            if page["next"] is None:
                return
            query["after"] = page["next"]

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        body: object = None,
        content: bytes | Callable[[], AsyncIterator[bytes]] | None = None,
        headers: Mapping[str, str] | None = None,
        slow: bool = False,
        stream: bool = False,
        repeatable: bool = True,
        done_if_repeated: tuple[int, ...] = (),
        check: bool = True,
        retry_seconds: float | None = None,
    ) -> httpx2.Response:
        """Sends a request until it is answered, refused for good, or `retry_seconds` have passed.

        Args:
            body: Sent as JSON.
            content: Sent as it is. A function is called for each attempt.
            slow: The answer may take any time, as when a sandbox has to start.
            stream: The caller reads and closes the response.
            repeatable: Whether it may be sent again when the server may already have done it.
            done_if_repeated: Statuses that, after such an attempt, mean that it worked.
            check: Whether a status other than 2xx is an error.
        """
        headers = {"User-Agent": f"outboard-python/{__version__}", **(headers or {})}
        if body is not None:
            content, headers["Content-Type"] = _http.encode_json(body), "application/json"
        read_seconds = None if slow else max(self._timeout, _SILENT_STREAM_SECONDS if stream else 0)
        timeout = httpx2.Timeout(read_seconds, connect=min(self._timeout, _CONNECT_SECONDS))
        retry_seconds = self._retry_seconds if retry_seconds is None else retry_seconds
        backoff, may_have_run = _http.Backoff(), False
        while True:
            # In this order, a private server starts up while the HTTP stack is imported.
            http = self._given_http or await self._own_http.current()
            address = await self.address()
            request = http.build_request(
                method,
                address.url + path,
                params=_http.encode_query(query) if query else None,
                content=content() if callable(content) else content,
                headers=headers | ({"Authorization": f"Bearer {address.token}"} if address.token else {}),
                timeout=timeout,
            )
            if "cookie" not in map(str.lower, headers):
                # A cookie that one sandbox's page has set must not be sent to another's.
                request.headers.pop("cookie", None)
            error: OutboardError
            try:
                response = await http.send(request, stream=True, follow_redirects=False)
                is_accepted = response.is_success or not check
                if not (stream and is_accepted):
                    await _read(response)
            except httpx2.LocalProtocolError:
                # Its message would repeat the header.
                raise ValueError("a header, such as `idempotency_key`, has characters that HTTP forbids") from None
            except httpx2.RequestError as cause:
                was_sent = not isinstance(cause, _http.NOT_SENT)
                error = self._unreachable(address, cause, was_sent)
                limit = retry_seconds if self._has_answered else min(retry_seconds, _http.FIRST_CONTACT_SECONDS)
                pause = backoff.next_pause(limit) if repeatable or not was_sent else None
                may_have_run |= was_sent
            else:
                self._has_answered = True
                if is_accepted or (may_have_run and response.status_code in done_if_repeated):
                    return response
                error = _http.error_from(response, address)
                limit = min(retry_seconds, self._retry_limit(error, repeatable))
                pause = backoff.next_pause(limit, at_least=_http.retry_after(response))
                may_have_run |= response.is_server_error
            if pause is None:
                raise error
            _log.debug("retrying %s %s in %.2f s: %s", method, path, pause, error.code)
            await runtime.sleep(pause)

    async def address(self) -> Address:
        """Where the server is now. A private one that has died is started again."""
        if self._is_closed:
            raise OutboardError("closed", "the client is closed")
        if self._pid != os.getpid():
            self._after_fork()
        if isinstance(self._server, Address):
            return self._server
        address = self._server.address_if_running() or await runtime.run_blocking(self._server.wait_for_address)
        previous, self._last_address = self._last_address, address
        if previous not in (None, address):
            _log.warning("the private server had ended, and was started again")
            runtime.Task(self._resume_opened)
        return address

    async def resume_if_interrupted(self, session: Mapping[str, Any]) -> None:
        """A private server goes on with a turn only when asked. If it is running that turn already, nothing changes."""
        if self.is_private and session["status"] == "running":
            await self.request("POST", route("sessions", session["id"], "resume"))

    async def close(self) -> None:
        self._is_closed = True
        if self._pid != os.getpid():
            self._after_fork()
        await self._own_http.close()
        if isinstance(self._server, PrivateServer):
            await runtime.run_blocking(self._server.close)

    async def _resume_opened(self) -> None:
        try:
            async for session in self.pages(route("sessions"), {"status": "running"}):
                if session["id"] in self.opened:
                    # Another program may have taken it over, or deleted it.
                    with suppress(ConflictError, NotFoundError):
                        await self.resume_if_interrupted(session)
        except OutboardError as error:
            if not self._is_closed:
                _log.error("could not resume the open sessions: %s", error)

    def _retry_limit(self, error: APIError, repeatable: bool) -> float:
        if error.status == 429 or (repeatable and error.status in (408, 502, 503, 504)):
            return float("inf")
        return _http.OWNED_SECONDS if self.is_private and error.code in ("owned", "sandbox_owned") else 0

    def _unreachable(self, address: Address, cause: Exception, was_sent: bool) -> UnreachableError:
        detail = str(cause) or type(cause).__name__
        if was_sent:
            message = f"no answer came from {address.url} ({detail}); check whether the request took effect"
        else:
            message = f"can't reach the server at {address.url} ({detail})"
            if isinstance(self._server, PrivateServer):
                self._server.forget(address)
            elif "certificate" in detail.lower():
                message += "; to trust a certificate of your own, set SSL_CERT_FILE or pass an `http_client`"
            else:
                message += "; start it with `outboard serve`, or correct `url` or OUTBOARD_URL"
        return UnreachableError("unreachable", message)

    def _after_fork(self) -> None:
        """The parent's sessions and locks must not be used here."""
        self._pid, self.opened = os.getpid(), set()
        if isinstance(self._server, PrivateServer):
            self._server.after_fork()


def _new_http(server: Address | PrivateServer) -> httpx2.AsyncClient:
    is_loopback = isinstance(server, PrivateServer) or server.is_loopback
    uses_tls = isinstance(server, Address) and server.url.startswith("https:")
    # Each open stream holds a connection, so a cap would make requests wait for turns to end.
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
    if not is_loopback:
        return httpx2.AsyncClient(limits=limits)
    # A transport of our own is never given a proxy. Plain HTTP has no use for certificates, which load slowly.
    return httpx2.AsyncClient(transport=httpx2.AsyncHTTPTransport(verify=uses_tls, limits=limits))


async def _read(response: httpx2.Response) -> None:
    try:
        await response.aread()
    finally:
        await response.aclose()
