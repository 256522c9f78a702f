"""Type checkers catch wrong arguments in a direct call of a tool, and still let tools be mixed."""

import re
import subprocess
import sys

import pytest

PROGRAM = """
from agent_tools import Tool, Toolbox, tool


@tool
def stock(item: str) -> int:
    return 1


@tool(idempotent=True)
async def wait(*, seconds: float) -> None: ...


class Shop:
    @tool
    def sell(self, count: int) -> None: ...


def names(tools: list[Tool]) -> list[str]:
    return [each.name for each in tools]


stock("rope")
stock(5)  # wrong
stock.nmae  # wrong
wait(seconds=1)
wait(minutes=1)  # wrong
Shop().sell(1)
Shop().sell("one")  # wrong

any_tool: Tool = stock
any_tool(1, 2)
growing = [stock]
growing.append(wait)
mixed = [stock, wait, Shop().sell]
names(growing + mixed)
Toolbox(mixed)
chosen = stock
chosen = wait
tool(names if mixed else print)
"""
COMMANDS = {
    "mypy": ["--strict", "--config-file", "mypy.ini"],
    "pyright": ["--pythonpath", sys.executable],
}


@pytest.mark.parametrize("checker", COMMANDS)
def test_only_the_wrong_calls_are_reported(checker, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = silent\n[mypy-torch.*,transformers.*]\nfollow_imports = skip\n"
    )
    command = [sys.executable, "-m", checker, *COMMANDS[checker], "program.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}
    assert {int(number) for number in re.findall(r"program\.py:(\d+):.* error:", report)} == wrong, report
