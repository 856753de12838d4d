"""Python functions as tools."""

import inspect
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial, update_wrapper
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, get_args, overload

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
    cancelled: threading.Event = field(default_factory=threading.Event, repr=False, compare=False)
    """Set when the result is no longer wanted. A thread can't be stopped, so a slow function should check it."""


class Tool(Generic[P, R]):
    """A function that a model can call. Make one with `@tool`. Calling it calls the function."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        parallel: bool = True,
    ) -> None:
        if not callable(function) or not hasattr(function, "__name__") or isinstance(function, type):
            raise TypeError(
                f"a tool must be a function or a method, not a {type(function).__name__}; wrap it in a `def`"
            )
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"the tool `{function.__name__}` must return its result, not yield it")
        update_wrapper(self, function, updated=())
        self.function = function
        self.name = name or function.__name__
        self.parallel = parallel
        self._description = description

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """Binds a decorated method to its object."""
        bound = self.function.__get__(instance, owner)
        return Tool(bound, name=self.name, description=self._description, parallel=self.parallel)

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    @property
    def description(self) -> str:
        """What the model is told: by default the docstring, without its section on arguments."""
        return self._description or self._documentation[0] or self.name

    @cached_property
    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of its parameters."""
        schema = _scalar_schema(self._parameters) or self._validator.schema
        for name, description in self._documentation[1].items():
            if name in schema["properties"]:
                schema["properties"][name].setdefault("description", description)
        return schema

    def bind(self, input: object, context: ToolContext) -> Callable[[], R]:
        """The function with a model's input as its arguments. Raises `ToolError` if they are not valid."""
        valid = self._validator.arguments(input)
        arguments = self._signature.bind_partial()
        arguments.arguments.update({name: valid.get(name, context) for name in self._signature.parameters})
        return partial(self.function, *arguments.args, **arguments.kwargs)

    @cached_property
    def _signature(self) -> inspect.Signature:
        try:
            return inspect.signature(self.function, eval_str=True)
        except NameError as error:
            raise TypeError(f"in the type hints of the tool `{self.name}`, {error} at the top of its module") from None

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        """Those that the model fills in."""
        parameters = self._signature.parameters.values()
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"the tool `{self.name}` takes `{parameter}`; name each parameter instead")
        return [it for it in parameters if ToolContext not in (it.annotation, *get_args(it.annotation))]

    @cached_property
    def _validator(self) -> "InputValidator":
        from ._validation import InputValidator

        return InputValidator(self.name, self._parameters)

    @cached_property
    def _documentation(self) -> tuple[str, dict[str, str]]:
        """The docstring's description, and that of each parameter."""
        text = inspect.getdoc(self.function) or ""
        if "\n" not in text:
            return text, {}

        import docstring_parser

        described = {it.arg_name: it.description for it in docstring_parser.parse(text).params if it.description}
        # Not the parser's own description, which ends at the first section and so loses examples and advice.
        return _ARGUMENTS.sub("", text).strip() if described else text, described


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, parallel: bool = True
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    parallel: bool = True,
) -> Tool[P, R] | Callable[[Callable[P, R]], Tool[P, R]]:
    """Makes a function, sync or async, a tool that runs in this process.

    The model sees its name, its docstring and a schema made from its type hints, and its input is validated before
    the function runs. A string result goes to the model as it is, and anything else as JSON.

    Args:
        name: In place of the function's.
        description: In place of the docstring.
        parallel: Calls run side by side, each in a thread or a task. With `False` they run one at a time, in the
            thread that waits for the turn, which suits a function that uses something like a SQLite connection.
    """

    def decorate(function: Callable[P, R]) -> Tool[P, R]:
        return Tool(function, name=name, description=description, parallel=parallel)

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
