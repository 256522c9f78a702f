"""A base URL means to us what it means to httpx."""

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_core import ConfigurationError, Model
from agent_core.extend import Endpoint
from agent_core.providers.auth.access import base_url

WORDS = st.text("ab1-._~ é%+:;=&'[]{}|^\"<", max_size=6)
HOSTS = ["example.test", "EXAMPLE.test", "127.0.0.1", "[::1]", "bücher.test", "straße.test", "my_host"]


@given(
    st.sampled_from(["http", "https"]),
    st.sampled_from(["", "ann@", "ann:p%40ss@", "ann:p@ss@"]),
    st.sampled_from(HOSTS),
    st.sampled_from(["", ":80", ":443", ":8080"]),
    st.lists(WORDS.filter(bool), max_size=3),
    WORDS,
)
def test_an_address_is_read_as_httpx_reads_it(scheme, login, host, port, folders, query):
    text = f"{scheme}://{login}{host}{port}/{'/'.join([*folders, 'v1'])}{'?q=' + query + '!' if query else ''}"
    ours, our_login = base_url("custom", Endpoint(), text)
    theirs = httpx.URL(text)
    assert str(ours) == str(theirs.copy_with(userinfo=b""))
    assert our_login == (f"{theirs.username}:{theirs.password}" if login else None)


@pytest.mark.parametrize("text", ["http://ann:se/cret@host/v1", "http://[::1/v1", "http://host/a\nb", "http://h:99999"])
def test_a_bad_address_is_refused_without_quoting_it(text):
    with pytest.raises(ConfigurationError, match="not valid") as caught:
        Model("openai-chat:m", base_url=text)
    assert "se/" not in str(caught.value)
