"""What function tools need pydantic for. It is slow to import, so this module is imported on first use."""

import json
import re
from inspect import Parameter
from typing import Annotated, Any

import pydantic
import pydantic_core
from pydantic.json_schema import GenerateJsonSchema

from ._errors import ToolError
from ._model import describe_problems


class InputValidator:
    def __init__(self, tool: str, parameters: list[Parameter]) -> None:
        self._tool = tool
        # The prefix frees names that pydantic reserves, such as `schema` and `_id`.
        fields: dict[str, Any] = {f"arg_{parameter.name}": _field(parameter) for parameter in parameters}
        try:
            self._model = pydantic.create_model(tool, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
            self.schema = self._model.model_json_schema(schema_generator=_WithoutFieldTitles)
        except pydantic.PydanticUserError as error:
            cause = re.split(r"\. |\n", error.message)[0]
            raise TypeError(f"the tool `{tool}` has a parameter that JSON can't carry: {cause}") from None
        del self.schema["title"]

    def arguments(self, input: object) -> dict[str, object]:
        """A model's input, converted to the parameters' types. Raises `ToolError` if it is not valid."""
        try:
            valid = self._model.model_validate_json(json.dumps(input))
        except pydantic.ValidationError as error:
            raise ToolError(f"{self._tool} was not run: {describe_problems(error)}") from None
        return {name.removeprefix("arg_"): value for name, value in valid}


def to_json(result: object) -> str:
    try:
        return pydantic_core.to_json(result, fallback=str).decode()
    except pydantic_core.PydanticSerializationError:
        # The function has done its work, so the model must not be told that it failed.
        return repr(result)


def _field(parameter: Parameter) -> tuple[object, object]:
    hint = Any if parameter.annotation is parameter.empty else parameter.annotation
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[hint, pydantic.Field(alias=parameter.name)], default


class _WithoutFieldTitles(GenerateJsonSchema):
    """Titles that repeat a field's name would only cost tokens."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False
