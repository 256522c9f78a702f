"""The operations of a Swagger 2 or OpenAPI 3 description, in one form.

- An operation's name does not depend on which others are included.
- A credential, or a header that frames the request, is never an argument.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import urljoin

from agent_core.extend import JSONObject

from ...records.parts import READ_RESULT
from ...tools.toolset import wire_name
from ..secrets import without_secrets
from .description import Description, as_list, as_object, as_text
from .requests import FORM, MULTIPART, VARIABLE, Body, Operation, Parameter, is_json
from .schemas import Arguments, file_fields, flattened, is_file

_METHODS = ("get", "head", "options", "post", "put", "patch", "delete", "query")
_DEFAULT_STYLES = {"path": "simple", "query": "form", "header": "simple", "cookie": "form"}
_COLLECTION_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}
_NOT_ARGUMENTS = re.compile(
    r"accept(-encoding)?|content-(type|length)|(proxy-)?authorization|cookie|host|connection|transfer-encoding|upgrade"
)


class Entry(NamedTuple):
    """An operation as the description has it."""

    name: str
    method: str
    path: str
    data: JSONObject
    path_item: JSONObject

    @property
    def tags(self) -> list[str]:
        return list(map(as_text, as_list(self.data.get("tags"))))

    @property
    def labels(self) -> set[str]:
        """What ``include`` may call it."""
        return {self.name, as_text(self.data.get("operationId")), *self.tags} - {""}

    @property
    def summary(self) -> str:
        texts = [as_text(self.data.get(key) or self.path_item.get(key), 800) for key in ("summary", "description")]
        route = f"{self.method} {self.path}{' (deprecated)' if self.data.get('deprecated') else ''}"
        return "\n".join(filter(None, dict.fromkeys([*texts, route])))


def entries_of(description: Description) -> list[Entry]:
    paths = {str(path): description.resolved(item) for path, item in as_object(description.data.get("paths")).items()}
    entries = [
        Entry(as_text(data.get("operationId")), method.upper(), path if path[:1] == "/" else f"/{path}", data, item)
        for path, item in paths.items()
        for method, data in item.items()
        if str(method).lower() in _METHODS and isinstance(data, dict) and not path.startswith("x-")
    ]
    names: dict[int, str] = {}
    taken = {READ_RESULT, "search_tools"}
    # An operationId that will do as it is never goes to another operation.
    for position, entry in sorted(enumerate(entries), key=lambda pair: wire_name(pair[1].name) != pair[1].name):
        words = entry.name if re.search("[A-Za-z0-9]", entry.name) else f"{entry.method.lower()} {entry.path}"
        plain = "_".join(re.findall(r"[A-Za-z0-9_-]+", words))
        names[position] = _unused(wire_name(f"_{plain}" if re.match(r"[\d-]", plain) else plain), taken)
        taken.add(names[position])
    return [entry._replace(name=names[position]) for position, entry in enumerate(entries)]


def server_of(description: Description, entry: Entry | None = None) -> str:
    """The first server of the operation, of its path, or of the API. It is relative if nothing gives the host."""
    levels = [*((entry.data, entry.path_item) if entry else ()), description.data]
    if description.is_swagger:
        host, path = (as_text(description.data.get(key)).strip("/") for key in ("host", "basePath"))
        schemes = next(filter(None, (as_list(level.get("schemes")) for level in levels)), [])
        is_plain = "https" not in schemes and ("http" in schemes or description.url.startswith("http:"))
        if host:
            return f"{'' if '://' in host else 'http://' if is_plain else 'https://'}{host}/{path}"
        return urljoin(description.url, f"/{path}")
    url = description.url
    for level in reversed(levels):  # Each may be relative to the one above.
        for server in map(as_object, as_list(level.get("servers"))[:1]):
            address = as_text(server.get("url"))
            for name, variable in as_object(server.get("variables")).items():
                address = address.replace(f"{{{name}}}", as_text(as_object(variable).get("default")))
            url = urljoin(url or "https:" * address.startswith("//"), address or "/")
    return urljoin(url, "/") if url == description.url else url


def key_places(description: Description) -> dict[str, str]:
    """Where each API key goes, by its name: "header", "query" or "cookie"."""
    data = description.data
    declared = as_object(data.get("securityDefinitions") or as_object(data.get("components")).get("securitySchemes"))
    schemes = sorted(map(description.resolved, declared.values()), key=lambda scheme: scheme.get("in") == "header")
    return {as_text(each.get("name")): as_text(each.get("in")) for each in schemes if each.get("type") == "apiKey"}


def operation_of(
    description: Description, entry: Entry, supplied: Collection[tuple[str, str]], may_supply_headers: bool
) -> tuple[Operation, JSONObject]:
    """The operation and the schema of its arguments. ``supplied`` has the place and lower-case name of credentials."""
    declared = list(_parameters(description, entry))
    request_body = _request_body(description, entry, declared)
    arguments = Arguments(description)
    properties: JSONObject = {}
    required = []
    parameters = {}
    reserved = ["body"] if request_body else []
    for data in declared:
        name, place = data["name"], data["in"]
        is_framing = place == "header" and _NOT_ARGUMENTS.fullmatch(name.lower())
        if place not in _DEFAULT_STYLES or is_framing or (place, name.lower()) in supplied:
            continue
        argument = name
        if name in properties or name in reserved:
            argument = _unused(f"{name}_{place}", {*properties, *(other["name"] for other in declared)})
        media_type, media = next(iter(as_object(data.get("content")).items()), ("", data))
        prose = as_text(data.get("description"), 300)
        is_secret = not without_secrets({name: ""})
        if place == "header" and data.get("required") and (may_supply_headers or is_secret):
            prose = f"Required, unless it is a credential. {prose}".strip()
        elif place == "path" or data.get("required") is True:
            required.append(argument)
        properties[argument] = arguments.add(as_object(media).get("schema", data), prose)
        parameters[argument] = _styled(name, place, data, is_json(media_type), description.is_swagger)
    body = None
    if request_body:
        media_type, schema, encodings = _media(description, request_body)
        prose = as_text(request_body.get("description"), 300)
        if not is_json(media_type) and media_type not in (FORM, MULTIPART):
            prose = f"The content, as {media_type}. {prose}".strip()
        takes_files = not is_json(media_type) and media_type != FORM
        properties["body"] = arguments.add(schema, prose, takes_files=takes_files)
        required += ["body"] if request_body.get("required") is True else []
        fields = {
            str(name): _styled(
                str(name), "query", each, is_json(as_text(each.get("contentType"))), description.is_swagger
            )
            for name, each in encodings.items()
            if description.is_swagger or each.keys() & {"style", "explode"} or is_json(as_text(each.get("contentType")))
        }
        part_types = {str(name): as_text(each.get("contentType")) for name, each in encodings.items()}
    arguments.write()
    if request_body:
        body = Body(media_type, fields, {name: part_types.get(name, "") for name in file_fields(properties["body"])})
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return Operation(entry.method, entry.path, parameters, body), schema


def _unused(name: str, taken: Collection[str]) -> str:
    return next(each for number in count(1) if (each := name if number == 1 else f"{name[:58]}_{number}") not in taken)


def _parameters(description: Description, entry: Entry) -> Iterator[JSONObject]:
    """The path's variables first, declared or not. An operation's parameter replaces its path's."""
    variables = VARIABLE.findall(entry.path.partition("#")[0])
    found: dict[tuple[str, str], JSONObject] = {("path", name): {"name": name, "type": "string"} for name in variables}
    for each in (*as_list(entry.path_item.get("parameters")), *as_list(entry.data.get("parameters"))):
        data = description.resolved(each)
        place, name = as_text(data.get("in")), as_text(data.get("name"))
        if (name or place == "body") and (place != "path" or name in variables):
            found[place, name.lower() if place == "header" else name] = data
    return (data | {"in": place, "name": as_text(data.get("name"))} for (place, _), data in found.items())


