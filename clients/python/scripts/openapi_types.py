"""Turns the OpenAPI document's schemas into the two modules of `outboard.types`.

What the server sends becomes a pydantic model, which takes values that a later server adds to an enum. What it is
sent becomes a TypedDict whose name ends in `Params`, so that callers write plain dicts and keyword arguments.
"""

import keyword
import textwrap
from typing import Any

Schema = dict[str, Any]

PARAMS_HEADER = """\
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Required, TypedDict
"""
MODELS_HEADER = """\
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from .._model import Model
from ._params import {enums}
"""

PRIMITIVES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}

RESPONSES = """
    Event Delta SessionInfo Agent NamedAgent Pushed SandboxInfo UnknownSandboxes ExecOutput ToolOutput
    Written Listing ProcessInfo ProcessOutput Daemons PortUrl ModelInfo Tool McpServerInfo Health
""".split()
REQUESTS = "SessionUpdate SandboxConfig SandboxUpdate UnknownFilter NewAttachment ToolGroup".split()
# Bodies that a method takes as keyword arguments, without the fields that it has a parameter of its own for.
PARTIAL_REQUESTS = {
    "SessionSettings": ("NewSession", {"tools"}),
    "MessageSettings": ("NewMessage", {"text", "attachments"}),
}
# Request fields that hold a path on the server's machine.
PATH_FIELDS = {"dir", "from"}


def render_types(document: Schema) -> tuple[str, str]:
    """The text of `_params.py`, which also has the enums, and that of `_models.py`."""
    schemas = dict(document["components"]["schemas"])
    for name, (source, left_out) in PARTIAL_REQUESTS.items():
        fields = {key: value for key, value in schemas[source]["properties"].items() if key not in left_out}
        schemas[name] = {"properties": fields}
    types = Definitions(schemas)
    for name in RESPONSES:
        types.named(name, schemas[name], is_request=False)
    for name in [*REQUESTS, *PARTIAL_REQUESTS]:
        types.named(name, schemas[name], is_request=True)
    events = [_target(variant) for variant in schemas["Event"]["oneOf"]]
    by_type = ", ".join(f"{_values(schemas[name]['properties']['type'])[0]!r}: {name}" for name in events)
    params = [PARAMS_HEADER, *types.enums.values(), *types.params.values()]
    models = [MODELS_HEADER.format(enums=", ".join(types.enums)), *types.models.values()]
    return "\n\n".join(params), "\n\n".join([*models, f"EVENT_TYPES: dict[str, type[Event]] = {{{by_type}}}\n"])


