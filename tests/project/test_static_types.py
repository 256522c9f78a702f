from mypy import api

PROGRAM = """
from dataclasses import dataclass
from typing import Any, assert_type

from agent_core import Agent


@dataclass
class Invoice:
    total: int


assert_type(Agent("openai:m").run("Hi").output, str)
assert_type(Agent("openai:m", output=Invoice).copy(name="other").run("Hi").output, Invoice)
assert_type(Agent("openai:m", output=list[Invoice]).run("Hi").output, list[Invoice])
assert_type(Agent("openai:m", output=Invoice | None).run("Hi").output, Invoice | None)
assert_type(Agent("openai:m", output={"type": "object"}).run("Hi").output, Any)
"""


def test_the_output_has_its_static_type(tmp_path):
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\n[mypy-torch.*,transformers.*,httpx.*,opentelemetry.*]\nfollow_imports = skip\n"
    )
    report, _, status = api.run(
        ["--config-file", str(tmp_path / "mypy.ini"), "--cache-dir", str(tmp_path), "-c", PROGRAM]
    )
    assert status == 0, report
