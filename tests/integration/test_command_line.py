import httpx

from tests.integration.store_servers import temporal_server
from tests.support.replies import call
from tests.support.waiting import until
from tests.tools.app.cli.command import Command


def test_a_worker_runs_the_turn_that_serve_was_sent(tmp_path, server):
    with temporal_server() as address, Command(tmp_path, server) as cli:
        (cli.folder / "notes.txt").write_text("The code is 4711.")
        options = [*cli.model, "--temporal", address, "--task-queue", "mine"]
        worker = cli.start("worker", *options, env={"OPENAI_API_KEY": "workers-key", "OPENAI_BASE_URL": server.url})
        serve = cli.start("serve", *options, "--port", "0", "--token", "a-token-for-this-test")
        assert worker.stderr.readline().startswith(b"Model:")
        assert worker.stderr.readline().startswith(b"Working on the task queue mine")
        url = serve.stdout.readline().decode().partition("/?")[0]
        server.script(call("read_file", path="notes.txt"), "It is 4711.")
        headers = {"authorization": "Bearer a-token-for-this-test"}
        with httpx.Client(base_url=f"{url}/api", headers=headers, timeout=60, trust_env=False) as api:
            path = f"/conversations/{api.post('/conversations', json={}).raise_for_status().json()['id']}"
            api.post(f"{path}/messages", json={"text": "What is the code?"}).raise_for_status()
            until(lambda: "It is 4711." in api.get(path).text)
        assert "4711" in server.bodies[1]["messages"][-1]["content"]
        assert {request.headers["authorization"] for request in server.requests} == {"Bearer workers-key"}
        for process in (worker, serve):
            process.terminate()
            assert b"Traceback" not in process.communicate()[1]
            assert process.returncode == 0
