"""Other people's data, which stands beside the checkout and never in it."""

import json
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"


def require_shared():
    if not SHARED.exists():
        pytest.skip("../shared is not beside the checkout. CONTRIBUTING.md says what it holds.")


def read_records(name):
    require_shared()
    with (SHARED / name).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