class Definitions:
    """Each type, after those that it uses."""

    def __init__(self, schemas: dict[str, Schema]) -> None:
        self.schemas = schemas
        self.enums: dict[str, str] = {}
        self.params: dict[str, str] = {}
        self.models: dict[str, str] = {}

    def named(self, name: str, schema: Schema, is_request: bool) -> str:
        """Defines a type if need be, and returns the annotation that refers to it."""
        if values := _values(schema):
            self.enums.setdefault(name, f"{name} = {_literal(values)}\n{_docstring(schema)}")
            return name if is_request else f"{name} | str"
        if "properties" not in schema and name != "Event":
            return self.annotation(name, schema, is_request)
        defined, definitions = (f"{name}Params", self.params) if is_request else (name, self.models)
        if defined not in definitions:
            if "properties" not in schema:
                text = f"{name} = {self.annotation(name, schema, is_request)}\n{_docstring(schema)}"
            else:
                text = self.typed_dict(name, schema) if is_request else self.model(name, schema)
            definitions[defined] = text
        return defined

    def annotation(self, name: str, schema: Schema | bool, is_request: bool) -> str:
        """`name` is for an object that the document leaves unnamed."""
        if isinstance(schema, bool):
            return "Any"
        if "$ref" in schema:
            return self.named(_target(schema), self.schemas[_target(schema)], is_request)
        if values := _values(schema):
            is_tag = len(values) == 1 and name.endswith("Type")
            return _literal(values) if is_request or is_tag else f"{_literal(values)} | str"
        variants = schema.get("oneOf") or schema.get("anyOf")
        if isinstance(schema.get("type"), list):
            variants = [{**schema, "type": kind} if kind != "null" else {"type": kind} for kind in schema["type"]]
        if variants:
            parts = [self.annotation(name, variant, is_request) for variant in variants]
            return " | ".join(dict.fromkeys(part for union in parts for part in _split_union(union)))
        if "properties" in schema:
            return self.named(name, schema, is_request)
        match schema.get("type"):
            case "array":
                item = self.annotation(name, schema["items"], is_request)
                return f"Sequence[{item}]" if is_request else f"list[{item}]"
            case "object":
                value = self.annotation(name, schema.get("additionalProperties", True), is_request)
                return f"Mapping[str, {value}]" if is_request else f"dict[str, {value}]"
            case "string" if schema.get("format") == "date-time" and not is_request:
                return "datetime"
            case kind:
                return PRIMITIVES[kind] if kind else "Any"

    def model(self, name: str, schema: Schema) -> str:
        lines = []
        for key, field in schema["properties"].items():
            annotation = self.annotation(name + _pascal(key), field, is_request=False)
            attribute, default = key, None
            if key not in schema.get("required", ()):
                default = {"list": "[]", "dict": "{}", "bool": "False"}.get(annotation.partition("[")[0], "None")
                if default == "None" and "None" not in _split_union(annotation):
                    annotation += " | None"
            if keyword.iskeyword(key):
                attribute, default = f"{key}_", f"Field(alias={key!r}{f', default={default}' if default else ''})"
            lines += [f"{attribute}: {annotation}{f' = {default}' if default else ''}", _docstring(field)]
        return _class(f"{name}(Model)", schema, lines)

    def typed_dict(self, name: str, schema: Schema) -> str:
        annotations = {}
        for key, field in schema["properties"].items():
            annotation = self.annotation(name + _pascal(key), field, is_request=True)
            if key in PATH_FIELDS:
                annotation = f"os.PathLike[str] | {annotation}"
            annotations[key] = f"Required[{annotation}]" if key in schema.get("required", ()) else annotation
        if any(map(keyword.iskeyword, annotations)):
            fields = ", ".join(f"{key!r}: {annotation}" for key, annotation in annotations.items())
            return f"{name}Params = TypedDict('{name}Params', {{{fields}}}, total=False)\n{_docstring(schema)}"
        lines = [f"{key}: {annotations[key]}\n{_docstring(field)}" for key, field in schema["properties"].items()]
        return _class(f"{name}Params(TypedDict, total=False)", schema, lines)


def _class(head: str, schema: Schema, lines: list[str]) -> str:
    body = "\n".join(line.rstrip() for line in [_docstring(schema), *lines] if line)
    return f"class {head}:\n{textwrap.indent(body or 'pass', '    ')}\n"


def _docstring(schema: Schema | bool) -> str:
    text = schema.get("description", "") if isinstance(schema, dict) else ""
    # What follows the first paragraph is written for Rust.
    lines = textwrap.wrap(" ".join(text.partition("\n\n")[0].split()).replace("\\", "\\\\").replace('"', "'"), 108)
    return '"""{}{}"""'.format("\n".join(lines), "\n" if len(lines) > 1 else "") if lines else ""


def _values(schema: Schema) -> list[str]:
    """Those of an enum or a constant, and none for any other schema."""
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))


def _literal(values: list[str]) -> str:
    return f"Literal[{', '.join(map(repr, values))}]"


def _split_union(annotation: str) -> list[str]:
    """Only at the top level."""
    parts: list[str] = []
    for piece in annotation.split(" | "):
        if parts and parts[-1].count("[") > parts[-1].count("]"):
            parts[-1] += f" | {piece}"
        else:
            parts.append(piece)
    return parts


def _target(reference: Schema) -> str:
    return str(reference["$ref"]).rpartition("/")[2]


def _pascal(name: str) -> str:
    return name.title().replace("_", "")
