"""From a call to a request, and from the response to a result."""

import base64
import gzip
import json
import logging
from email import message_from_bytes
from typing import Annotated
from urllib.parse import quote, unquote, urljoin

import pytest
from fastapi import Cookie, FastAPI, Form, Header, Query, UploadFile
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from agent_core import ConfigurationError
from agent_tools import cached, calls, openapi
from tests.support.server import Raw
from tests.tools.sources.mcp.support import hosted
from tests.tools.sources.openapi.support import KEY, Api, operation, parameter
from tests.tools.sources.support import ask, pdf_of, run

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
VALUES = ("blue", ["blue", "black"], {"R": 100, "G": 200})
PNG = b"\x89PNG\r\n\x1a\n\0\xff"


def parts_of(request):
    message = message_from_bytes(f"content-type: {request.headers['content-type']}\n\n".encode() + request.raw)
    return [
        (
            p.get_param("name", header="content-disposition"),
            p.get_filename(),
            p["content-type"],
            p.get_payload(decode=True),
        )
        for p in message.get_payload()
    ]


@pytest.mark.parametrize(
    ("place", "style", "explode", "expected"),
    [
        ("path", None, None, "blue blue,black R,100,G,200"),
        ("path", "simple", True, "blue blue,black R=100,G=200"),
        ("path", "label", False, ".blue .blue,black .R,100,G,200"),
        ("path", "label", True, ".blue .blue.black .R=100.G=200"),
        ("path", "matrix", False, ";c=blue ;c=blue,black ;c=R,100,G,200"),
        ("path", "matrix", True, ";c=blue ;c=blue;c=black ;R=100;G=200"),
        ("query", None, None, "?c=blue ?c=blue&c=black ?R=100&G=200"),
        ("query", "form", False, "?c=blue ?c=blue,black ?c=R,100,G,200"),
        ("query", "spaceDelimited", None, "?c=blue ?c=blue%20black ?c=R%20100%20G%20200"),
        ("query", "pipeDelimited", None, "?c=blue ?c=blue%7Cblack ?c=R%7C100%7CG%7C200"),
        ("query", "deepObject", True, "?c=blue ?c%5B0%5D=blue&c%5B1%5D=black ?c%5BR%5D=100&c%5BG%5D=200"),
        ("header", None, None, "blue blue,black R,100,G,200"),
        ("header", "simple", True, "blue blue,black R=100,G=200"),
        ("cookie", None, None, "c=blue c=blue;c=black R=100;G=200"),
        ("cookie", "form", False, "c=blue c=blue,black c=R,100,G,200"),
    ],
)
def test_each_style_is_written_as_specified(api, place, style, explode, expected):
    declared = {key: value for key, value in {"style": style, "explode": explode}.items() if value is not None}
    spec = operation(parameter("c", place, **declared), path="/{c}" if place == "path" else "/")
    sent = [api.sent(spec, {"c": value}) for value in VALUES]
    written = [each.path[1:] or each.headers.get("c") or each.headers["cookie"].replace("; ", ";") for each in sent]
    assert written == expected.split()


def test_a_content_parameter_is_json_and_reserved_characters_cannot_add_a_parameter(api):
    spec = operation(
        parameter("f", content={"application/json": {}}), parameter("r", allowReserved=True), path="/x?v=1#a"
    )
    assert api.sent(spec, {"f": {"a": [1]}, "r": "/a?b&c#d"}).path == "/x?v=1&f=%7B%22a%22%3A%5B1%5D%7D&r=/a?b%26c%23d"


def test_parameters_that_share_a_name_get_an_argument_each(api):
    places = [parameter("id"), parameter("id", "header"), parameter("body"), parameter("$top")]
    spec = operation(*places, method="post", path="/{id}", body={"application/json": {}})
    spec["paths"]["/{id}"]["parameters"] = [parameter("$top", schema={"type": "string"}), parameter("page")]
    request = api.sent(
        spec, {"id": "a", "id_query": 2, "id_header": 3, "body_query": 4, "$top": 5, "page": 6, "body": 7}
    )
    assert (request.path, request.headers["id"], request.body) == ("/a?%24top=5&page=6&id=2&body=4", "3", 7)
    assert "'pgae' was unexpected" in api.call(spec, {"id": "a", "pgae": 1}).result


