"""``Prompt`` templates, and how a caller's input becomes a user message.

Only a ``Prompt`` is ever a template. It runs in Jinja's sandbox and is rendered once, so a value's text stays text.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._internal.arguments import explains_arguments
from .._internal.jsonio import json_text
from ..context.messages import Message
from ..context.parts import Media, Part
from ..errors import PromptError, ValidationError
from ..schema import Shape, fields_of, to_json_value
from ..schema.hints import hidden_fields
from ..schema.round_trips import aliases_of
from .attachments import as_media, detached

if TYPE_CHECKING:
    from jinja2 import Environment, nodes

_SUPPLIED = ("input", "output_format")
# Where the template of a user's message leaves the media that it writes.
_printed: ContextVar[list[Media] | None] = ContextVar("agent_core.printed", default=None)


@explains_arguments
class Prompt:
    """A sandboxed Jinja template. It is rendered once: values are never treated as templates.

    The context keeps the variables that prompts read. Of the other fields of ``variables`` it keeps numbers, dates and
    required plain data, unless they are hidden, as by ``repr=False``. A hidden one that is required must come with
    each turn. It keeps all plain data if any instructions are a function, and for a workflow records too.
    Amounts and dates come back as they were. Unless ``variables`` gives their type, a record comes back as a dict, and
    after you edit the instructions' template they must be passed again.
    If none of an agent's templates uses ``input``, the input follows the text of its ``prompt``.
    A ``Media`` that a user message's template writes, as with ``{{ input.photo }}``, is attached.

    Args:
        source: The template. Besides its variables it can use ``input``, the run's input, and ``output_format``,
            the output's schema.
        variables: A type or JSON Schema that the variables must fit.
        input: A type or JSON Schema that the input must fit.

    Example:
        >>> Prompt("You answer for {{ firm }}.").render({"firm": "Acme"})
        'You answer for Acme.'
    """

    def __init__(self, source: str, *, variables: Any = None, input: Any = None) -> None:
        from jinja2 import TemplateSyntaxError, meta, nodes

        try:
            tree = _environment().parse(source)
            names = meta.find_undeclared_variables(tree)
            self._template = _environment().from_string(_with_keys_before_methods(tree))
        except TemplateSyntaxError as error:
            raise PromptError(f"The prompt has a syntax error on line {error.lineno}: {error.message}") from error
        if other := next(tree.find_all((nodes.Include, nodes.Extends, nodes.Import, nodes.FromImport)), None):
            raise PromptError(f"Line {other.lineno} of the prompt loads another template. Give it one whole text.")
        self.source = source
        self._aliases = aliases_of(variables) if isinstance(variables, type) else {}
        self.names = frozenset(names | {self._aliases.get(name, name) for name in names})
        self._variables = None if variables is None else Shape(variables, lenient=True)
        self._input = None if input is None else Shape(input, lenient=True)

    @classmethod
    @explains_arguments
    def from_path(cls, path: str | os.PathLike[str], *, variables: Any = None, input: Any = None) -> Prompt:
        """A prompt whose template is in a UTF-8 file."""
        try:
            source = Path(path).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise PromptError(f"Cannot read the prompt {path} as UTF-8 text: {error}") from error
        return cls(source, variables=variables, input=input)

    @explains_arguments
    def render(self, variables: Mapping[str, Any] | None = None) -> str:
        """The text for these variables. Raises PromptError if one is missing or not valid."""
        values = dict(variables or {})
        if self._variables:
            loaded = as_variables(_load(self._variables, self._declared(self._variables, variables), "variables are"))
            if isinstance(variables, Variables):
                loaded |= variables.converted_twice(self._variables.source, loaded)
            values |= loaded
        if self._input:
            values["input"] = _load(self._input, values.get("input"), "input is")
        try:
            return self._template.render(values)
        except Exception as error:
            raise PromptError(f"The prompt cannot be rendered: {error}.") from error

    def _declared(self, shape: Shape, variables: Mapping[str, Any] | None) -> Any:
        """One set of variables serves all of an agent's prompts, so each checks only those that it declares."""
        if isinstance(variables, Variables) and variables.are_fields_of(shape.source):
            return variables.given
        declared = shape.schema.get("properties", variables or {})
        aliases = {name: alias for name, alias in self._aliases.items() if name not in declared}
        values = {aliases.get(name, name): value for name, value in (variables or {}).items()}
        return {name: value for name, value in values.items() if name in declared and name not in _SUPPLIED}

    def __deepcopy__(self, memo: dict[int, Any]) -> Prompt:
        return self  # It never changes, and Jinja's templates cannot be copied.

    def __repr__(self) -> str:
        return f"Prompt({self.source!r})"


def is_typed(prompt: Prompt) -> bool:
    return prompt._variables is not None


def declared_by(prompt: Prompt) -> dict[str, bool]:
    """Whether each field of its variables' type is required, by name and by alias. Hidden ones are left out."""
    if not (shape := prompt._variables):
        return {}
    hidden = hidden_fields(shape.source) if isinstance(shape.source, type) else set()
    keys = {key: key for key in shape.schema.get("properties", ())} | prompt._aliases
    hidden |= {keys.get(name, name) for name in hidden}
    return {name: key in shape.schema.get("required", ()) for name, key in keys.items() if name not in hidden}


