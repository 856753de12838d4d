"""Python functions as tools."""

import inspect
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial, update_wrapper
from types import SimpleNamespace
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    ParamSpec,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
    get_type_hints,
    overload,
)

if TYPE_CHECKING:
    from ._validation import InputValidator

P = ParamSpec("P")
R = TypeVar("R")

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}
# A docstring's section on arguments, in Google's or Sphinx's style, with the indented lines that belong to it.
_ARGUMENTS = re.compile(r"\n+(Args:|Arguments:|Parameters:|:param .*|:type .*)(\n+ .*)*")


@dataclass(frozen=True)
class ToolContext:
    """Which call a function is running for. A parameter of this type is filled in, and hidden from the model."""

    session: str
    call: str
    """With `session`, a key that stays the same if the call runs again after your process has restarted."""
    resumed: bool = False
    """Whether this call was started before, so that some or all of its work may have been done."""
    cancelled: threading.Event = field(default_factory=threading.Event, repr=False, compare=False)
    """Set when the result is no longer wanted. A thread can't be stopped, so a slow function should check it."""


class ToolOptions(TypedDict, total=False):
    """What `@tool(…)` takes."""

    name: str
    """In place of the function's."""
    description: str
    """In place of the docstring."""
    parallel: bool
    """Calls run side by side, each in a thread or a task. With `False` they run one at a time, in the thread that
    waits for the turn, which suits a function that uses something like a SQLite connection."""
    repeatable: bool
    """What becomes of a call if your process ends while it runs. With `False` the model is told that its outcome is
    unknown. With `True` the next process runs it again. By default it runs again, and a warning is logged."""


class Tool(Generic[P, R]):
    """A function that a model can call. Make one with `@tool`. Calling it calls the function."""

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        if not callable(function) or isinstance(function, type):
            raise TypeError(f"a tool must be a function or a method, not a {type(function).__name__}")
        if unknown := options.keys() - ToolOptions.__optional_keys__:
            raise TypeError(f"a tool has no option `{min(unknown)}`; use {', '.join(ToolOptions.__annotations__)}")
        update_wrapper(self, function, updated=())
        self.function = function
        self._inner: Any = function.func if isinstance(function, partial) else function
        self._options: ToolOptions = {**self._inner._options, **options} if isinstance(self._inner, Tool) else options
        self.name: str = self._options.get("name") or getattr(self._inner, "__name__", type(self._inner).__name__)
        self.parallel = self._options.get("parallel", True)
        self.repeatable = self._options.get("repeatable")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"the tool `{self.name}` must return its result, not yield it")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """Binds a decorated method to its object."""
        bind = getattr(self.function, "__get__", None)
        return Tool(bind(instance, owner), **self._options) if bind else self

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    @property
    def description(self) -> str:
        """What the model is told: by default the docstring, without its section on arguments."""
        return self._options.get("description") or self._documentation[0] or self.name

    @cached_property
    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of its parameters."""
        schema = _scalar_schema(self._inputs) or self._validator.schema
        for name, description in self._documentation[1].items():
            if name in schema["properties"]:
                schema["properties"][name].setdefault("description", description)
        return schema

    def bind(self, input: object, context: ToolContext) -> Callable[[], R]:
        """The function with a model's input as its arguments. Raises `ToolError` if they are not valid."""
        valid = self._validator.arguments(input)
        values: Any = {it.name: valid.get(it.name, context) for it in self._parameters}
        positional: Any = [values.pop(it.name) for it in self._parameters if it.kind is it.POSITIONAL_ONLY]
        return partial(self.function, *positional, **values)

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        """Those that a call needs a value for, with their type hints resolved."""
        # What a partial has fixed, such as the user, is not the model's to change.
        fixed = self.function if isinstance(self.function, partial) else partial(self.function)
        signature = inspect.signature(partial(fixed.func, *fixed.args, **fixed.keywords))
        parameters = [it for it in signature.parameters.values() if it.name not in fixed.keywords]
        for it in parameters:
            if it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD):
                raise TypeError(f"the tool `{self.name}` takes `{it}`; name each parameter instead")

        # Only their hints, since the others may name what is imported under `TYPE_CHECKING`.
        annotated = SimpleNamespace(__annotations__={it.name: it.annotation for it in parameters})
        code = inspect.unwrap(self._inner)
        names = getattr(code if inspect.isroutine(code) else code.__call__, "__globals__", {})
        try:
            hints = get_type_hints(annotated, names, include_extras=True)
        except NameError as error:
            raise TypeError(f"in the type hints of the tool `{self.name}`, {error} at the top of its module") from None
        return [it.replace(annotation=hints[it.name]) for it in parameters]

    @property
    def _inputs(self) -> list[inspect.Parameter]:
        """The parameters that the model fills in."""
        return [it for it in self._parameters if ToolContext not in (it.annotation, *get_args(it.annotation))]

    @cached_property
    def _validator(self) -> "InputValidator":
        from ._validation import InputValidator

        return InputValidator(self.name, self._inputs)

    @cached_property
    def _documentation(self) -> tuple[str, dict[str, str]]:
        """The docstring's description, and that of each parameter."""
        text = inspect.getdoc(self._inner) or ""
        if "\n" not in text:
            return text, {}

        import docstring_parser

        described = {it.arg_name: it.description for it in docstring_parser.parse(text).params if it.description}
        # Not the parser's own description, which ends at the first section and so loses examples and advice.
        return _ARGUMENTS.sub("", text).strip() if described else text, described


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None, /, **options: Unpack[ToolOptions]
) -> Tool[P, R] | Callable[[Callable[P, R]], Tool[P, R]]:
    """Makes a function, sync or async, a tool that runs in this process.

    The model sees its name, its docstring and a schema made from its type hints, and its input is validated before
    the function runs. A string result goes to the model as it is, and anything else as JSON.
    """

    def decorate(function: Callable[P, R]) -> Tool[P, R]:
        return Tool(function, **options)

    return decorate if function is None else decorate(function)


def output_text(result: object) -> str:
    """A function's result as the model reads it."""
    from ._validation import to_json

    return result if isinstance(result, str) else to_json(result)


def _scalar_schema(parameters: list[inspect.Parameter]) -> dict[str, Any] | None:
    """The schema that pydantic would give for plain strings, numbers and booleans, without the time to import it."""
    properties: dict[str, dict[str, Any]] = {}
    for parameter in parameters:
        hint, default = parameter.annotation, parameter.default
        if type(hint) is not type or hint not in _SCALARS or not (default is parameter.empty or type(default) is hint):
            return None
        properties[parameter.name] = {"type": _SCALARS[hint]} | ({"default": default} if type(default) is hint else {})
    required = [name for name, field in properties.items() if "default" not in field]
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | ({"required": required} if required else {})
