"""Follows a JSON Schema's references to its own parts."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote


def resolve_reference(reference: str, root: Mapping[str, Any]) -> Any:
    """What a pointer or an anchor names, or None if that is not inside the schema."""
    document, _, pointer = reference.partition("#")
    if document:
        return None
    if pointer and not pointer.startswith("/"):
        return _anchored(pointer, root)
    found: Any = root
    for step in unquote(pointer).split("/")[1:]:
        found = _children(found).get(step.replace("~1", "/").replace("~0", "~"))
    return found


def _anchored(anchor: str, node: Any) -> Any:
    children = _children(node)
    if children.get("$anchor") == anchor:
        return node
    return next(filter(None, (_anchored(anchor, child) for child in children.values())), None)


def _children(node: Any) -> Mapping[str, Any]:
    if isinstance(node, list):
        return {str(position): item for position, item in enumerate(node)}
    return node if isinstance(node, Mapping) else {}
