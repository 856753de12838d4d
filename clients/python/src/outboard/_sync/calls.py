# Generated from _async/calls.py by scripts/generate.py. Do not edit.
"""Runs function tools and approvals, and sends their answers."""

import logging
import os
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .._errors import ConflictError, InvalidRequestError, NotFoundError, ToolError
from .._http import route
from .._lock import lock_call
from .._result import WaitingCall
from .._tool import Tool, ToolContext, output_text
from . import runtime
from .transport import Transport

Approver = Callable[[WaitingCall], bool | str | Awaitable[bool | str]]

_Answer = dict[str, Any]
_Key = tuple[str, str, str]

_log = logging.getLogger("outboard")

# A stream may still see a call as waiting just after it was answered, so answered calls are not forgotten at once.
_ANSWERED_CALLS_KEPT = 10_000


@dataclass
class _Run:
    context: ToolContext
    task: runtime.Task | None = None
    error: BaseException | None = None
    """Why a task gave no answer. The next stream to see the call raises it."""


class CallRunner:
    """One for each client, so that a call runs once however many streams see it, and however often."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._runs: dict[_Key, _Run] = {}
        self._unsent: dict[_Key, _Answer] = {}
        self._answered: deque[_Key] = deque()

    def start(self, call: WaitingCall, tool: Tool[..., Any]) -> None:
        """Runs a function in the background, unless the call has been taken."""
        if run := self._claim(call):
            run.task = runtime.Task(partial(self._run_in_background, call, run, tool))

    def run(self, call: WaitingCall, handler: Tool[..., Any] | Approver) -> bool:
        """Runs a function or an approval in the caller's thread or task. False if the call has been taken."""
        if not (run := self._claim(call)):
            return False
        try:
            self._answer(call, run, handler)
        except BaseException:
            self._runs.pop(_key(call), None)
            raise
        return True

    def running(self, session: str | None = None) -> list[tuple[str, str]]:
        """The session and the id of each call whose function runs in the background."""
        return [key[:2] for key, run in list(self._runs.items()) if run.task and session in (None, key[0])]

    def cancel(self, calls: Iterable[tuple[str, str]]) -> None:
        """Stops their functions, and drops the results."""
        for session, call in calls:
            key = (session, call, "client")
            # A function that has returned is left to finish its request.
            if (run := self._runs.get(key)) and (task := run.task) and key not in self._unsent:
                run.context.cancelled.set()
                task.cancel()
                self._retire(key, run)

    def _claim(self, call: WaitingCall) -> _Run | None:
        new = _Run(ToolContext(call.session, call.call))
        # `setdefault` is atomic, so of several threads one wins.
        run = self._runs.setdefault(_key(call), new)
        if run.error:
            self._runs.pop(_key(call), None)
            raise run.error
        return new if run is new else None

    def _run_in_background(self, call: WaitingCall, run: _Run, tool: Tool[..., Any]) -> None:
        try:
            self._answer(call, run, tool)
        except runtime.Cancelled:
            # If it is the event loop that ends, a stream on the next one takes the call again.
            if not run.context.cancelled.is_set():
                self._runs.pop(_key(call), None)
            raise
        except BaseException as error:
            run.error = error

    def _answer(self, call: WaitingCall, run: _Run, handler: Tool[..., Any] | Approver) -> None:
        key = _key(call)
        if key not in self._unsent:
            if isinstance(handler, Tool):
                with lock_call(call) if self._transport.is_private else nullcontext():
                    answer = self._run_tool(handler, call, run.context)
            else:
                answer = _ask_approver(handler, call)
            if run.context.cancelled.is_set():
                return
            self._unsent[key] = answer
        try:
            self._send(call, self._unsent[key])
        except InvalidRequestError as error:
            _log.error("the result of the tool `%s` was refused: %s", call.name, error)
            self._send(call, {"output": f"{call.name} ran, but its result was lost: {error}", "is_error": True})
        self._retire(key, run)
        del self._unsent[key]

    def _run_tool(self, tool: Tool[..., Any], call: WaitingCall, context: ToolContext) -> _Answer:
        if not self._record_start(call):
            cause = f"the call {call.call} of the tool `{call.name}` was started before, and gave no result"
            if tool.repeatable is False:
                _log.warning("%s; the model is told that its outcome is unknown", cause)
                advice = "Check what it did before you repeat it."
                return {"output": f"{call.name} was interrupted, so its outcome is unknown. {advice}", "is_error": True}
            if tool.repeatable is None:
                _log.warning("%s; it runs again, so say whether that is safe with `@tool(repeatable=…)`", cause)
            context = replace(context, resumed=True)
        return {} if context.cancelled.is_set() else _call_tool(tool, call, context)

    def _record_start(self, call: WaitingCall) -> bool:
        """Returns whether this is the call's first start, in any process.

        The server stores an idempotency key with the first body that it came with, and refuses any other. The request
        itself changes nothing in a session that waits.
        """
        path, key = route("sessions", call.session, "resume"), f"run:{call.session}:{call.seq}"
        try:
            self._transport.post(path, {"run": os.urandom(16).hex()}, key=key)
        except ConflictError as error:
            if error.code == "idempotency_conflict":
                return False
            # With this code the key is ours, and the server ended before it could answer.
            if error.code != "outcome_unknown":
                raise
        return True

    def _send(self, call: WaitingCall, answer: _Answer) -> None:
        try:
            self._transport.request("POST", route("sessions", call.session, "calls", call.call), body=answer)
        except (ConflictError, NotFoundError) as error:
            # The call was cancelled, deleted or answered, perhaps by an earlier attempt of this request.
            if error.code not in ("not_waiting", "not_found"):
                raise

    def _retire(self, key: _Key, run: _Run) -> None:
        run.task = None
        self._answered.append(key)
        if len(self._answered) > _ANSWERED_CALLS_KEPT:
            self._runs.pop(self._answered.popleft(), None)


def _key(call: WaitingCall) -> _Key:
    # A call may wait twice: for approval, and then for its result.
    return call.session, call.call, call.on


def _call_tool(tool: Tool[..., Any], call: WaitingCall, context: ToolContext) -> _Answer:
    try:
        result = runtime.call(tool.bind(call.input, context), may_block=not tool.parallel)
        return {"output": output_text(result)}
    except ToolError as error:
        return {"output": str(error), "is_error": True}
    except (Exception, SystemExit) as error:
        _log.error("the tool `%s` raised an error, which the model is given", tool.name, exc_info=error)
        cause = ": ".join(filter(None, [type(error).__name__, str(error)]))
        return {"output": f"{tool.name} failed: {cause}", "is_error": True}


def _ask_approver(approve: Approver, call: WaitingCall) -> _Answer:
    decision = runtime.call(partial(approve, call))
    return {"approve": decision is True, "reason": decision if isinstance(decision, str) else None}
