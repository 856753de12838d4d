import asyncio
import contextvars
import queue
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from functools import partial, update_wrapper, wraps
from typing import Annotated, Literal

import pydantic
import pytest
from support import ECHO, TIMEOUT, call, together

from outboard import Tool, ToolContext, ToolError, TurnError, WaitingError, WaitTimeoutError, tool


class Address(pydantic.BaseModel):
    city: str


@dataclass
class Receipt:
    city: str
    day: date


@tool
def ship(
    to: Address,
    /,
    day: date,
    context: ToolContext,
    count: Annotated[int, pydantic.Field(ge=1, description="How many.")] = 1,
    *,
    schema: Literal["fast", "slow"] = "slow",
) -> Receipt:
    """Ships a parcel.

    Args:
        day: When it leaves.

    It can't be undone.
    """
    return Receipt(to.city, day)


def results(session):
    return [(event.output, event.is_error) for event in session.events() if event.type == "tool.finished"]


def test_the_schema_comes_from_hints_and_the_docstring():
    assert (ship.name, ship.description) == ("ship", "Ships a parcel.\n\nIt can't be undone.")
    assert ship.input_schema["required"] == ["to", "day"]
    assert ship.input_schema["properties"] == {
        "to": {"$ref": "#/$defs/Address"},
        "day": {"type": "string", "format": "date", "description": "When it leaves."},
        "count": {"type": "integer", "minimum": 1, "default": 1, "description": "How many."},
        "schema": {"type": "string", "enum": ["fast", "slow"], "default": "slow"},
    }
    assert ship(Address(city="Oslo"), date.min, None).city == "Oslo"


def test_the_shortcut_for_plain_parameters_gives_pydantics_schema():
    def plain(a: str, b: int, context: ToolContext, c: float = 0.5, d: bool = False): ...
    def optional(a: int = 1): ...
    def nothing(): ...

    for it in map(Tool, (plain, optional, nothing)):
        assert it.input_schema is not it._validator.schema and it.input_schema == it._validator.schema


@pytest.mark.parametrize("name", ["anthropic/claude-sonnet-5-6", "openai/gpt-5", "google/gemini-2.5-pro"])
def test_input_is_validated_and_converted_and_the_result_is_json(outboard, model, name):
    good = {"to": {"city": "Oslo"}, "day": "2027-01-02"}
    model.on("go", call("ship", **good, count=0, colour="red"), call("ship", **good), "Done.")
    session = outboard.session(model=name, tools=[ship])
    session.ask("go")
    (refusal, is_error), shipped = results(session)
    assert is_error and "ship was not run" in refusal and "count: " in refusal and "colour: " in refusal
    assert shipped == ('{"city":"Oslo","day":"2027-01-02"}', False)


def test_the_list_of_tools_is_all_that_the_model_gets(outboard, model):
    for tools in ([ship], ["shell", ship]):
        outboard.session(tools=tools).ask("go")
    names = [sorted(it["name"] for it in request["tools"]) for request in model.requests()]
    assert names == [["ship"], ["exec", "ship"]]


def test_what_cannot_be_a_tool_is_refused_with_the_reason(outboard):
    def anything(*values: int): ...
    def opaque(connection: sqlite3.Connection): ...
    def unknown(value: "Missing"): ...  # noqa: F821
    def generator():
        yield

    for function, reason in [
        (anything, "name each parameter"),
        (opaque, "JSON can't carry.*Connection"),
        (unknown, "'Missing' is not defined"),
        (generator, "not yield"),
        (Receipt, "must be a function"),
    ]:
        with pytest.raises(TypeError, match=reason):
            outboard.session(tools=[function])
    with pytest.raises(ValueError, match="two tools are named `ship`"):
        outboard.session(tools=[ship, Tool(anything, name="ship")])
    with pytest.raises(TypeError, match="must be a list"):
        outboard.session(tools="shell")
    with pytest.raises(TypeError, match="no option `repeatible`"):
        tool(ship, repeatible=False)


def test_what_a_partial_fixes_is_hidden_from_the_model():
    def search(database: "Missing", words: list["Address"], user: str = "nobody") -> "Missing":  # noqa: F821
        """Searches."""
        return database, words, user

    fixed = partial(search, "db", user="ada")
    decorated = partial(tool(search, parallel=False), "db", user="ada")
    for it in map(Tool, (fixed, update_wrapper(partial(fixed), search), decorated)):
        assert (it.name, it.description, list(it.input_schema["properties"])) == ("search", "Searches.", ["words"])
        assert it.parallel is (it.function is not decorated)
        assert it.bind({"words": [{"city": "Oslo"}]}, None)() == ("db", [Address(city="Oslo")], "ada")
        with pytest.raises(ToolError, match="user: "):
            it.bind({"words": [], "user": "eve"}, None)


def test_callable_objects_and_decorators_that_take_keywords():
    class Weekday:
        def __call__(self, day: "date") -> int:
            return day.isoweekday()

    @wraps(Weekday().__call__)
    def logged(**arguments):
        return Weekday()(**arguments)

    assert Tool(Weekday()).name == "Weekday"
    assert [Tool(it).bind({"day": "2027-01-02"}, None)() for it in (Weekday(), logged)] == [6, 6]


