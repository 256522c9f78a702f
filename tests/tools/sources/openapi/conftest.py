import pytest

from tests.tools.sources.openapi.support import Api


@pytest.fixture
def api():
    with Api() as server:
        yield server
