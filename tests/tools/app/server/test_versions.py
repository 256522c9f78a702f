import base64

from agent_core import Model, ProviderError
from tests.support.waiting import until
from tests.tools.app.server.support import PNG, PacedModel, running_app


def said(view):
    return [message["text"] for message in view["messages"]]


def test_an_edit_keeps_the_attachments_and_the_chosen_model(start):
    client = start(PacedModel("One"), models=[Model(PacedModel("Two", "Three", model="two"))])
    path = client.new()
    client.say(path, "a", attachments=[{"name": "dot.png", "data": base64.b64encode(PNG).decode()}])
    client.patch(path, json={"model": "paced:two"})
    assert client.post(f"{path}/edit", json={"message": "user-1", "text": "b"}).status_code == 202
    view = client.settled(path)
    assert (said(view), view["messages"][0]["attachments"][0]["name"]) == (["b", "Two"], "dot.png")
    client.post(f"{path}/regenerate").raise_for_status()
    places = [(place["message"], place["current"], place["count"]) for place in client.settled(path)["versions"]]
    assert places == [("user-1", 1, 2), ("assistant-1", 1, 2)]
    assert said(client.post(f"{path}/version", json={"index": 0, "version": 0}).json()) == ["a", "One"]
    view = client.post(f"{path}/withdraw", json={"message": "user-1"}).json()
    assert (said(view), view["versions"][0]["message"], view["usage"]["input_tokens"]) == ([], None, 300)


def test_an_answer_stays_if_no_other_comes(start):
    client = start(PacedModel("One", ProviderError("No luck.")))
    path = client.new()
    client.say(path, "a")
    for route, body, status in [
        ("edit", {"message": "user-2", "text": "b"}, 404),
        ("edit", {"message": "assistant-1", "text": "b"}, 400),
        ("edit", {"message": "user-1", "text": " "}, 400),
        ("version", {"index": 0, "version": 3}, 400),
        ("regenerate", {}, 202),
    ]:
        assert client.post(f"{path}/{route}", json=body).status_code == status
    view = until(lambda: (view := client.get(path).json())["error"] and view)
    assert (said(view), view["versions"]) == (["a", "One"], [])


def test_a_turn_that_failed_on_another_model_can_be_tried_on_the_agents_own(start):
    client = start(PacedModel("One"), models=[Model(PacedModel(ProviderError("No luck."), model="two"))])
    path = client.new(model="paced:two")
    client.post(f"{path}/messages", json={"text": "a"}).raise_for_status()
    until(lambda: client.get(path).json()["error"])
    client.patch(path, json={"model": "paced:one"})
    client.post(f"{path}/resume").raise_for_status()
    assert said(client.settled(path)) == ["a", "One"]


def test_a_key_counts_once_across_routes_and_a_restart_unless_nothing_was_stored(tmp_path):
    requests = [
        ("messages", {"text": "a", "key": "1"}),
        ("edit", {"message": "user-1", "text": "b", "key": "2"}),
        ("regenerate", {"key": "3"}),
        ("queue", {"text": "c", "key": "4"}),
    ]
    with running_app(tmp_path, PacedModel("One", "Two", ProviderError("No."), "Three", "Four")) as client:
        path = client.new()
        for route, body in (*requests[:3], *requests[2:]):
            assert client.post(f"{path}/{route}", json=body).json() == {}
            client.settled(path)
        assert client.post(f"{path}/messages", json={"text": "a", "key": "k" * 201}).status_code == 400
    with running_app(tmp_path, PacedModel()) as client:
        for route, body in (*requests, ("queue", requests[0][1]), ("messages", requests[3][1])):
            assert client.post(f"{path}/{route}", json=body).json() == {"repeated": True}
        assert said(client.settled(path)) == ["b", "Three", "c", "Four"]


def test_a_search_result_does_not_set_aside_a_version_that_has_work_waiting(start):
    client = start(PacedModel("Apples", "Pears"))
    chat = client.store.open("a")
    chat.send("Fruit")
    chat.regenerate()
    chat.enqueue("Later")
    assert client.post("/api/conversations/a/find", json={"q": "apple"}).status_code == 409
    found = client.post("/api/conversations/a/find", json={"q": "pear"}).json()
    assert found == {"message": "assistant-1", "words": ["Pears"]}


def test_of_an_unexpected_exception_in_a_workers_turn_only_the_type_is_shown(start):
    client = start(PacedModel(RuntimeError("password: hunter2")))
    client.store.open("a").enqueue("Hello")
    client.store.run_due()
    error = client.get("/api/conversations/a").json()["error"]
    assert "RuntimeError" in error and "hunter2" not in error
