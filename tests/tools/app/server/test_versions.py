import base64

from agent_core import Model, ProviderError
from tests.support.waiting import until
from tests.tools.app.server.support import PNG, PacedModel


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