def test_a_path_value_stays_one_segment_or_is_refused(api):
    spec = operation(path="/pets/{id}")
    spec["paths"]["/pets/{id}/secrets"] = {"get": {}}
    assert api.sent(spec, {"id": "../a?b#c%2e"}).path == "/pets/..%2Fa%3Fb%23c%252e"
    for value in ("..", ".", "", "1/secrets"):
        assert "go to" in api.call(spec, {"id": value}, include=["op"]).result
    assert len(api.requests) == 1


def test_a_value_cannot_add_a_header_or_a_cookie(api):
    spec = operation(parameter("X-Note", "header"), parameter("a", "cookie"))
    assert "one line" in api.call(spec, {"X-Note": "a\r\nX-Admin: 1"}).result
    assert api.sent(spec, {"a": "1; admin=1\r\n"}).headers["cookie"] == "a=1%3B%20admin=1%0D%0A"


def test_a_form_follows_its_encodings(api):
    encoding = {"items": {"style": "deepObject"}, "ids": {"explode": False}, "all": {"contentType": "application/json"}}
    body = {"items": [{"meta": {"k": True}}], "ids": [1, 2], "all": [1], "tags": ["a", "b"], "o": {"x": 1}, "no": None}
    request = api.sent(operation(method="post", body={FORM: {"encoding": encoding}}), {"body": body})
    assert request.headers["content-type"] == FORM
    assert unquote(request.raw) == 'items[0][meta][k]=true&ids=1,2&all=[1]&tags=a&tags=b&o={"x":1}'


def test_files_are_uploaded_from_text_or_base64_and_never_from_a_path(api):
    image = {"filename": "a.png", "base64": base64.b64encode(PNG).decode()}
    schema = {"properties": {"files": {"type": "array", "items": {"type": "string", "format": "binary"}}}}
    spec = operation(method="post", body={MULTIPART: {"schema": schema}})
    assert parts_of(api.sent(spec, {"body": {"files": [image, __file__], "n": 1, "meta": {"a": 1}}})) == [
        ("files", "a.png", "image/png", PNG),
        ("files", "files", "application/octet-stream", __file__.encode()),
        ("n", None, None, b"1"),
        ("meta", None, "application/json", b'{"a":1}'),
    ]
    for wrong, cause in [
        ({"base64": "!"}, "not valid"),
        ({}, "either"),
        (image | {"content_type": "a\nb"}, "one line"),
    ]:
        assert cause in api.call(spec, {"body": {"files": [wrong]}}).result
    request = api.sent(operation(method="put", body={"image/*": {}}), {"body": image})
    assert (request.headers["content-type"], request.raw) == ("image/png", PNG)
    request = api.sent(operation(method="put", body={"application/xml": {}}), {"body": "<é/>"})
    assert (request.headers["content-type"], request.raw) == ("application/xml", "<é/>".encode())


def test_swagger_has_collection_formats_bodies_forms_and_files(api):
    def swagger(*parameters):
        data = {"operationId": "op", "parameters": list(parameters)}
        return {"swagger": "2.0", "paths": {"/x": {"post": data}}, "definitions": {"Pet": {"required": ["name"]}}}

    formats = ["csv", "ssv", "tsv", "pipes", "multi"]
    lists = [{"name": name, "in": "query", "type": "array", "collectionFormat": name} for name in formats]
    path = api.sent(swagger(*lists), {name: [1, 2] for name in formats}).path
    assert path == "/x?csv=1,2&ssv=1%202&tsv=1%092&pipes=1%7C2&multi=1&multi=2"
    pet = swagger({"name": "pet", "in": "body", "schema": {"$ref": "#/definitions/Pet"}})
    assert api.sent(pet, {"body": {"name": "Rex"}}).body == {"name": "Rex"}
    assert "'name' is a required" in api.call(pet, {"body": {}}).result
    tags, file = {"name": "tags", "in": "formData", "type": "array"}, {"name": "f", "in": "formData", "type": "file"}
    assert api.sent(swagger(tags), {"body": {"tags": ["a", "b c"]}}).raw == b"tags=a,b%20c"
    parts = parts_of(api.sent(swagger(tags, file), {"body": {"tags": ["a", "b c"], "f": "hi"}}))
    assert parts == [("tags", None, None, b"a,b c"), ("f", "f", "application/octet-stream", b"hi")]