class Variables(dict[str, Any]):
    """A run's values for its templates, with what its caller gave as ``variables``."""

    def __init__(self, values: Mapping[str, Any], given: Any, checked_as: str | None = None) -> None:
        super().__init__(values)
        self.given, self._checked_as = given, checked_as

    def converted_twice(self, cls: Any, loaded: Mapping[str, Any]) -> dict[str, Any]:
        """If they were kept from an object of the class: the values that its validators have changed again."""
        if self._checked_as != getattr(cls, "__name__", ""):
            return {}
        data = {name: to_json_value(loaded[name]) for name in loaded.keys() & self.keys()}
        # A record that was built is worth more than its data.
        plain = (name for name in data if not isinstance(data[name], dict | list) or data[name] == loaded[name])
        return {name: self[name] for name in plain if to_json_value(self[name]) != data[name]}

    def are_fields_of(self, cls: Any) -> bool:
        """Whether an object of the class was given, and no hook has changed a value since."""
        return type(self.given) is cls and all(self.get(k) is v for k, v in as_variables(self.given).items())


def as_variables(value: Any) -> dict[str, Any]:
    """The items of a mapping, or the fields of an object."""
    if value is None or isinstance(value, Mapping):
        return dict(value or {})
    names = getattr(type(value), "model_fields", None) or [field.name for field in fields_of(type(value)) or ()]
    if not names:
        raise PromptError(f"variables must be a mapping or an object with fields, not {type(value).__name__}.")
    return {name: getattr(value, name) for name in names}


def _load(shape: Shape, value: Any, what: str) -> Any:
    """An object of the very class is not changed by running its validators again on their own results."""
    is_built = type(value) is shape.source
    if is_built and hasattr(value, "__pydantic_validator__"):
        return value
    try:
        loaded = shape.load(data := to_json_value(value))
    except ValidationError as error:
        raise PromptError(f"The prompt's {what} not valid: {error}.") from error
    return value if is_built and to_json_value(loaded) != data else loaded


def _with_keys_before_methods(tree: nodes.Template) -> nodes.Template:
    """Makes ``order.items`` the dict's key, if it has one. Jinja would take the method, though it is not called."""
    from jinja2 import nodes, visitor

    called = {id(call.node) for call in tree.find_all(nodes.Call)}

    class KeysFirst(visitor.NodeTransformer):
        def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
            self.generic_visit(node)
            if id(node) in called or not hasattr(dict, node.attr):
                return node
            return nodes.Getitem(node.node, nodes.Const(node.attr), node.ctx, lineno=node.lineno)

    KeysFirst().visit(tree)
    tree.set_environment(_environment())
    return tree


@cache
def _environment() -> Environment:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_writable
    )
    environment.policies["json.dumps_kwargs"] = {"sort_keys": True, "default": _as_json}
    return environment


def _writable(value: Any) -> Any:
    if as_media(value):
        return _as_json(value)
    if not isinstance(value, str) and "media_type" in str(value):  # Only then is it worth a search.
        detached(value, inside := list[Media]())
        if inside:
            raise TypeError("Media is no text. To attach it, write its own field, or the whole value with tojson")
    return value


def _as_json(value: Any) -> Any:
    str(value)  # A name that is undefined raises here.
    printed = _printed.get()
    media = [] if printed is None else printed
    data = detached(value, media)
    if media and printed is None:
        raise TypeError("Media is no text. Only a user's message can have attachments")
    return data


def user_message(given: Any, variables: dict[str, Any]) -> Message:
    """Media from inside its values, and those that its templates write, follow its other parts."""
    if isinstance(given, Message):
        return given
    items = input_items(given)
    media = [item for item in items if isinstance(item, Media)]
    beside, parts = len(media), [_content(item, variables, media) for item in items]
    message = Message.user(*parts, *media[beside:])
    if not message.text.strip() and not media:
        raise PromptError("The input is empty.")
    return message


def input_items(given: Any) -> list[Any]:
    """A list of texts, or one with attachments, is a message's parts. Any other list is data."""
    items = list(given) if isinstance(given, list | tuple) else [given]
    has_attachments = any(isinstance(item, Part | Prompt | os.PathLike) for item in items)
    if not has_attachments and not all(isinstance(item, str) for item in items):
        return [given]
    return [Media.from_path(item) if isinstance(item, os.PathLike) else item for item in items]


def _content(item: Any, variables: dict[str, Any], media: list[Media]) -> str | Part:
    if isinstance(item, Prompt):
        token = _printed.set(media)
        try:
            return item.render(variables)
        finally:
            _printed.reset(token)
    if isinstance(item, bytes):
        raise PromptError("Bytes need a type. Pass Media.from_bytes(content, media_type).")
    if isinstance(item, str | Part):
        return item
    return json_text(detached(item, media))
