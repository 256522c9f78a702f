import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.replies import Reply
from tests.support.server import Raw

EXAMPLE = Path(__file__).parents[2] / "examples" / "baml"


def completion(text):
    body = Reply(text).body("openai-chat")
    body["usage"]["total_tokens"] = 15  # BAML insists on it.
    return Raw(body)


def test_a_typed_baml_reply_becomes_a_tool_call(server, tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "baml", ignore=shutil.ignore_patterns("baml_client"))
    # BAML uploads traces only when it has a BOUNDARY_ key.
    env = {name: value for name, value in os.environ.items() if not name.startswith("BOUNDARY_")}
    env |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "test-key", "BAML_LOG": "off"}

    def run(*command):
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(shutil.which("baml-cli", path=Path(sys.executable).parent), "generate")
    # Not JSON, and with the number as text: only BAML's parser makes a call of it.
    server.script(
        completion("Let me check.\n```\n{action: 'look_up_order', number: '1042',}\n```"),
        completion('{"action": "answer", "text": "Your shelf is on its way."}'),
    )
    assert run(sys.executable, "support.py", "Where is order 1042?") == "Your shelf is on its way.\n"
    first, second = (body["messages"] for body in server.bodies)
    assert "You answer a shop's customers" in first[0]["content"] and "Where is order 1042?" in str(first[1])
    assert "shipped on 9 March" in str(second[-1])
