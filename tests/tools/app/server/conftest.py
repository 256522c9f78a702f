from contextlib import ExitStack

import pytest

from tests.tools.app.server.support import running_app


@pytest.fixture
def start(tmp_path):
    """Starts the app with a model and tools, and gives a client that holds its token."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(running_app(tmp_path, *args, **options))
