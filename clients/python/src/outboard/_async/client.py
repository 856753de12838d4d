"""The client."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing, suppress
from datetime import datetime
from typing import Any, Self, TypedDict, Unpack

import httpx2

from .. import types
from .._errors import ConflictError
from .._http import route
from .._server import Address, PrivateServer, StrPath
from .._tool import Tool
from . import runtime
from .calls import Approver, AsyncCallRunner
from .events import AsyncEventStream
from .sandbox import AsyncSandbox
from .session import AsyncSession
from .transport import AsyncTransport
from .turn import Handlers

GroupOrFunction = types.ToolGroup | str | Callable[..., Any]


class SessionFilter(TypedDict, total=False):
    """Which sessions to list."""

    status: types.SessionStatus
    parent: str
    """Only the subagents of this session."""
    roots_only: bool
    """Only those that are not subagents."""
    last_turn: types.EndReason
    """Only those whose last turn ended for this reason."""
    created_after: datetime | str
    metadata: Mapping[str, str]
    """Only those with all of these labels."""


class AsyncOutboard:
    """A client of an Outboard server. One is enough for a whole program.

    Without a URL it starts a private server, which ends when the client is closed or the program ends.

    Args:
        url: The server. By default `OUTBOARD_URL`.
        token: Its token. By default `OUTBOARD_TOKEN`.
        data_dir: The private server's data folder, in place of the usual one.
        config: Its `outboard.toml`.
        env: Variables for it, such as a provider's key, besides those of this process.
        binary: Its program. By default `OUTBOARD_BINARY`, or else the one in this package.
        timeout: Seconds to wait for the answer to one request. Commands, transfers and turns are not limited by it.
        retry_seconds: How long a request is tried again while the server is down or busy.
        http_client: For your own proxy or certificates. It is yours to close.

    Raises:
        StartError: There is no URL, and no binary that runs here.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        data_dir: StrPath | None = None,
        config: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        binary: StrPath | None = None,
        timeout: float = 60,
        retry_seconds: float = 60,
        http_client: httpx2.AsyncClient | None = None,
    ) -> None:
        server: Address | PrivateServer
        if url := url or os.environ.get("OUTBOARD_URL"):
            _refuse(
                "is for a private server, but `url` or OUTBOARD_URL is set",
                data_dir=data_dir,
                config=config,
                env=env,
                binary=binary,
            )
            server = Address.checked(url, token or os.environ.get("OUTBOARD_TOKEN"))
        else:
            _refuse("needs the server's `url` or OUTBOARD_URL", token=token, http_client=http_client)
            server = PrivateServer(binary, data_dir, config, env)
        self._name = server.url if isinstance(server, Address) else "private"
        self._transport = AsyncTransport(server, timeout, retry_seconds, http_client)
        self._runner = AsyncCallRunner(self._transport)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name}>"

    async def close(self) -> None:
        """Closes its connections, and stops a private server. Open turns and their commands can be rejoined."""
        self._runner.cancel(self._runner.running())
        await self._transport.close()

    async def session(
        self,
        *,
        tools: Iterable[GroupOrFunction] | None = None,
        approve: Approver | None = None,
        idempotency_key: str | None = None,
        **settings: Unpack[types.SessionSettingsParams],
    ) -> AsyncSession:
        """Makes a session. No sandbox starts until a tool needs one.

        Args:
            tools: All that the model may use: groups such as `"shell"`, and your own functions. By default the
                groups `shell`, `files`, `processes` and `subagents`.
            approve: Decides each call that an `approval` rule says to ask about. It returns `True` to allow the
                call, and `False` or a reason to deny it.
            idempotency_key: With a key that was used in the last seven days, you get that session again.
            settings: An agent's fields, such as `model` and `instructions`.
        """
        listed = _list_tools(tools or ())
        handlers = self._handlers(listed, approve)
        body: dict[str, Any] = dict(settings)
        if tools is not None:
            body["tools"] = [it for it in listed if isinstance(it, str)]
        if handlers.tools:
            body["client_tools"] = [*(settings.get("client_tools") or ()), *map(_define, handlers.tools.values())]
        info = await self._transport.post(route("sessions"), body, key=idempotency_key, slow=True)
        return AsyncSession(self._transport, info, handlers)

    async def get_session(
        self, id: str, *, tools: Iterable[GroupOrFunction] = (), approve: Approver | None = None
    ) -> AsyncSession:
        """Finds a session again. On a private server, a turn that was interrupted goes on.

        Functions can't be stored, so pass the same `tools` and `approve` as when it was made.
        """
        handlers = self._handlers(_list_tools(tools), approve)
        info = await self._transport.get(route("sessions", id))
        # A session that another program is running can still be read.
        with suppress(ConflictError):
            await self._transport.resume_if_interrupted(info)
        return AsyncSession(self._transport, info, handlers)

    async def sessions(self, **filter: Unpack[SessionFilter]) -> AsyncGenerator[types.SessionInfo]:
        """Sessions, newest first. Pages are fetched as you go."""
        async for item in self._transport.pages(route("sessions"), filter):
            yield types.SessionInfo._read(item)

    async def follow_sessions(self, **filter: Unpack[SessionFilter]) -> AsyncGenerator[list[types.SessionInfo]]:
        """The newest 100 sessions, and then that list whenever it changes."""
        async with aclosing(AsyncEventStream(self._transport, route("sessions"), filter).read()) as pages:
            async for page in pages:
                yield [types.SessionInfo._read(item) for item in page["data"]]

    async def delete_session(self, id: str) -> None:
        """Deletes a session, with its subagents and its sandbox."""
        await self._transport.delete(route("sessions", id))

    @runtime.enterable
    async def sandbox(
        self, *, idempotency_key: str | None = None, **config: Unpack[types.SandboxConfigParams]
    ) -> AsyncSandbox:
        """Makes a sandbox of its own, which starts when it is first used.

        A `with` block deletes it at its end. Otherwise it is kept until `delete()` or `delete_after_seconds`.
        """
        info = types.SandboxInfo._read(await self._transport.post(route("sandboxes"), config, key=idempotency_key))
        return AsyncSandbox(self._transport, info.id, delete_on_exit=True)

    async def get_sandbox(self, id: str) -> AsyncSandbox:
        """Finds a sandbox again. A `with` block does not delete this one."""
        info = types.SandboxInfo._read(await self._transport.get(route("sandboxes", id)))
        return AsyncSandbox(self._transport, info.id)

    async def sandboxes(self) -> AsyncGenerator[types.SandboxInfo]:
        """Sandboxes, oldest first."""
        async for item in self._transport.pages(route("sandboxes")):
            yield types.SandboxInfo._read(item)

    async def unknown_sandboxes(self, **filter: Unpack[types.UnknownFilterParams]) -> types.UnknownSandboxes:
        """Sandboxes that a restore, a copy or a move has parted from the store."""
        return types.UnknownSandboxes._read(await self._transport.get(route("unknown-sandboxes"), filter, slow=True))

    async def adopt_sandbox(self, id: str, **filter: Unpack[types.UnknownFilterParams]) -> AsyncSandbox:
        """Makes an unknown sandbox this store's. It may get a new id."""
        info = await self._transport.post(route("unknown-sandboxes", id, "adopt"), filter, slow=True)
        return AsyncSandbox(self._transport, types.SandboxInfo._read(info).id)

    async def delete_unknown_sandbox(self, id: str, **filter: Unpack[types.UnknownFilterParams]) -> None:
        """Deletes an unknown sandbox and its files."""
        await self._transport.post(route("unknown-sandboxes", id, "delete"), filter, slow=True)

    async def agents(self) -> list[types.NamedAgent]:
        """The agents of the server's config, for a session's `agent`."""
        return [types.NamedAgent._read(item) async for item in self._transport.pages(route("agents"))]

    async def models(self) -> list[types.ModelInfo]:
        """The catalog of models."""
        return [types.ModelInfo._read(item) async for item in self._transport.pages(route("models"))]

    async def tools(self) -> list[types.Tool]:
        """The definitions of the built-in tools."""
        return [types.Tool._read(item) async for item in self._transport.pages(route("tools"))]

    async def mcp_servers(self) -> list[types.McpServerInfo]:
        """The MCP servers of the server's config, each asked for its tools now."""
        return [types.McpServerInfo._read(item) async for item in self._transport.pages(route("mcp"))]

    async def health(self) -> types.Health:
        """The server's version. It raises `ServerError` while the server can't store anything."""
        return types.Health._read(await self._transport.json("GET", "/readyz", retry_seconds=0))

    async def metrics(self) -> str:
        """The server's metrics, in Prometheus's text format."""
        return (await self._transport.request("GET", "/metrics")).text

    def _handlers(self, tools: list[str | Tool[..., Any]], approve: Approver | None) -> Handlers:
        functions: dict[str, Tool[..., Any]] = {}
        for tool in tools:
            if isinstance(tool, Tool) and functions.setdefault(tool.name, tool) is not tool:
                raise ValueError(f"two tools are named `{tool.name}`; rename one with `@tool(name=…)`")
        return Handlers(self._runner, functions, approve)


def _list_tools(tools: Iterable[GroupOrFunction]) -> list[str | Tool[..., Any]]:
    if isinstance(tools, str) or callable(tools):
        raise TypeError('`tools` must be a list, such as ["shell", my_function]')
    return [it if isinstance(it, str | Tool) else Tool(it) for it in tools]


def _define(tool: Tool[..., Any]) -> types.ClientToolParams:
    return {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}


def _refuse(reason: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"`{name}` {reason}")
