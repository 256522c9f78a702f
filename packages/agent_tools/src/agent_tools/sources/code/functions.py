"""Tools as the typed Python functions that the model is shown, under names that Python accepts."""

from __future__ import annotations

import keyword
import re
import textwrap
from collections.abc import Container, Mapping, Sequence
from typing import Any, TypeAlias

from attrs import frozen

from agent_core.extend import JSONObject, Shape
from agent_core.extend.plumbing import json_text, resolve_reference

from ...tools.groups import ToolGroup
from ...tools.signature import return_type
from ...tools.tool import DescribedTool, Tool

Listing: TypeAlias = Mapping[ToolGroup, Sequence[Tool]]

# The model is told to use these, so a tool must not hide them.
_RESERVED = ("print", "asyncio")
_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_CONSTRAINTS = (
    *("format", "pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems"),
)


@frozen
class Function:
    tool: Tool
    group: ToolGroup | None
    parameters: dict[str, str]
    """From their names in Python to the tool's own, with the required ones first."""


def functions_for(own: Sequence[Tool], groups: Listing) -> dict[str, Function]:
    found = [Function(tool, None, _parameters(tool)) for tool in own]
    found += [Function(tool, group, _parameters(tool)) for group, tools in groups.items() for tool in tools]
    by_name: dict[str, Function] = {}
    for function in found:
        by_name.setdefault(function.tool.name, function)
    return {python_name: by_name[name] for python_name, name in _python_names(list(by_name), _RESERVED).items()}


def identifier(name: str, taken: Container[str]) -> str:
    made = re.sub(r"\W|^(?=\d|$)", "_", name, flags=re.ASCII)
    while keyword.iskeyword(made) or made in taken:
        made += "_"
    return made


def _parameters(tool: Tool) -> dict[str, str]:
    required = tool.parameters.get("required") or ()
    return _python_names(sorted(tool.parameters.get("properties") or (), key=lambda name: name not in required))


def _python_names(names: Sequence[str], reserved: Sequence[str] = ()) -> dict[str, str]:
    """A name that will do as it is never goes to another."""
    usable = {name for name in names if identifier(name, reserved) == name}
    taken = {*usable, *reserved}
    found = {}
    for name in names:
        made = name if name in usable else identifier(name, taken)
        taken.add(made)
        found[made] = name
    return found


def stubs(functions: Mapping[str, Function]) -> str:
    records: dict[str, str] = {}
    definitions = [_stub(name, function, records) for name, function in functions.items()]
    types = "\n".join(f'{name} = TypedDict("{name}", {fields})' for name, fields in records.items())
    return "\n\n".join([types, *definitions]).strip()


def _stub(name: str, function: Function, records: dict[str, str]) -> str:
    schema = function.tool.parameters
    types = _Types(schema, records)
    parameters = []
    for python_name, own_name in function.parameters.items():
        inner = schema["properties"][own_name]
        text = f"{python_name}: {types.annotated(inner, own_name)}"
        if own_name not in schema.get("required", ()):
            text += f" = {inner['default']!r}" if isinstance(inner, dict) and "default" in inner else " = ..."
        parameters.append(text)
    if schema.get("additionalProperties", "properties" not in schema):
        parameters.append(f"**{identifier('others', function.parameters)}")
    returned = _returned(function.tool)
    result = _Types(returned, records).of(returned, f"{name}_result")
    description = function.tool.description.replace("\\", "\\\\").replace('"', '\\"')
    body = f'"""{description}"""' if description else "..."
    return f"async def {name}({', '.join(parameters)}) -> {result}:\n{textwrap.indent(body, '    ')}"


def _returned(tool: Tool) -> JSONObject:
    """The schema of its results, as far as that is known."""
    if tool.process:
        return {}
    if tool.output:
        return tool.output.schema
    if isinstance(tool, DescribedTool):
        return tool.result_schema
    try:
        return Shape(return_type(tool.function)).schema if tool.function else {}
    except Exception:  # The annotation cannot be resolved, or has no JSON form.
        return {}


class _Types:
    """Writes the types of one JSON Schema. Each object with known keys is added to ``records``, under a name."""

    def __init__(self, root: JSONObject, records: dict[str, str]) -> None:
        self._root, self._records = root, records
        self._referenced: dict[str, str] = {}

    def annotated(self, schema: Any, name: str) -> str:
        text = self.of(schema, name)
        if not isinstance(schema, dict):
            return text
        notes = [schema.get("description"), *(f"{key}: {schema[key]}" for key in _CONSTRAINTS if key in schema)]
        if any(notes):
            return f"Annotated[{text}, {', '.join(json_text(note) for note in notes if note)}]"
        return text

    def of(self, schema: Any, name: str) -> str:
        match schema:
            case {"$ref": str(reference)}:
                return self._resolved(reference)
            case {"const": value}:
                return f"Literal[{value!r}]"
            case {"enum": [_, *_] as values}:
                return f"Literal[{', '.join(map(repr, values))}]"
            case {"properties": dict(properties)} if properties and schema.get("type", "object") == "object":
                return self._record(schema, name)
            case {"anyOf": [_, *_] as options} | {"oneOf": [_, *_] as options} | {"allOf": [_] as options}:
                return " | ".join(dict.fromkeys(self.of(option, name) for option in options))
            case {"type": [_, *_] as kinds}:
                return " | ".join(self.of(schema | {"type": kind}, name) for kind in kinds)
            case {"type": "array"}:
                return f"list[{self.of(schema.get('items'), name)}]"
            case {"type": "object"}:
                return f"dict[str, {self.of(schema.get('additionalProperties'), name)}]"
            case {"type": str(kind)}:
                return _SCALARS.get(kind, "Any")
        return "Any"

    def _resolved(self, reference: str) -> str:
        if reference not in self._referenced:
            self._referenced[reference] = "Any"  # For a type that holds itself.
            name = reference.rpartition("/")[2]
            self._referenced[reference] = self.of(resolve_reference(reference, self._root), name)
        return self._referenced[reference]

    def _record(self, schema: JSONObject, name: str) -> str:
        entries, required = [], schema.get("required")
        for key, inner in schema["properties"].items():
            text = self.annotated(inner, key)
            if not isinstance(required, list | tuple) or key not in required:  # A server's output schema is unchecked.
                text = f"NotRequired[{text}]"
            entries.append(f"{json_text(key)}: {text}")
        fields = f"{{{', '.join(entries)}}}"
        wanted = "".join(word[:1].upper() + word[1:] for word in name.split("_"))
        name = identifier(wanted, {other for other, known in self._records.items() if known != fields})
        self._records[name] = fields
        return name
