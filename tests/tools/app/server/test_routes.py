import base64
import json

import pytest

from agent_core import Context, Hook, Media, Model, ProviderError
from agent_tools import Tool, ToolGroup
from tests.support.waiting import until
from tests.tools.app.server.support import PNG, Gate, PacedModel, add, broken, call, order


def attached(content, name="file"):
    return {"name": name, "data": base64.b64encode(content).decode()}


def calls_of(view):
    return [call for message in view["messages"] for call in message.get("calls", ())]


def test_a_conversation_is_made_used_renamed_exported_and_deleted(start):
    client = start(PacedModel([call("add", a=1, b=2)], "Three"), [add])
    assert client.get("/api/conversations").json() == []
    path = client.new()
    view = client.say(path, "Sum?")
    assert [(m["role"], m["text"]) for m in view["messages"]] == [
        ("user", "Sum?"),
        ("assistant", ""),
        ("assistant", "Three"),
    ]
    assert (view["title"], view["status"], view["usage"]["input_tokens"]) == ("Sum?", "idle", 200)
    assert [(c["status"], c["result"]) for c in calls_of(view)] == [("done", "3")]

    client.patch(path, json={"title": 'Größe "1"\r\n/x'})
    exported = client.get(f"{path}/export")
    assert exported.headers["content-disposition"] == "attachment; filename*=UTF-8''Gr%C3%B6%C3%9Fe-1-x.json"
    assert Context.from_json(exported.text).messages[-1].text == "Three"
    assert "Three" in client.get(f"{path}/export?format=markdown").text

    assert client.delete(path).status_code == 204
    assert client.get(path).status_code == 404


def test_the_list_comes_in_pages(start):
    client = start(PacedModel())
    for title in "abc":
        client.new(title=title)
    first = client.get("/api/conversations?limit=2")
    second = client.get("/api/conversations" + first.links["next"]["url"])
    assert sorted(item["title"] for item in first.json() + second.json()) == ["a", "b", "c"]
    assert not second.links


def test_an_id_made_in_python_may_hold_any_character(start):
    client = start(PacedModel("Hi"))
    client.store.open("team/a b?é")
    assert client.say("/api/conversations/team%2Fa%20b%3F%C3%A9", "Hello")["messages"][-1]["text"] == "Hi"


def test_the_model_and_the_groups_change_in_mid_conversation(start):
    one, two = PacedModel("First"), PacedModel("Second", model="two")
    client = start(one, [ToolGroup("maths", [add]), ToolGroup("shop", [order], enabled=False)], models=[Model(two)])
    path = client.new()
    client.say(path, "a")
    client.patch(path, json={"model": "paced:two", "groups": {"maths": False, "shop": True}})
    view = client.say(path, "b")
    assert (one.offered(), two.offered()) == (["add"], ["order"])
    assert [m["model"] for m in view["messages"][1::2]] == ["paced:one", "paced:two"]


@pytest.mark.parametrize(
    ("decision", "status", "result"),
    [
        ({"action": "approve"}, "done", "ordered 50"),
        ({"action": "approve", "arguments": {"quantity": 5}}, "done", "ordered 5"),
        ({"action": "deny", "reason": "too many"}, "denied", "Reason: too many"),
    ],
)
def test_a_decision_resumes_the_turn_and_counts_once(start, decision, status, result):
    client = start(PacedModel([call("order", quantity=50)], "Done"), [order])
    path = client.new()
    view = client.say(path, "Order")
    assert view["status"] == calls_of(view)[0]["status"] == "waiting"
    decision = {"call_id": calls_of(view)[0]["id"], **decision}
    assert client.post(f"{path}/decisions", json=decision).status_code == 202
    (made,) = calls_of(client.settled(path))
    assert made["status"] == status
    assert made["result"].endswith(result)
    assert client.post(f"{path}/decisions", json=decision).status_code == 409


def test_a_result_is_supplied(start):
    client = start(PacedModel([call("ask")], "Done"), [Tool.from_schema("ask", "Asks.", {"type": "object"})])
    path = client.new()
    (waiting,) = calls_of(client.say(path, "Go"))
    client.post(f"{path}/decisions", json={"call_id": waiting["id"], "action": "supply", "value": "blue"})
    assert calls_of(client.settled(path))[0]["result"] == "blue"


def test_a_running_turn_refuses_a_second_and_can_be_stopped(start):
    model = PacedModel(["Half ", Gate()])
    client = start(model)
    path = client.new()
    client.post(f"{path}/messages", json={"text": "a"})
    until(lambda: model.requests)
    assert client.post(f"{path}/messages", json={"text": "b"}).status_code == 409
    assert client.post(f"{path}/stop").json() == {"stopped": True}
    view = client.settled(path)
    assert (view["status"], view["messages"][-1]["text"]) == ("unfinished", "Half ")


def test_an_error_is_kept_until_the_retry(start):
    client = start(PacedModel(ProviderError("The key is wrong."), "Fine"))
    path = client.new()
    client.say(path, "Hello")
    assert until(lambda: client.get(path).json()["error"]) == "The key is wrong."
    client.post(f"{path}/resume")
    view = client.settled(path)
    assert (view["error"], [m["text"] for m in view["messages"]]) == (None, ["Hello", "Fine"])


def test_a_foreign_error_stays_in_the_log(start, caplog):
    class Failing(Hook):
        def before_run(self, run):
            raise KeyError("secret-value")

    client = start(PacedModel(), hooks=[Failing()])
    path = client.new()
    client.say(path, "Hello")
    error = until(lambda: client.get(path).json()["error"])
    assert "KeyError" in error
    assert "secret-value" not in error
    assert "secret-value" in caplog.text


