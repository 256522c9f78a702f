"""Reads how a tool is declared: by a function's annotations and docstring, or by a dict of parameters.

Annotations are resolved one at a time, and only those that the model must be shown have to resolve. So the return type,
and the type of ``deps``, may be imported only for type checking.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ForwardRef, NamedTuple, get_args, get_origin, get_type_hints

from agent_core import ConfigurationError
from agent_core.extend import Field, JSONObject
from agent_core.extend.plumbing import signature_of

# The parameters' part of a Google, a NumPy and a Sphinx docstring. It goes into the schema, and all else stays.
_PARAMETER_SECTIONS = re.compile(
    r"""
      ^(?:Args|Arguments|Parameters|Params):[ ]*$ (?:\n+[ ]+.*)+
    | ^(?:Args|Arguments|Parameters|Params|Other[ ]Parameters)[ ]*\n-+[ ]*$ (?:\n(?!.+\n-+[ ]*$).*)*
    | ^[:@](?:param|parameter|arg|argument|key|keyword|type)[ ].* (?:\n+[ ]+.*)* \n?
    """,
    re.MULTILINE | re.VERBOSE,
)
# The keywords whose value is an object. A JSON Schema made of these alone looks much like the flat form.
_OBJECT_KEYWORDS = {"properties", "patternProperties", "additionalProperties", "$defs", "definitions"}


class Signature(NamedTuple):
    name: str
    description: str
    fields: list[Field]
    context_parameter: str | None
    positional_only: dict[str, Any]
    """Their names and defaults."""
    needs_deps: bool


def read_signature(function: Callable[..., Any], context_type: type) -> Signature:
    target = function.func if isinstance(function, partial) else function
    signed, written, fixed = _through_partials(function)
    name = getattr(target, "__name__", type(target).__name__)
    description, documented = _read_docstring(_docstring_of(target))
    fields, context_parameter, positional_only, needs_deps = [], None, {}, False
    for parameter in signature_of(signed).parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or parameter.name in fixed:
            continue
        if parameter.kind is parameter.POSITIONAL_ONLY:
            positional_only[parameter.name] = parameter.default
        hint = _resolve(parameter, written, name, context_type)
        if _is_context(hint, context_type):
            context_parameter, needs_deps = parameter.name, _needs_deps(hint, context_type)
        else:
            required = parameter.default is parameter.empty
            fields.append(Field(parameter.name, hint, required, parameter.default, documented.get(parameter.name)))
    return Signature(name, description, fields, context_parameter, positional_only, needs_deps)


def _through_partials(function: Any) -> tuple[Any, Any, set[str]]:
    """What has the call's signature, what has its annotations, and the keywords that are bound under any decorator."""
    found = inspect.unwrap(function, stop=lambda layer: isinstance(layer, partial) or hasattr(layer, "__signature__"))
    if not isinstance(found, partial):
        return function, function, set()
    signed, written, fixed = _through_partials(found.func)
    fixed |= found.keywords.keys()
    if hasattr(found, "__signature__") or getattr(found, "__wrapped__", found.func) is not found.func:
        return found, getattr(found, "__wrapped__", written), fixed
    # Made afresh, since ``update_wrapper`` makes a partial show the whole signature of its function.
    return partial(signed, *found.args, **found.keywords), written, fixed


def _needs_deps(hint: Any, context_type: type) -> bool:
    """True unless it is written as ``ToolContext[None]`` or ``ToolContext[Shop | None]``."""
    if get_origin(hint) is not context_type:
        return True
    (deps_type,) = get_args(hint)
    return type(None) not in (deps_type, *get_args(deps_type))


def _resolve(parameter: inspect.Parameter, function: Any, name: str, context_type: type) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    try:
        return _evaluated(parameter.annotation, function, {context_type.__name__: context_type})
    except NameError as error:
        if _is_context(parameter.annotation, context_type):  # The type of deps is never needed to run.
            return context_type
        raise ConfigurationError(
            f"Cannot resolve the type of {parameter.name} in {name}: {error}. "
            "Define or import it at the module's top level, and not only for type checking."
        ) from error


