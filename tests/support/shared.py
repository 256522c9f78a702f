"""Other people's data, which stands beside the checkout and never in it."""

import json
import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"


def read_records(name):
    path = SHARED / name
    if not path.exists() and not os.environ.get("CI"):
        pytest.skip(f"../shared/{name} is not beside the checkout")
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