def _styled(name: str, place: str, data: JSONObject, as_json: bool, is_swagger: bool) -> Parameter:
    if is_swagger:
        collection = as_text(data.get("collectionFormat"))
        return Parameter(name, place, _COLLECTION_STYLES.get(collection, _DEFAULT_STYLES[place]), collection == "multi")
    style = as_text(data.get("style")) or _DEFAULT_STYLES[place]
    return Parameter(
        name, place, style, bool(data.get("explode", style == "form")), as_json, bool(data.get("allowReserved"))
    )


def _request_body(description: Description, entry: Entry, parameters: list[JSONObject]) -> JSONObject:
    """As OpenAPI 3 writes it. It is empty if the operation takes none."""
    consumes = list(map(as_text, as_list(entry.data.get("consumes", description.data.get("consumes")))))
    if whole := next((data for data in reversed(parameters) if data["in"] == "body"), None):
        return whole | {"content": dict.fromkeys(consumes or ["application/json"], whole)}
    if fields := {data["name"]: data for data in parameters if data["in"] == "formData"}:
        required = [name for name, data in fields.items() if data.get("required") is True]
        has_file = any(is_file(data) or is_file(as_object(data.get("items"))) for data in fields.values())
        media_type = MULTIPART if has_file or (MULTIPART in consumes and FORM not in consumes) else FORM
        form = {"type": "object", "properties": fields, "required": required}
        return {"required": bool(required), "content": {media_type: {"schema": form, "encoding": fields}}}
    if not entry.data.get("requestBody"):
        return {}
    body = description.resolved(entry.data["requestBody"])
    body = {**body, "content": as_object(body.get("content")) or {"application/json": {}}}
    # Stripe declares an empty form on each GET.
    schema = flattened(description, _media(description, body)[1])
    is_empty = not schema.get("properties") and schema.get("additionalProperties") is False
    is_empty = is_empty and not schema.keys() & {"anyOf", "oneOf", "patternProperties", "items"}
    return {} if is_empty and not body.get("required") else body


def _media(description: Description, body: JSONObject) -> tuple[str, Any, dict[str, JSONObject]]:
    """The media type that is easiest for a model to write, with its schema and the encodings of its fields."""
    offered = {str(name): as_object(media) for name, media in body["content"].items()}

    def rank(name: str) -> list[bool]:
        return [name != "application/json", not is_json(name), FORM not in name, MULTIPART not in name, "*" in name]

    name = min(offered, key=rank)
    schema, encodings = offered[name].get("schema", {}), as_object(offered[name].get("encoding"))
    is_binary = is_file(flattened(description, schema))
    if form := next((each for each in (FORM, MULTIPART) if each in name), None):
        return form, {"type": "object", "allOf": [schema]}, {key: as_object(each) for key, each in encodings.items()}
    if (is_json(name) or name in ("*/*", "application/*")) and not is_binary:
        return "application/json" if "*" in name else name, schema, {}
    if not is_binary and (name.startswith("text/") or "xml" in name):
        return name, {"type": "string"}, {}
    return "application/octet-stream" if is_json(name) else name, {"format": "binary"}, {}