def test_stats_count_each_tool(start):
    client = start(PacedModel([call("add", a=1, b=2), call("add", a="x"), call("broken")], "Done"), [add, broken])
    client.say(client.new(), "Go")
    counts = [(t["name"], t["calls"], t["failed"], t["success_rate"]) for t in client.get("/api/stats").json()]
    assert counts == [("add", 2, 1, 0.5), ("broken", 1, 1, 0)]


def test_an_edit_has_a_diff(start):
    edit = call("edit_file", path="a", old="one\r\n-- two\r\n", new="one\r\n2\r\n")
    client = start(PacedModel([edit, call("write_file", path="b", content="x\ny\n")], "Done"), [add])
    diffs = [made["diff"]["lines"] for made in calls_of(client.say(client.new(), "Go"))]
    assert diffs == [[" one", "--- two", "+2"], ["+x", "+y"]]


def test_attachments_are_typed_by_content_and_only_pictures_open_in_place(start):
    model = PacedModel("Seen")
    client = start(model)
    path = client.new()
    files = [attached(PNG, "photo.JPG"), attached(b"\xef\xbb\xbf<svg>\r\n</svg>", "a.svg"), attached(b"%PDF-1.7")]
    message = client.say(path, "", attachments=files)["messages"][0]
    assert [item["media_type"] for item in message["attachments"]] == ["image/png", "text/plain", "application/pdf"]
    assert model.requests[0].messages[0].parts[0] == Media.from_bytes(PNG, "image/png", "photo.JPG")
    picture, text = (client.get(f"{path}/attachment?of={message['id']}&index={index}") for index in (0, 1))
    assert (picture.content, picture.headers["content-type"]) == (PNG, "image/png")
    assert text.headers["content-type"] == "application/octet-stream"
    assert client.get(f"{path}/attachment?of={message['id']}&index=3").status_code == 404


def test_bad_requests_name_the_cause_and_change_nothing(start):
    client = start(PacedModel(), [ToolGroup("git", [], unavailable="git is not installed")])
    path = client.new()
    before, send = client.get(path).json(), f"{path}/messages"
    for method, route, body, status, cause in [
        ("POST", send, b"{oops", 400, "not JSON"),
        ("POST", send, '{"text": "é"}'.encode("utf-16"), 400, "UTF-8"),
        ("POST", send, b"[" * 100_000, 400, "nested"),
        ("POST", send, [], 400, "object"),
        ("POST", send, {"text": 5}, 400, "text"),
        ("POST", send, {"txet": "a"}, 400, "txet"),
        ("POST", send, {"text": " \n"}, 400, "empty"),
        ("POST", send, {"text": "a" * 1_000_001}, 413, "1,000,000"),
        ("POST", send, {"attachments": [{"data": "%%%"}]}, 400, "base64"),
        ("POST", send, {"attachments": [attached(b"\0\1\2", "a.csv")]}, 415, "a.csv"),
        ("POST", send, {"attachments": [attached(b"a")] * 11}, 413, "limit is 10"),
        ("POST", send, {"attachments": [attached(b"a" * (10 * 2**20 + 1))]}, 413, "10 MB"),
        ("POST", send, iter([b" " * 2**20] * 33), 413, "32 MB"),
        ("POST", f"{path}/decisions", {"call_id": "x", "action": "maybe"}, 400, "action"),
        ("POST", f"{path}/decisions", {"call_id": "x", "action": "deny"}, 409, "'x'"),
        ("POST", f"{path}/resume", b"", 409, "nothing to resume"),
        ("PATCH", path, {"title": "new", "model": "openai:other"}, 400, "paced:one"),
        ("PATCH", path, {"groups": {"git": True}}, 400, "git is not installed"),
        ("PATCH", path, {"groups": {"git": "false"}}, 400, "boolean"),
        ("POST", "/api/conversations", {"id": before["id"], "title": "new"}, 400, "already"),
        ("POST", "/api/conversations", {"groups": {"nope": True}}, 400, "nope"),
        ("GET", "/api/conversations?limit=x", b"", 400, "limit"),
        ("GET", "/api/conversations?after=x", b"", 400, "after"),
        ("GET", f"{path}/export?format=pdf", b"", 400, "markdown"),
        ("GET", "/api/conversations/nope", b"", 404, "nope"),
        ("GET", "/static/..%2Fserver%2Fapp.py", b"", 404, "Not Found"),
    ]:
        response = client.request(method, route, content=json.dumps(body) if isinstance(body, dict | list) else body)
        assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text
    assert client.get(path).json() == before
    assert len(client.get("/api/conversations").json()) == 1


def test_half_a_surrogate_pair_breaks_nothing(start):
    client = start(PacedModel("cut \ud83d"))
    path = client.new()
    client.post(f"{path}/messages", content=rb'{"text": "odd \ud83d"}').raise_for_status()
    assert [m["text"][:4] for m in client.settled(path)["messages"]] == ["odd ", "cut "]
    assert client.get(f"{path}/export?format=markdown").status_code == 200


def test_a_paused_turn_goes_on_with_its_own_model_or_not_at_all(start):
    one, two = PacedModel("Next"), PacedModel(call("order", quantity=1), "Ordered", model="two")
    client = start(one, [order], models=[Model(two)])
    path = client.new(model="paced:two")
    approval = {"call_id": client.say(path, "Tea")["messages"][1]["calls"][0]["id"], "action": "approve"}
    client.patch(path, json={"model": "paced:one"})
    refused = start(one, [order]).post(f"{path}/decisions", json=approval)
    assert (refused.status_code, "paced:two" in refused.text) == (409, True)
    client.post(f"{path}/decisions", json=approval).raise_for_status()
    assert client.settled(path)["messages"][-1]["text"] == "Ordered"
    assert client.say(path, "More")["messages"][-1]["text"] == "Next"