def test_credentials_come_from_deps_go_where_they_are_declared_and_win_over_the_models(api, caplog):
    caplog.set_level(logging.INFO)
    schemes = {
        "q": {"type": "apiKey", "in": "query", "name": "key"},
        "c": {"type": "apiKey", "in": "cookie", "name": "sid"},
    }
    declared = [parameter(name, "header", required=True) for name in ("x-user", "Authorization", "Host")]
    spec = operation(*declared, parameter("key"), parameter("more"), parameter("jar", "cookie"))
    spec["components"] = {"securitySchemes": schemes}
    group = openapi(spec, api.url, lambda deps: {"X-User": deps, "key": KEY, "sid": "s1"})
    assert list(group.tools[0].parameters["properties"]) == ["x-user", "more", "jar"]
    api.script(Raw({}, headers={"set-cookie": "kept=1"}))
    for user in ("ann", "bob"):
        run([group], ask("op", **{"x-user": "root", "more": {"key": "x", "a": 1}, "jar": {"sid": "x"}}), deps=user)
    seen = [(each.path, each.headers["x-user"], each.headers["cookie"]) for each in api.requests]
    assert seen == [(f"/x?a=1&key={quote(KEY, '')}", user, "sid=s1") for user in ("ann", "bob")]
    assert "k3y" not in caplog.text
    assert "x-user" not in openapi(spec, api.url, {"X-User": "ann"}).tools[0].parameters["properties"]
    with pytest.raises(ConfigurationError, match=r"^The header X-Key must be one line of ASCII text.$"):
        openapi(spec, api.url, {"X-Key": f"{KEY}\nx"})


@pytest.mark.parametrize(
    "reply",
    [
        Raw({"you": [f"Bearer {KEY}"], KEY: 1}),
        Raw(json.dumps({"key": KEY}).replace("/", "\\/").replace("+", "\\u002b")),
        Raw(f"{'.' * 1992}{KEY}", 401, {"content-type": "text/plain"}),
        Raw("", 201, {"location": f"/a?key={quote(KEY, '')}"}),
    ],
)
def test_a_credential_that_is_echoed_is_hidden(api, reply):
    call = api.script(reply).call(operation(), headers={"Authorization": f"Bearer {KEY}"})
    assert "[hidden]" in str(call.result)
    assert "k3y" not in str(call)


def test_a_redirect_is_followed_only_within_the_origin(api):
    spec = operation(method="post", body={"application/json": {}})
    api.script(Raw("", 307, {"location": "/x/"}), Raw("", 303, {"location": "/made"}))
    api.sent(spec, {"body": 1}, headers={"X-Key": KEY})
    seen = [(each.path, each.raw, each.headers["x-key"]) for each in api.requests]
    assert seen == [("/x", b"1", KEY), ("/x/", b"1", KEY), ("/made", b"", KEY)]
    with Api() as other:
        call = api.script(Raw("", 302, {"location": other.url})).call(operation(), headers={"X-Key": KEY})
    assert (call.status, other.requests) == ("error", [])
    assert other.url in call.result


@pytest.mark.parametrize(
    ("reply", "status", "told"),
    [
        (Raw({"detail": "No such pet"}, 404), "error", '404 Not Found. {"detail": "No such pet"}'),
        (Raw("", 429, {"retry-after": "7"}), "error", "Retry-After: 7"),
        (Raw(b"", 202), "ok", "202 Accepted"),
        (Raw("{broken"), "ok", "{broken"),
        (Raw('{"a": NaN}'), "ok", "'a'"),
        (Raw("é".encode("cp850"), headers={"content-type": "text/csv; charset=cp850"}), "ok", "é"),
        (Raw(pdf_of("Invoice 7"), headers={"content-type": "application/pdf"}), "ok", "Invoice 7"),
        (Raw(bytes(range(256)), headers={"content-type": "audio/ogg"}), "ok", "256 bytes of the type audio/ogg"),
        (Raw(bytes(range(256))), "ok", "256 bytes"),
        (Raw(gzip.compress(b" " * 10**6), headers={"content-encoding": "gzip"}), "error", "limit of 9,000 bytes"),
        (Raw("[1,", drop=True), "error", "RemoteProtocolError"),
    ],
)
def test_a_response_becomes_what_a_model_can_read(api, reply, status, told):
    call = api.script(reply).call(operation(), max_bytes=9000)
    assert call.status == status
    assert told in str(call.result)


def test_an_image_is_attached(api):
    (image,) = api.script(Raw(PNG)).call(operation()).media
    assert image.media_type == "image/png"


class Order(BaseModel):
    note: str | None
    price: float
    parts: list["Order"] = []


