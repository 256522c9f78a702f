import pytest

from tests.tools.runtime.shop import Shop


@pytest.fixture
def shop():
    return Shop()
