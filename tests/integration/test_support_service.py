"""The example service under uvicorn, with a scripted model behind real HTTP."""

import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest

from tests.support.replies import Reply, call


@contextmanager
def running(server, folder):
    """Gives a function that makes a request as a user. The process is killed at the end, with no time to tidy up."""
    env = os.environ | {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "test-key"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "examples.support_service:app", "--fd", str(listener.fileno())]
        command += ["--app-dir", str(Path(__file__).parents[2])]
        process = subprocess.Popen(command, cwd=folder, env=env, pass_fds=[listener.fileno()])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"

    def request(user, path, **body):
        headers = {"authorization": f"Bearer {user}-token"}
        return client.request("POST" if body else "GET", path, headers=headers, json=body or None)

    try:
        with httpx.Client(base_url=url, timeout=90, trust_env=False) as client:
            yield request
    finally:
        process.kill()
        process.wait()


def test_a_refund_inside_a_subagent_is_approved_after_a_restart(server, tmp_path):
    server.script(call("transfer_to_billing"), call("clerk", task="Refund order 7"))
    server.script(call("find_order", number=7), call("refund", number=7))
    with running(server, tmp_path) as request:
        paused = request("ann", "/chats/1", text="Order 7 arrived broken.").json()
    (waiting,) = paused["waiting"]
    assert (paused["status"], paused["agent"], waiting["name"]) == ("paused", "billing", "refund")
    assert not (tmp_path / "refunds.db").exists()

    server.script("Refunded.", "I guarantee it by Monday.", "It went back to 4111 1111 1111 1111.")
    server.script(call("transfer_to_triage"), call("transfer_to_shipping"), "It was delivered.")
    decisions, yes = "/customers/ann/chats/1/decisions", {"call_id": waiting["call_id"], "approved": True}
    with running(server, tmp_path) as request:
        assert [request(user, decisions, **yes).status_code for user in ("nobody", "ann", "tom")] == [401, 403, 404]
        done = request("sam", decisions, **yes).json()
        assert done == {"status": "done", "agent": "billing", "text": "It went back to [card].", "waiting": []}
        assert request("sam", decisions, **yes).status_code == 409
        assert request("ann", "/chats/1", text="My card is 4111 1111 1111 1111").status_code == 422
        assert request("ann", "/chats/1", text="Where is my order?").json()["agent"] == "shipping"
        assert request("sam", "/spending").json()["spent"] == pytest.approx(10 * (10 * 3 + 5 * 15) / 1e6)

    with closing(sqlite3.connect(tmp_path / "refunds.db")) as database:
        assert database.execute("SELECT * FROM refunds").fetchall() == [("oak", 7, "120.00")]
    assert all("The customer is ann" in str(body["system"]) for body in server.bodies)
    assert "$120.00 has been paid back" in str(server.bodies[4]["messages"][-1])
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("support.db*"))
    assert [text in stored for text in (b"[card]", b"4111 1111", b"by Monday")] == [True, False, False]


def test_a_shops_limit_stops_its_subagent_and_its_next_chat_but_no_other_shop(server, tmp_path):
    costly = Reply(calls=call("find_order", number=7).calls, usage=(40_000, 0))
    server.script(call("transfer_to_billing"), call("clerk", task="Refund order 7"), costly, "Hello, Ann.")
    with running(server, tmp_path) as request:
        assert request("bea", "/chats/1", text="Quiero un reembolso.").status_code == 402
        assert request("bea", "/chats/2", text="Hola").status_code == 402
        assert request("tom", "/spending").json() == {"spent": pytest.approx(0.12021), "limit": 0.1}
        assert request("ann", "/chats/1", text="Hello").json()["text"] == "Hello, Ann."
    assert ["Spanish" in str(body["system"]) for body in server.bodies] == [True, True, True, False]
