"""mypy and pyright report the mistakes in users' programs, and nothing else."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("typed_programs")
COMMANDS = {
    "mypy": ["--strict", "--config-file", "mypy.ini"],
    "pyright": ["--pythonpath", sys.executable],
}


def marked_lines(program):
    lines = enumerate(program.read_text(encoding="utf-8").split("\n"), 1)
    return {(program.name, str(number)) for number, line in lines if line.endswith("# wrong")}


@pytest.mark.parametrize("checker", COMMANDS)
def test_only_the_wrong_lines_are_reported(checker, tmp_path):
    programs = [Path(shutil.copy(program, tmp_path)) for program in PROGRAMS.glob("*.py")]
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = silent\n[mypy-torch.*,transformers.*,botocore.*,google.*]\nfollow_imports = skip\n"
    )
    command = [sys.executable, "-m", checker, *COMMANDS[checker], *programs]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    wrong = {line for program in programs for line in marked_lines(program)}
    assert len(wrong) > 10
    assert set(re.findall(r"(\w+\.py):(\d+):.* error:", report)) == wrong, report