def context_parameter(handler: Callable[..., Any], context_type: type) -> inspect.Parameter | None:
    """A handler's second parameter if that is required, or any after the first that is annotated as the context."""
    try:
        parameters = list(signature_of(handler).parameters.values())[1:]
    except ValueError:  # A built-in has no signature.
        return None
    for place, found in enumerate(parameters):
        is_required = not place and found.default is found.empty and found.kind <= found.POSITIONAL_OR_KEYWORD
        if is_required or _is_context(found.annotation, context_type):
            return found
    return None


def return_type(function: Callable[..., Any]) -> Any:
    """Raises NameError if it cannot be resolved."""
    annotation = signature_of(function).return_annotation
    return Any if annotation is inspect.Signature.empty else _evaluated(annotation, function, {})


def _evaluated(annotation: Any, function: Any, names: dict[str, Any]) -> Any:
    module = sys.modules.get(getattr(function, "__module__", ""))
    scope = getattr(inspect.unwrap(function), "__globals__", vars(module) if module else {})
    holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
    return get_type_hints(holder, scope, names, include_extras=True)["hint"]


def _is_context(annotation: Any, context_type: type) -> bool:
    """Whether an annotation is ``ToolContext[...]``. One that could not be resolved is read as text."""
    text = annotation.__forward_arg__ if isinstance(annotation, ForwardRef) else annotation
    if isinstance(text, str):
        return re.match(rf"""['"]?(\w+\.)*{context_type.__name__}\b""", text) is not None
    return any((get_origin(option) or option) is context_type for option in (annotation, *get_args(annotation)))


def _docstring_of(function: Any) -> str:
    text = inspect.getdoc(function) or ""
    call = inspect.getattr_static(type(function), "__call__", None)
    if not inspect.isfunction(call) or not call.__doc__ or hasattr(function, "__wrapped__"):
        return text
    if text.startswith(f"{type(function).__name__}("):  # A dataclass without a docstring gets its signature as one.
        text = ""
    return f"{text}\n\n{inspect.cleandoc(call.__doc__)}".strip()


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    described = [(p.arg_name, re.sub(r"\s+", " ", p.description)) for p in parsed.params if p.description]
    documented = {name.strip(): text for names, text in described for name in names.split(",")}
    if documented:
        text = _PARAMETER_SECTIONS.sub("", text)
    return re.sub(r"\n{3,}", "\n\n", text).strip(), documented


def read_parameters(given: Mapping[str, Any]) -> tuple[Mapping[str, Any], JSONObject]:
    """The JSON Schema, and the defaults to fill in, of a schema or of the flat form.

    That form is ``{"query": {"type": "string", "required": True, "default": ...}}``, and only its defaults count.
    """
    if not _is_flat(given):
        return given, {}
    return _as_json_schema(given), {name: inner["default"] for name, inner in given.items() if "default" in inner}


def _is_flat(parameters: Mapping[str, Any]) -> bool:
    if not all(isinstance(inner, Mapping) for inner in parameters.values()):
        return False
    return bool(parameters.keys() - _OBJECT_KEYWORDS) or isinstance(parameters.get("properties", {}).get("type"), str)


def _as_json_schema(parameters: Mapping[str, Any]) -> JSONObject:
    required = [name for name, inner in parameters.items() if inner.get("required") is True]
    properties = {name: _parameter(inner) for name, inner in parameters.items()}
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _parameter(flat: Mapping[str, Any]) -> JSONObject:
    schema = {key: value for key, value in flat.items() if not (key == "required" and isinstance(value, bool))}
    if isinstance(items := schema.get("items"), Mapping):
        schema["items"] = _parameter(items)
    if (inner := schema.get("properties")) and all(isinstance(value, Mapping) for value in inner.values()):
        schema |= _as_json_schema(inner) | {key: schema[key] for key in ("type", "required") if key in schema}
    return schema
