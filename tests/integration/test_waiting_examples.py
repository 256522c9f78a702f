"""The invoice pipeline and the Slack bot under uvicorn. The model, the office and Slack are servers on loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

import httpx
import pytest
from slack_sdk.signature import SignatureVerifier

from tests.support.replies import call
from tests.support.waiting import until


@pytest.fixture
def outside():
    """Takes any JSON, and keeps it in ``posts``."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.server.posts.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"ok": true}')

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as outside:
        outside.posts, outside.url = [], f"http://127.0.0.1:{outside.server_port}"
        threading.Thread(target=outside.serve_forever).start()
        yield outside
        outside.shutdown()


@contextmanager
def running(example, server, folder, **variables):
    """The process is killed at the end, with no time to tidy up."""
    env = os.environ | {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "test-key", "no_proxy": "*"} | variables
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", f"examples.{example}:app", "--fd", str(listener.fileno())]
        command += ["--app-dir", str(Path(__file__).parents[2])]
        process = subprocess.Popen(command, cwd=folder, env=env, pass_fds=[listener.fileno()])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        with httpx.Client(base_url=url, timeout=90, trust_env=False) as client:
            yield client
    finally:
        process.kill()
        process.wait()


def test_an_invoice_is_reviewed_paid_and_posted_across_a_restart(server, outside, tmp_path):
    server.script(json.dumps({"seller": "Oak <&> Co", "amounts": ["100.10", "0.20"], "total": "100.30"}))
    variables = {"PIPELINE_SECRET": "secret", "OFFICE_URL": outside.url, "PUBLIC_URL": ""}
    signed_in = {"headers": {"authorization": "Bearer secret"}}
    with running("invoice_pipeline", server, tmp_path, **variables) as client:
        assert client.put("/invoices/7", content="Shelf").status_code == 401
        for _ in range(2):
            client.put("/invoices/7", content="Shelf 100.10, delivery 0.20", **signed_in)
        until(lambda: client.get("/invoices/7", **signed_in).json()["status"] == "waiting")
        client.post("/invoices/7/payment", json={"reference": "R1"}, **signed_in)
    link = outside.posts[0]["link"]
    with running("invoice_pipeline", server, tmp_path, **variables) as client:
        assert "Pay 100.30 to Oak &lt;&amp;&gt; Co?" in client.get(link).text
        assert client.post(link.replace("/review/", "/review/x"), data={"answer": "yes"}).status_code == 403
        for answer in ("yes", "no"):
            client.post(link, data={"answer": answer})
        until(lambda: client.get("/invoices/7", **signed_in).json()["outcome"] == "posted")
    assert (outside.posts[1:], len(server.bodies)) == ([{"seller": "Oak <&> Co", "total": "100.30", "ref": "R1"}], 1)


def test_a_question_in_a_slack_thread_waits_for_the_refund_that_a_manager_approves(server, outside, tmp_path):
    server.script(call("refund", order=7), "Refunded, <!channel>.", "It is on its way.")
    variables = {"SLACK_BOT_TOKEN": "test-token", "SLACK_SIGNING_SECRET": "secret", "SLACK_MANAGERS": "UBOSS"}

    def post(path, body, secret="secret"):
        now = str(int(time.time()))
        signature = SignatureVerifier(secret).generate_signature(timestamp=now, body=body)
        headers = {"x-slack-request-timestamp": now, "x-slack-signature": signature}
        return client.post(path, content=body, headers=headers).status_code

    def mention(id, text, **options):
        event = {"type": "app_mention", "channel": "C1", "ts": f"1.{id}", "thread_ts": "1.0", "text": text}
        return post("/events", json.dumps({"team_id": "T1", "event_id": id, "event": event}), **options)

    def click(user):
        button = outside.posts[0]["blocks"][1]["elements"][0]
        payload = {"team": {"id": "T1"}, "user": {"id": user}, "actions": [button]}
        return post("/actions", urlencode({"payload": json.dumps(payload)}))

    with running("slack_bot", server, tmp_path, SLACK_API_URL=f"{outside.url}/", **variables) as client:
        assert (mention("0", "Refund everything", secret="wrong"), mention("1", "Refund order 7")) == (401, 200)
        until(lambda: outside.posts)
        assert [mention("2", "Any news?"), mention("2", "Any news?"), click("UANN")] == [200, 200, 403]
        until(lambda: click("UBOSS") == 200)
        until(lambda: len(outside.posts) == 3)
    assert [post["text"] for post in outside.posts[1:]] == ["Refunded, &lt;!channel&gt;.", "It is on its way."]
    assert {(post["channel"], post["thread_ts"]) for post in outside.posts} == {("C1", "1.0")}
    assert "Order 7 is refunded." in str(server.bodies[1]["messages"][-1])
