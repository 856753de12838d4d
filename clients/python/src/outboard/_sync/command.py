# Generated from _async/command.py by scripts/generate.py. Do not edit.
"""A command whose input or output is streamed."""

from __future__ import annotations

import base64
import codecs
import io
import os
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import IO, Any

import httpx2

from .. import types
from .._errors import NotFoundError, OutboardError, UnreachableError
from .._http import route
from . import runtime
from .events import ACCEPT_EVENTS, read_events
from .transport import Transport

OutputCallback = Callable[[str], object]

_INPUT_PIECE_BYTES = 1 << 20
# Of each end of an output, as the server keeps for a command that is not streamed.
_KEPT_BYTES = 1 << 19


class LiveCommand:
    """Its output is not stored, so it is never repeated. The server stops the command if the stream closes early."""

    def __init__(
        self,
        transport: Transport,
        sandbox: str,
        on_stdout: OutputCallback | None,
        on_stderr: OutputCallback | None,
    ) -> None:
        self._transport = transport
        self._sandbox = sandbox
        self._outputs = {"stdout": _Output(on_stdout), "stderr": _Output(on_stderr)}
        self._response: httpx2.Response | None = None
        self._input_error: Exception | None = None
        self._is_over = False

    def run(self, body: dict[str, Any], stdin: bytes | IO[bytes] | None) -> types.ExecOutput:
        writer = None
        if stdin is not None:
            body["stdin_id"] = os.urandom(16).hex()
            source = io.BytesIO(stdin) if isinstance(stdin, bytes) else stdin
            writer = runtime.Task(partial(self._write_input, body["stdin_id"], source))
        try:
            path = route("sandboxes", self._sandbox, "exec")
            self._response = self._transport.request(
                "POST", path, body=body, headers=ACCEPT_EVENTS, slow=True, stream=True, repeatable=False
            )
            return self._read_output(self._response)
        finally:
            self._is_over = True
            if writer:
                writer.cancel()
            if self._response:
                self._response.close()

    def _read_output(self, response: httpx2.Response) -> types.ExecOutput:
        if self._input_error:
            raise self._input_error
        with closing(read_events(response)) as events:
            for _, event in events:
                if output := self._outputs.get(event["type"]):
                    output.add(base64.b64decode(event["data"]))
                elif event["type"] == "error":
                    raise OutboardError(event["error"]["code"], event["error"]["message"])
                elif event["type"] == "exit":
                    texts = {name: output.finish() for name, output in self._outputs.items()}
                    truncated = any(output.is_truncated for output in self._outputs.values())
                    return types.ExecOutput._read({**event, **texts, "truncated": truncated})
        message = "the connection broke while the command ran, so the rest of its output is lost; check what it did"
        raise self._input_error or UnreachableError("unreachable", message)

    def _write_input(self, id: str, source: IO[bytes]) -> None:
        path = route("sandboxes", self._sandbox, "stdin", id)
        # A pipe gives what it has, where `read` would wait for a whole piece.
        read = getattr(source, "read1", source.read)
        try:
            while not self._is_over and (piece := runtime.run_blocking(read, _INPUT_PIECE_BYTES)):
                self._send_input(path, {"data": base64.b64encode(piece).decode()})
            self._send_input(path, {"close": True})
        except Exception as error:
            # Hanging up stops the command, which must not take part of its input for the whole.
            self._input_error = error
            if self._response:
                runtime.interrupt(self._response)

    def _send_input(self, path: str, piece: dict[str, Any]) -> None:
        pause = 0.005
        while not self._is_over:
            try:
                self._transport.request("POST", path, body=piece, slow=True, repeatable=False)
                return
            except NotFoundError:
                # The command has not started yet, or no longer reads.
                runtime.sleep(pause)
                pause = min(pause * 2, 1)


class _Output:
    """Passes on one of a command's outputs as text, and keeps its start and its end."""

    def __init__(self, callback: OutputCallback | None) -> None:
        self._callback = callback
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._start = bytearray()
        self._end = bytearray()
        self.is_truncated = False

    def add(self, data: bytes, final: bool = False) -> None:
        fits = _KEPT_BYTES - len(self._start)
        self._start += data[:fits]
        self._end += data[fits:]
        if len(self._end) > _KEPT_BYTES:
            del self._end[:-_KEPT_BYTES]
            self.is_truncated = True
        if self._callback and (text := self._decoder.decode(data, final)):
            runtime.call(partial(self._callback, text), may_block=True)

    def finish(self) -> str:
        self.add(b"", final=True)
        gap = b"\n[The middle of the output is left out here.]\n" if self.is_truncated else b""
        return (self._start + gap + self._end).decode(errors="replace")
