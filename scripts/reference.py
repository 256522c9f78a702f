"""A Griffe extension that makes the API reference show what Python itself reports.

The source alone does not show the constructors that attrs writes, or the keywords behind ``**options``.
"""

import inspect
import pkgutil
import re
from typing import get_overloads

import attrs
import griffe


class RuntimeSignatures(griffe.Extension):
    def on_object(self, *, obj, **_):
        if obj.docstring:  # Griffe takes doctests for code only under the plural heading.
            obj.docstring.value = obj.docstring.value.replace("Example:\n", "Examples:\n")

    def on_attribute(self, *, attr, **_):
        attr.labels.clear()
        if str(attr.value).startswith("field("):  # The constructor shows its default.
            attr.value = None

    def on_module(self, *, mod, **_):
        for name in mod.exports or ():
            documented = mod[str(name)]
            if documented.is_alias:
                documented = documented.final_target
            if documented.is_class:
                describe_class(documented, pkgutil.resolve_name(f"{mod.path}:{name}"))
            elif documented.is_function:
                describe_function(documented, pkgutil.resolve_name(f"{mod.path}:{name}"))


def describe_class(documented, actual):
    for name, member in documented.inherited_members.items():
        if member.final_target.parent.is_private:  # That base has no entry to which a reader could turn.
            documented.set_member(name, griffe.Alias(name, member.final_target))
    if attrs.has(actual) and "__init__" not in documented.members:
        documented.set_member("__init__", griffe.Function("__init__"))
    for name, member in list(documented.members.items()):
        if not member.is_function or member.is_alias or (name.startswith("_") and name != "__init__"):
            continue
        if callable(getattr(actual, name)):
            describe_function(member, getattr(actual, name))
        else:  # Its decorator makes it a property.
            attribute = griffe.Attribute(name, annotation=member.returns, docstring=member.docstring)
            attribute.lineno = member.lineno
            documented.set_member(name, attribute)


def describe_function(documented, actual):
    listed = inspect.signature(actual).parameters.values()
    if not (documented.docstring and "options:" in documented.docstring.value):
        listed = spelled_out(actual)
    parameters = [describe_parameter(each, documented) for each in listed if not each.name.startswith("_")]
    documented.overloads = None
    documented.parameters = griffe.Parameters(*parameters)
    for parameter in parameters:
        parameter.function = documented


def spelled_out(function):
    """Its parameters, with the keys of a TypedDict in place of ``**options: Unpack[...]``."""
    parameters = inspect.signature(function).parameters
    # The TypedDict may be named only by an overload.
    annotations = str([form.__annotations__ for form in (function, *get_overloads(function))])
    unpacked = re.search(r"Unpack\[(\w+)", annotations)
    for parameter in parameters.values():
        if parameter.name != "options" or not unpacked:
            yield parameter
            continue
        for name, hint in inspect.unwrap(function).__globals__[unpacked[1]].__annotations__.items():
            if name not in parameters:
                yield inspect.Parameter(name, parameter.KEYWORD_ONLY, default=attrs.NOTHING, annotation=hint)


def describe_parameter(actual, function):
    if actual.name in function.parameters:
        return function.parameters[actual.name]
    text = getattr(actual.annotation, "__forward_arg__", actual.annotation)
    if isinstance(text, str):
        annotation = griffe.parse_docstring_annotation(text, griffe.Docstring("", parent=function))
    else:  # It was evaluated, and the field of that name has it as it was written.
        annotation = getattr(function.parent.all_members.get(actual.name), "annotation", None)
    kind = griffe.ParameterKind[actual.kind.name.lower()]
    return griffe.Parameter(actual.name, annotation=annotation, kind=kind, default=shown_default(actual))


def shown_default(parameter):
    if parameter.default is parameter.empty:
        return None
    text = repr(parameter.default)
    if re.match(r"<|NOTHING|\w+\(.{20}", text):  # It is worked out later, or is too long to help.
        return "..."
    return text
