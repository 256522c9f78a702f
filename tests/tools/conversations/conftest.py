import pytest

from tests.tools.conversations.support import opened  # noqa: F401


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'chats.db'}"
