"""Debian 12 has Python 3.11.2, whose regular expressions read possessive repeats wrongly."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SYSTEM_PYTHON = "/usr/bin/python3"
READERS = ["tests/core/prompt/test_partial.py", "tests/tools/calling/text/test_formats.py"]


def test_text_is_read_alike_by_the_systems_python():
    tag = subprocess.check_output([SYSTEM_PYTHON, "-c", "import sys; print(sys.implementation.cache_tag)"], text=True)
    if tag.strip() != sys.implementation.cache_tag:
        pytest.skip("The system's Python cannot load this environment's libraries.")
    libraries = os.pathsep.join(path for path in sys.path if "-packages" in path or path.endswith("src"))
    tests = subprocess.run(
        [SYSTEM_PYTHON, "-m", "pytest", "-q", "-p", "no:cacheprovider", *READERS],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONPATH": libraries},
        capture_output=True,
        text=True,
    )
    assert tests.returncode == 0, tests.stdout[-3000:] + tests.stderr