def test_a_tool_that_raises_gives_the_model_and_the_log_one_error_each(outboard, model, caplog):
    def divide(by: int) -> float:
        if by < 0:
            raise ToolError("Use a positive number.")
        if by == 1:
            raise SystemExit(2)
        return 1 / by

    model.on("go", call("divide", by=0), call("divide", by=-1), call("divide", by=1), "Gave up.")
    session = outboard.session(tools=[divide])
    assert session.ask("go", timeout=TIMEOUT).text == "Gave up."
    assert results(session) == [
        ("divide failed: ZeroDivisionError: division by zero", True),
        ("Use a positive number.", True),
        ("divide failed: SystemExit: 2", True),
    ]
    assert [it.exc_info[0] for it in caplog.records if it.name == "outboard"] == [ZeroDivisionError, SystemExit]


def test_what_is_not_an_exception_reaches_the_caller(outboard, model):
    class Abort(BaseException): ...

    def abort() -> None:
        raise Abort

    model.on("go", call("abort"))
    with pytest.raises(Abort):
        outboard.session(tools=[abort]).ask("go", timeout=TIMEOUT)


def test_odd_results_reach_the_model(outboard, model):
    odd = [None, "", "caf\udce9", b"\xff", {"caf\udce9": {1}}, "x" * (65 << 20)]

    def give(index: int):
        return odd[index]

    model.on("go", *(call("give", index=index) for index in range(len(odd))), "Done.")
    session = outboard.session(tools=[give])
    assert session.ask("go", timeout=TIMEOUT).text == "Done."
    outputs, errors = zip(*results(session), strict=True)
    assert errors == (False,) * 5 + (True,)
    assert (outputs[0], outputs[2]) == ("null", "caf?") and "give ran, but its result was lost" in outputs[5]


def test_calls_run_side_by_side_with_the_callers_context(outboard, model):
    barrier, user, loops = threading.Barrier(3), contextvars.ContextVar("user"), set()

    def meet() -> str:
        barrier.wait(TIMEOUT)
        return user.get()

    async def meet_async() -> str:
        loops.add(asyncio.get_running_loop())
        return await asyncio.to_thread(meet)

    model.on("go", together(call("meet"), call("meet_async"), call("meet_async")), "Met.")
    session = outboard.session(tools=[meet, meet_async])
    user.set("ada")
    session.ask("go")
    assert results(session) == [("ada", False)] * 3 and len(loops) == 1


def test_a_method_that_is_not_parallel_runs_in_order_in_the_callers_thread(outboard, model):
    class Notes:
        database = sqlite3.connect(":memory:")

        @tool(name="note", parallel=False)
        def add(self, text: str) -> None:
            self.database.execute("insert into notes values (?)", [text])

    notes = Notes()
    notes.database.execute("create table notes (text)")
    model.on("go", together(call("note", text="a"), call("note", text="b")), "Noted.")
    outboard.session(tools=[notes.add]).ask("go")
    assert notes.database.execute("select * from notes").fetchall() == [("a",), ("b",)]
    notes.database.close()


def test_a_function_runs_once_however_many_wait_for_it(outboard, model):
    started, finish, runs = threading.Event(), threading.Event(), []

    def slow() -> str:
        runs.append(1)
        started.set()
        finish.wait(TIMEOUT)
        return "finished"

    model.on("go", call("slow"), ECHO)
    session = outboard.session(tools=[slow], message="go")
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(outboard.get_session(session.id, tools=[slow]).wait) for _ in range(3)]
        assert started.wait(TIMEOUT)
        with pytest.raises(WaitTimeoutError):
            session.wait(timeout=0.1)
        finish.set()
        assert [wait.result().text for wait in waits] == ["finished"] * 3
    assert runs == [1]


def test_cancelling_the_turn_tells_the_function(outboard, model):
    told = threading.Event()

    def slow(context: ToolContext) -> None:
        session.cancel()
        if context.cancelled.wait(TIMEOUT):
            told.set()

    model.on("go", call("slow"))
    session = outboard.session(tools=[slow])
    with pytest.raises(TurnError, match="cancelled"):
        session.ask("go")
    assert told.wait(TIMEOUT)


def test_cancelling_tells_a_function_that_nobody_waits_for(outboard, model):
    contexts, finish = queue.Queue(), threading.Event()

    def slow(context: ToolContext) -> None:
        contexts.put(context)
        finish.wait(TIMEOUT)

    model.on("go", call("slow"))
    session = outboard.session(tools=[slow], message="go")
    while contexts.empty():
        with pytest.raises(WaitTimeoutError):
            session.wait(timeout=0.5)
    session.cancel()
    assert contexts.get().cancelled.is_set()
    finish.set()


def test_a_call_that_was_answered_elsewhere_is_not_run(outboard, model):
    runs = []

    def charge() -> None:
        runs.append(1)

    model.on("go", call("charge"), ECHO)
    session = outboard.session(tools=[charge])
    stream = session.stream("go")
    for event in stream:
        if event.type == "tool.waiting":
            session.answer(event, "by hand")
    assert (stream.result().text, runs) == ("by hand", [])


def test_a_function_can_need_approval_and_a_missing_one_is_named(outboard, model):
    def charge() -> str:
        return "charged"

    model.on("go", call("charge"), ECHO)
    id = outboard.session(tools=[charge], approval={"charge": "ask"}).id
    with pytest.raises(WaitingError, match="the result of `charge`; pass that function"):
        outboard.get_session(id, approve=lambda call: True).ask("go", timeout=TIMEOUT)
    assert outboard.get_session(id, tools=[charge]).wait(timeout=TIMEOUT).text == "charged"
