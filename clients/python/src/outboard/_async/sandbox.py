"""A disposable computer."""

from __future__ import annotations

import io
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self, Unpack
from urllib.parse import unquote, urlsplit

import httpx2

from .. import types
from .._errors import CommandError, InvalidRequestError, NotFoundError
from .._http import route, without_none
from .._server import StrPath
from . import runtime
from .command import AsyncLiveCommand, OutputCallback
from .files import AsyncFiles, pack_folder
from .process import AsyncProcess
from .toolbox import AsyncToolbox
from .transport import AsyncTransport

_DAY_SECONDS = 86_400


class AsyncSandbox:
    """A handle on a sandbox. Any command or file operation starts or wakes it.

    Relative paths start at its workspace. Get one from the client's `sandbox()` or `get_sandbox()`, or as a
    session's `sandbox`.
    """

    id: str
    """Keep it to find the sandbox again."""

    def __init__(self, transport: AsyncTransport, id: str, *, delete_on_exit: bool = False) -> None:
        self.id = id
        self._transport = transport
        self._files = AsyncFiles(transport, id)
        self._delete_on_exit = delete_on_exit

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        if self._delete_on_exit:
            with suppress(NotFoundError):
                await self.delete()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    async def exec(
        self,
        command: str | Sequence[StrPath],
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | IO[bytes] | None = None,
        timeout_seconds: float | None = None,
        on_stdout: OutputCallback | None = None,
        on_stderr: OutputCallback | None = None,
        check: bool = False,
    ) -> types.ExecOutput:
        """Runs a command to its end, and returns up to 1 MiB of each of its outputs.

        Args:
            command: A line for the shell, or a program and its arguments, which no shell reads.
            timeout_seconds: When it is stopped, which sets `timed_out`. 120 by default.
            on_stdout: Gets all of its output as it comes. So does `on_stderr`.
            check: Raise `CommandError` unless it exits with 0.
        """
        command = command if isinstance(command, str) else list(command)
        body = without_none({"command": command, "cwd": cwd, "env": env, "timeout_seconds": timeout_seconds})
        if isinstance(stdin, str):
            body["stdin"], stdin = stdin, None
        if on_stdout or on_stderr or stdin is not None:
            source = None if stdin is None else _to_binary(stdin)
            output = await AsyncLiveCommand(self._transport, self.id, on_stdout, on_stderr).run(body, source)
        else:
            output = types.ExecOutput._read(await self._transport.post(self._route("exec"), body, slow=True))
        if check and (output.exit_code != 0 or output.timed_out):
            raise CommandError(output)
        return output

    async def read_file(self, path: StrPath, *, offset: int | None = None, length: int | None = None) -> bytes:
        """A file's bytes, or `length` of them from `offset`. For a large file use `download`."""
        return await self._files.read(os.fspath(path), offset, length)

    async def read_text(self, path: StrPath, encoding: str = "utf-8") -> str:
        """A file's text."""
        return (await self.read_file(path)).decode(encoding)

    async def write_file(self, path: StrPath, content: str | bytes | IO[bytes]) -> types.Written:
        """Writes a file, whole or not at all, and makes its folders. Text is written as UTF-8."""
        return await self._files.write(os.fspath(path), _to_binary(content))

    async def list_dir(self, path: StrPath = ".") -> list[types.Entry]:
        """What a folder holds, by name."""
        return await self._files.list_dir(os.fspath(path))

    async def make_dir(self, path: StrPath) -> None:
        """Makes a folder and its parents."""
        await self.exec(["mkdir", "-p", "--", os.fspath(path)], check=True)

    async def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        """Removes a file, or with `recursive` a folder. It is no error if there is none."""
        await self.exec(["rm", "-rf" if recursive else "-f", "--", os.fspath(path)], check=True)

    async def upload(self, local: StrPath, path: StrPath) -> None:
        """Copies a file or a folder of this machine to `path`. A folder keeps its modes and links, and needs `tar`."""
        if Path(local).is_dir():
            folder = shlex.quote(os.fspath(path))
            with await runtime.run_blocking(pack_folder, Path(local)) as archive:
                unpack = f"mkdir -p -- {folder} && tar -xof - -C {folder}"
                await self.exec(unpack, stdin=archive, timeout_seconds=_DAY_SECONDS, check=True)
        else:
            with open(local, "rb") as file:
                await self.write_file(path, file)

    async def download(self, path: StrPath, local: StrPath) -> None:
        """Copies a file or a folder to `local`. Links and special files in a folder are left out, with a warning."""
        try:
            entries = await self.list_dir(path)
        except InvalidRequestError:
            entries = None
        if entries is None:
            await self._files.download_file(os.fspath(path), Path(local))
        else:
            await self._files.download_folder(os.fspath(path), entries, Path(local))

    async def spawn(
        self, command: str | Sequence[StrPath], *, cwd: StrPath | None = None, env: Mapping[str, str] | None = None
    ) -> AsyncProcess:
        """Starts a background process, which keeps the sandbox awake until it exits."""
        line = command if isinstance(command, str) else shlex.join(os.fspath(it) for it in command)
        body = without_none({"command": line, "cwd": cwd, "env": env})
        info = types.ProcessInfo._read(await self._transport.post(self._route("processes"), body, slow=True))
        return self.process(info.id)

    def process(self, id: str) -> AsyncProcess:
        """A handle on a process that was started earlier."""
        return AsyncProcess(self._transport, self.id, id)

    async def processes(self) -> list[types.ProcessInfo]:
        """Its background processes, running or not."""
        return [types.ProcessInfo._read(item) async for item in self._transport.pages(self._route("processes"))]

    async def daemons(self) -> list[str]:
        """The first ten programs that commands have left running, which a sleep ends."""
        return types.Daemons._read(await self._transport.get(self._route("daemons"))).commands

    async def port_url(self, port: int) -> str:
        """A URL on the server's machine that leads to a port of the sandbox. It needs no token."""
        return types.PortUrl._read(
            await self._transport.json("POST", self._route("ports"), body={"port": port}, slow=True)
        ).url

    async def request(
        self,
        port: int,
        path: str = "/",
        *,
        method: str = "GET",
        headers: Mapping[str, str] | None = None,
        content: bytes | None = None,
        json: Any = None,
    ) -> httpx2.Response:
        """Sends an HTTP request to a port of the sandbox, through the server. `path` may have a query.

        It returns the response whatever its status, which is 502 if nothing listens.
        """
        # It would be resolved before it is sent, and reach the server's own routes with the token.
        if ".." in unquote(urlsplit(f"/-/{path}").path).split("/"):
            raise ValueError("`path` must not have `..` in it")
        target = f"{self._route('ports', port)}/{path.removeprefix('/')}"
        return await self._transport.request(
            method, target, headers=headers, content=content, body=json, repeatable=False, check=False
        )

    async def tools(self, names: Iterable[str] | None = None) -> AsyncToolbox:
        """Its tools, for a loop of your own: those named, or else all but the browser's if it has no browser."""
        known = {it["name"]: types.Tool._read(it) async for it in self._transport.pages(route("tools"))}
        if names is None:
            has_browser = (await self.info()).config.browser
            names = [name for name in known if has_browser or not name.startswith("browser_")]
        try:
            return AsyncToolbox(self._transport, self.id, [known[name] for name in names])
        except KeyError as error:
            raise ValueError(f"there is no tool {error}; the tools are {', '.join(known)}") from None

    async def info(self) -> types.SandboxInfo:
        """Its state and settings now."""
        return types.SandboxInfo._read(await self._transport.get(self._route()))

    async def update(self, **changes: Unpack[types.SandboxUpdateParams]) -> types.SandboxInfo:
        """Changes its settings. `None` as the value of a variable in `env` removes it."""
        return types.SandboxInfo._read(await self._transport.json("PATCH", self._route(), body=changes, slow=True))

    async def sleep(self) -> types.SandboxInfo:
        """Ends its processes and keeps its files."""
        return types.SandboxInfo._read(await self._transport.json("POST", self._route("sleep"), slow=True))

    async def delete(self) -> None:
        """Deletes it and its files. A `dir` is never touched."""
        await self._transport.delete(self._route())

    def _route(self, *rest: str | int) -> str:
        return route("sandboxes", self.id, *rest)


def _to_binary(content: str | bytes | IO[bytes]) -> bytes | IO[bytes]:
    if isinstance(content, str | bytes | bytearray | memoryview):
        return content.encode() if isinstance(content, str) else bytes(content)
    if isinstance(content, io.TextIOBase) or not hasattr(content, "read"):
        raise TypeError(f'pass text, bytes or a file that was opened with "rb", not a {type(content).__name__}')
    return content