@pytest.fixture(scope="module")
def shop():
    app = FastAPI()

    @app.put("/orders/{name}/{number}", operation_id="order")
    def order(
        name: str,
        number: int,
        body: Order,
        tags: Annotated[list[str], Query()],
        flag: bool,
        trace: Annotated[str, Header()],
        seat: Annotated[str, Cookie()],
    ):
        return dict(locals())

    @app.post("/form", operation_id="form")
    def form(text: Annotated[str, Form()], numbers: Annotated[list[int], Form()]):
        return dict(locals())

    @app.post("/upload", operation_id="upload")
    def upload(text: Annotated[str, Form()], files: list[UploadFile]):
        return {"text": text, "files": [{"base64": base64.b64encode(each.file.read())} for each in files]}

    with hosted(app) as url:
        yield openapi(urljoin(url, "/openapi.json"), needs_approval=False)


_TEXTS = st.text(st.sampled_from("/?#&=+%;,. \"'\\\r\n{}") | st.characters(codec="utf-8"), min_size=1, max_size=12)
_ORDERS = st.deferred(
    lambda: st.fixed_dictionaries(
        {"note": st.none() | _TEXTS, "price": st.floats(-1e9, 1e9), "parts": st.lists(_ORDERS, max_size=1)}
    )
)
_ORDER_CALLS = {
    # Starlette decodes a path before it routes, so no client can send it a slash in a segment.
    "name": _TEXTS.filter(lambda text: "/" not in text and text not in (".", "..")),
    "number": st.integers(),
    "body": _ORDERS,
    "tags": st.lists(_TEXTS, min_size=1, max_size=3),
    "flag": st.booleans(),
    "trace": st.from_regex(r"[!-~]([ -~]{0,8}[!-~])?", fullmatch=True),
    "seat": st.from_regex(r"[A-Za-z0-9+/=:@._-]{1,9}", fullmatch=True),
}
_FILES = st.lists(st.binary().map(lambda data: {"base64": base64.b64encode(data).decode()}), min_size=1, max_size=2)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    order=st.fixed_dictionaries(_ORDER_CALLS),
    form=st.fixed_dictionaries({"text": _TEXTS, "numbers": st.lists(st.integers(), min_size=1, max_size=3)}),
    upload=st.fixed_dictionaries({"text": _TEXTS, "files": _FILES}),
)
def test_a_fastapi_app_receives_the_values_that_the_model_gave(shop, order, form, upload):
    result = run([shop], ask("order", **order), ask("form", body=form), ask("upload", body=upload))
    assert [call.result for call in calls(result.context)] == [order, form, upload]


def test_a_key_in_the_query_follows_a_redirect(api):
    schemes = {"q": {"type": "apiKey", "in": "query", "name": "key"}}
    spec = operation(method="post", components={"securitySchemes": schemes})
    api.script(Raw("", 303, {"location": "/made?full&n=%E9"}))
    assert api.sent(spec, headers={"key": "k3y-1234"}).path == "/made?full&n=%E9&key=k3y-1234"


@pytest.mark.parametrize(
    ("method", "replies", "is_in_doubt"),
    [
        ("post", [Raw("", 303, {"location": "/made"}), Raw("", 403)], True),
        ("post", [Raw("", 302, {"location": "/made"})], True),
        ("post", [Raw("", 504)], True),
        ("post", [Raw("", 400)], False),
        ("get", [Raw("", 502)], False),
    ],
)
def test_a_failure_says_if_the_change_may_have_been_made(api, method, replies, is_in_doubt):
    call = api.script(*replies).call(operation(method=method))
    assert (call.status, "may or may not" in call.result) == ("error", is_in_doubt)


def test_the_model_is_told_of_the_next_page_beside_the_data(api):
    headers = {"link": f'</x?page=2&key={KEY}>; rel="next"', "x-total-count": "50", "x-total-time": "3"}
    group = openapi(operation(), api.script(Raw([1, 2], headers=headers)).url, {"X-Key": KEY})
    kept = cached(group.tools[0], 60)
    for _ in range(2):
        (result,) = run([kept], ask("op")).context.messages[2].parts
        assert result.value == [1, 2]
        assert result.shown.endswith('link: </x?page=2&key=[hidden]>; rel="next"\nx-total-count: 50]')


def test_hiding_leaves_other_data_as_it_is(api):
    data = {"account": 12345678, "order": 9123456780, "production_date": "In production", "pin": 4711, "code": 147110}
    call = api.script(Raw(data)).call(
        operation(), headers={"X-Account": "12345678", "X-Env": "production", "X-Key": "4711"}
    )
    assert call.result == data | {"pin": "[hidden]"}
