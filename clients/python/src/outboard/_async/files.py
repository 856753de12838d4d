"""Moves files between this machine and a sandbox, in constant memory."""

from __future__ import annotations

import os
import warnings
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import IO

import httpx2

from .. import types
from .._errors import OutboardError, UnreachableError
from .._http import route
from . import runtime
from .transport import AsyncTransport

_CHUNK_BYTES = 1 << 18


class AsyncFiles:
    def __init__(self, transport: AsyncTransport, sandbox: str) -> None:
        self._transport = transport
        self._files = route("sandboxes", sandbox, "files")
        self._dir = route("sandboxes", sandbox, "dir")

    async def read(self, path: str, offset: int | None, length: int | None) -> bytes:
        query = {"path": path, "offset": offset, "length": length}
        return (await self._transport.request("GET", self._files, query=query, slow=True)).content

    async def write(self, path: str, source: bytes | IO[bytes]) -> types.Written:
        if isinstance(source, bytes):
            written = await self._transport.json("PUT", self._files, query={"path": path}, content=source, slow=True)
            return types.Written._read(written)

        start, has_read = source.tell() if source.seekable() else None, False

        async def chunks() -> AsyncGenerator[bytes]:
            nonlocal has_read
            if start is not None:
                source.seek(start)
            elif has_read:
                raise UnreachableError("interrupted", "the upload broke off, and its source can't be read again")
            has_read = True
            while chunk := await runtime.run_blocking(source.read, _CHUNK_BYTES):
                yield chunk

        written = await self._transport.json("PUT", self._files, query={"path": path}, content=chunks, slow=True)
        return types.Written._read(written)

    async def list_dir(self, path: str) -> list[types.Entry]:
        entries, query = [], {"path": path}
        while True:
            page = types.Listing._read(await self._transport.get(self._dir, query, slow=True))
            if page.truncated:
                raise OutboardError("too_large", f"{path} holds more than can be listed; use a command such as `find`")
            entries += page.data
            if page.next is None:
                return entries
            query["after"] = page.next

    async def download_folder(self, path: str, entries: list[types.Entry], local: Path) -> None:
        local.mkdir(parents=True, exist_ok=True)
        for entry in entries:
            inner = f"{path.rstrip('/')}/{entry.name}"
            # What runs in a sandbox chooses its names and links, so neither may lead out of `local`.
            is_plain_name = entry.name not in ("", "..") and Path(entry.name).name == entry.name
            if is_plain_name and entry.kind == "directory":
                await self.download_folder(inner, await self.list_dir(inner), local / entry.name)
            elif is_plain_name and entry.kind == "file":
                await self.download_file(inner, local / entry.name, is_executable=bool(entry.mode & 0o100))
            else:
                warnings.warn(f"{inner!r} was not downloaded: it is not a plain file or folder", stacklevel=2)

    async def download_file(self, path: str, local: Path, is_executable: bool = False) -> None:
        """`local` is replaced whole or not at all."""
        response = await self._transport.request("GET", self._files, query={"path": path}, slow=True, stream=True)
        partial = local.with_name(f".outboard-{os.urandom(8).hex()}")
        try:
            local.parent.mkdir(parents=True, exist_ok=True)
            partial.touch(0o777 if is_executable else 0o666, exist_ok=False)
            with partial.open("wb") as file:
                async for chunk in response.aiter_bytes(_CHUNK_BYTES):
                    await runtime.run_blocking(file.write, chunk)
            partial.replace(local)
        except httpx2.RequestError:
            raise UnreachableError("unreachable", f"the download of {path} broke off; try it again") from None
        finally:
            await response.aclose()
            partial.unlink(missing_ok=True)


def pack_folder(folder: Path) -> IO[bytes]:
    """A tar archive of what is in `folder`, as a temporary file."""
    import tarfile
    import tempfile

    archive = tempfile.TemporaryFile()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path in folder.iterdir():
            tar.add(path, path.name)
    archive.seek(0)
    return archive
