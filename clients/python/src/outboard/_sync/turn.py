# Generated from _async/turn.py by scripts/generate.py. Do not edit.
"""Follows one turn to its end, and answers its calls on the way."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Self

from .. import types
from .._errors import ConflictError, OutboardError, TurnError, WaitingError, WaitTimeoutError
from .._http import route
from .._result import FinalText, LiveText, Result, Update, WaitingCall, read_update
from .._tool import Tool
from .calls import Approver, CallRunner
from .events import EventStream, Subscription, deadline_after
from .transport import Transport
from .waiting import WaitingCalls, find_turn_start

_log = logging.getLogger("outboard")

# Some changes have no event in this session: a subagent's call, an answer that could not be sent, a failed session.
_POLL_SECONDS_WHILE_CALLS_WAIT = 1
_POLL_SECONDS = 10


@dataclass(frozen=True)
class Handlers:
    """What a session's handle can answer calls with."""

    runner: CallRunner
    tools: Mapping[str, Tool[..., Any]]
    approve: Approver | None

    def find(self, call: WaitingCall) -> Tool[..., Any] | Approver | None:
        return self.approve if call.on == "approval" else self.tools.get(call.name) if call.on == "client" else None


class TurnStream:
    """A turn as it happens. Iterate over it for events and deltas, or over `text()`, and end with `result()`.

    The message is sent when a `with` block or the first iteration begins. Function tools and `approve` are started
    as it is read. Leaving early does not stop the turn, and reading again goes on from the same place.
    """

    def __init__(
        self,
        transport: Transport,
        session: str,
        handlers: Handlers,
        send: Callable[[], str] | None,
        may_be_repeat: bool,
        timeout: float | None,
    ) -> None:
        self._transport = transport
        self._session = session
        self._handlers = handlers
        self._send = send
        self._waits_for_idle = send is None
        self._may_be_repeat = may_be_repeat
        self._timeout = timeout
        self._deadline = deadline_after(timeout)

        self._exit_stack = ExitStack()
        self._subscription: Subscription | None = None
        """Set inside a `with` block. Otherwise each iteration connects by itself."""
        self._cursor: int | None = None
        self._awaited_message: str | None = None
        """The id of our message, until its event has come. What is before it belongs to other turns."""
        self._waiting = WaitingCalls(transport, session)
        self._poll_at = 0.0
        self._final_text = FinalText()
        self._live_text = LiveText()
        self._result: Result | None = None
        self._is_over = False

    def __enter__(self) -> Self:
        self._subscription = self._exit_stack.enter_context(self._connect())
        return self

    def __exit__(self, *error: Any) -> None:
        self._subscription = None
        self._exit_stack.__exit__(*error)

    def __iter__(self) -> Generator[Update]:
        return self._updates(raise_if_blocked=False)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(session={self._session!r})"

    def text(self) -> Generator[str]:
        """The model's text as it is written, with a blank line between replies. It raises as `result()` does."""
        with closing(self._updates(raise_if_blocked=True)) as updates:
            for update in updates:
                if piece := self._live_text.add(update):
                    yield piece
        self.result()

    def result(self) -> Result:
        """Waits for the end of the turn.

        Raises:
            TurnError: It failed, reached a limit or was cancelled.
            WaitingError: It waits for an answer that the session has no function for.
            WaitTimeoutError: `timeout` passed first.
        """
        for _ in self._updates(raise_if_blocked=True):
            pass
        if self._result is None:
            raise OutboardError("no_turn", "the session has had no message, so there is no turn to wait for")
        if self._result.reason != "done":
            raise TurnError(self._result)
        return self._result

    def _updates(self, raise_if_blocked: bool) -> Generator[Update]:
        if self._is_over:
            return
        with nullcontext(self._subscription) if self._subscription else self._connect() as subscription:
            while not self._is_over:
                if time.monotonic() >= self._deadline:
                    message = f"the turn has not ended after {self._timeout} s; it goes on, so `wait()` or `cancel()`"
                    raise WaitTimeoutError("timeout", message)
                if time.monotonic() >= self._poll_at:
                    self._poll(raise_if_blocked)
                elif data := subscription.next(min(self._poll_at, self._deadline)):
                    self._cursor = data.get("seq", self._cursor)
                    if (update := read_update(data)) and self._apply(update):
                        yield update

    @contextmanager
    def _connect(self) -> Generator[Subscription]:
        if self._cursor is None:
            self._cursor = self._find_start()
        stream = EventStream(self._transport, route("sessions", self._session, "events"), {"after": self._cursor})
        try:
            # Deltas are not stored, so the stream is open before the message is sent.
            with Subscription(stream) as subscription:
                if self._send:
                    self._awaited_message, self._send = self._send(), None
                yield subscription
        except KeyboardInterrupt:
            self._cancel_turn()
            raise

    def _find_start(self) -> int:
        info = self._transport.get(route("sessions", self._session))
        if self._send is None:
            self._transport.resume_if_interrupted(info)
            return find_turn_start(self._transport, info)
        if info["status"] == "idle":
            self._waiting = WaitingCalls(self._transport, self._session, info["last_seq"])
            self._poll_at = time.monotonic() + _POLL_SECONDS
        # A message whose idempotency key was used before may have been answered long ago.
        return 0 if self._may_be_repeat else info["last_seq"]

    def _apply(self, update: Update) -> bool:
        """Returns whether the update belongs to the turn."""
        if not isinstance(update, types.Delta):
            self._waiting.apply(update)
        match update:
            case types.UserMessageEvent() if update.id == self._awaited_message:
                self._awaited_message = None
            case types.ToolWaitingEvent() | types.SubagentWaitingEvent():
                self._poll_at = 0
            case types.ToolFinishedEvent():
                self._handlers.runner.cancel([(self._session, update.call)])
        if self._awaited_message:
            return False
        match update:
            case types.TurnStartedEvent():
                self._final_text, self._result = FinalText(), None
            case types.AgentMessageEvent():
                self._final_text.add(update)
            # A caller of `ask` sees no events, and would not know why the turn is slow or what it lacks.
            case types.ModelRetryingEvent():
                _log.warning("the model call failed, and will be tried again: %s", update.error.message)
            case types.WarningEvent():
                _log.warning("%s", update.message)
            case types.TurnEndedEvent():
                self._result = Result(update.turn, update.reason, self._final_text.text, update.error)
                self._is_over, self._poll_at = not self._waits_for_idle, 0
        return True

    def _poll(self, raise_if_blocked: bool) -> None:
        """Answers the calls that wait, and looks for the reasons to stop that no event gives."""
        calls = self._waiting.read() if self._waiting.may_have_any else []
        if self._answer(calls):
            # That may have taken long, so the other calls are read again at once.
            return
        is_between_turns = self._waits_for_idle and self._result is not None
        pause = _POLL_SECONDS_WHILE_CALLS_WAIT if self._waiting.may_have_any or is_between_turns else _POLL_SECONDS
        self._poll_at = time.monotonic() + pause
        if any(self._handlers.find(call) for call in calls):
            return

        info = self._transport.get(route("sessions", self._session))
        if info["status"] == "failed":
            raise ConflictError(409, "session_failed", "the session has failed; see the server's log, then `resume()`")
        self._transport.resume_if_interrupted(info)
        if info["status"] == "idle" and self._waits_for_idle:
            self._is_over = info["turn"] == (self._result.turn if self._result else 0)
        if info["status"] == "waiting" and raise_if_blocked and calls and calls == self._waiting.read():
            raise WaitingError(calls)

    def _answer(self, calls: list[WaitingCall]) -> bool:
        """Starts all parallel functions, and runs the first other handler. Returns whether there was one."""
        runner, in_order = self._handlers.runner, []
        for call in calls:
            handler = self._handlers.find(call)
            if isinstance(handler, Tool) and handler.parallel:
                runner.start(call, handler)
            elif handler:
                in_order.append((call, handler))
        for call, handler in in_order:
            if runner.run(call, handler):
                return True
        return False

    def _cancel_turn(self) -> None:
        """After Ctrl-C, which should not then wait for a server that is down."""
        if not self._is_over and self._send is None:
            with suppress(OutboardError):
                self._transport.request("POST", route("sessions", self._session, "cancel"), retry_seconds=0)
                self._handlers.runner.cancel(self._handlers.runner.running(self._session))
