"""Keys from a function, and the clouds' own credentials. Every credential here is a dummy."""

import asyncio
import json
import sys
import threading
import traceback
from contextlib import suppress
from itertools import count
from urllib.parse import parse_qs

import httpx
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from agent_core import Agent, ConfigurationError, Model, ProviderError
from agent_core.extend import Endpoint
from agent_core.extend.plumbing import ENDPOINTS
from tests.support.replies import Reply
from tests.support.server import Raw, Server, error

ARN = "arn:aws:bedrock:eu-west-3:000000000000:application-inference-profile/abc"
SESSION_TOKEN = "session-" + "0123456789" * 100


def everything_shown(caught, caplog):
    return "".join(traceback.format_exception(caught.value)) + caplog.text + caught.value.context.to_json()


def address_of(name, **options):
    """Where a request goes by default. The client answers it without a network."""
    sent = []

    def refuse(request):
        sent.append(str(request.url))
        return httpx.Response(402)

    client = httpx.AsyncClient(transport=httpx.MockTransport(refuse))
    with pytest.raises(ProviderError):
        Agent(Model(name, http_client=client, **options)).run("Hi")
    return sent[0]


def headers_sent(name, base_url):
    """Those of the probe, the request and the list of models. The client answers them without a network."""
    sent = []

    def refuse(request):
        sent.extend(request.headers.values())
        return httpx.Response(404)

    model = Model(f"{name}:m", base_url=base_url, http_client=httpx.AsyncClient(transport=httpx.MockTransport(refuse)))
    asyncio.run(model.provider.describe())
    with suppress(ProviderError):
        Agent(model).run("Hi")
    assert sent
    return " ".join(sent)


@pytest.fixture
def keys(monkeypatch):
    for endpoint in ENDPOINTS.values():
        monkeypatch.setenv(endpoint.key_variables[0], "from-the-environment")
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")


@pytest.mark.parametrize("name", ENDPOINTS)
def test_the_environments_key_goes_to_another_address_only_if_the_environment_names_it(keys, monkeypatch, name):
    assert "from-the-environment" not in headers_sent(name, "https://gateway.test")
    monkeypatch.setenv(ENDPOINTS[name].base_url_variable, "https://gateway.test/")
    assert "from-the-environment" in headers_sent(name, "https://GATEWAY.test:443")
    assert "from-the-environment" not in headers_sent(name, "https://gateway.test:8443")


@pytest.mark.parametrize(
    ("name", "address", "is_the_vendors"),
    [
        ("openai", "https://api.openai.com/v1", True),
        ("openai", "https://eu.api.openai.com/v1", True),
        ("openai", "http://api.openai.com/v1", False),
        ("openai", "https://api.openai.com.other.test/v1", False),
        ("openai", "https://api.groq.com/openai/v1", False),
        ("azure", "https://mine.openai.azure.com", True),
        ("azure", "https://mine.westus.cloudapp.azure.com", False),
        ("bedrock", "https://vpce-0a-b1.bedrock-runtime.eu-west-3.vpce.amazonaws.com", True),
        ("bedrock", "https://abc.execute-api.eu-west-3.amazonaws.com", False),
        ("vertex", "https://us-east5-aiplatform.googleapis.com", True),
        ("vertex", "https://aiplatform.storage.googleapis.com", False),
        ("vllm", "http://localhost:8000", True),
    ],
)
def test_the_vendors_own_addresses_get_its_key(keys, name, address, is_the_vendors):
    assert ("from-the-environment" in headers_sent(name, address)) == is_the_vendors


@pytest.mark.parametrize("name", ["bedrock", "vertex", "azure"])
def test_a_clouds_own_credentials_do_not_go_to_another_address(server, name):
    with pytest.raises(ConfigurationError, match=f"Name that address in {ENDPOINTS[name].base_url_variable}"):
        Agent(server.model(name, api_key=None)).run("Hi")
    assert not server.requests


def test_a_client_that_follows_redirects_does_not_take_the_key_elsewhere(server):
    with Server("Hi") as other:
        server.default = Raw("", 307, {"location": f"{other.url}/v1/messages"})
        client = httpx.AsyncClient(follow_redirects=True, headers={"connection": "close"})
        with pytest.raises(ProviderError, match="redirects"):
            Agent(server.model("anthropic", http_client=client)).run("Hi")
    assert not other.requests


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("provider", "header", "prefix"),
    [
        ("azure", "authorization", "Bearer "),
        ("openai-chat", "authorization", "Bearer "),
        ("anthropic", "x-api-key", ""),
        ("bedrock", "authorization", "Bearer "),
        ("vertex", "authorization", "Bearer "),
    ],
)
def test_a_key_function_is_asked_on_each_attempt(server, provider, header, prefix, is_async):
    numbers = count()

    def key():
        return f"key-{next(numbers)}\n"

    async def async_key():
        return key()

    server.script(error(503), "Hi")
    assert Agent(server.model(provider, api_key=async_key if is_async else key)).run("Hello").text == "Hi"
    assert [request.headers[header] for request in server.requests] == [f"{prefix}key-0", f"{prefix}key-1"]
    assert "api-key" not in server.requests[0].headers


def test_a_key_function_that_blocks_leaves_the_loop_running(server):
    asked, released = threading.Event(), threading.Event()

    def key():
        asked.set()
        return "key" if released.wait(20) else None

    async def main():
        run = asyncio.create_task(Agent(server.script("Hi").model(api_key=key)).arun("Hello"))
        await asyncio.to_thread(asked.wait, 20)
        released.set()
        return await run

    assert asyncio.run(main()).text == "Hi"


def test_a_key_function_that_hangs_times_out(server):
    with pytest.raises(ProviderError, match="api_key function failed with TimeoutError"):
        Agent(server.model(api_key=lambda: asyncio.sleep(60), timeout=0.01, max_retries=0)).run("Hi")


def test_a_key_function_that_fails_is_tried_again_and_its_words_stay_out_of_logs(server, caplog):
    caplog.set_level("DEBUG", "agent_core")
    outcomes = iter([OSError("client_secret=hush"), "key", *[OSError("client_secret=hush")] * 2])

    def key():
        outcome = next(outcomes)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    agent = Agent(server.script("Hi").model(api_key=key, max_retries=1))
    assert agent.run("Hello").text == "Hi"
    with pytest.raises(ProviderError, match="api_key function failed with OSError") as caught:
        agent.run("Hello")
    assert "hush" not in f"{caught.value}{caplog.text}"
    assert isinstance(caught.value.__cause__, OSError)


@pytest.mark.parametrize("value", [None, " ", ("hush-hush", 3600), "hush\r\nx: y"])
def test_a_key_function_must_return_a_key(server, value):
    with pytest.raises(ConfigurationError, match="api_key function") as caught:
        Agent(server.model(api_key=lambda: value)).run("Hi")
    assert "hush" not in str(caught.value) and not server.requests


def test_a_functions_key_is_hidden_in_errors(server, caplog):
    token = "entra-" + "token" * 3
    server.default = error(401, f"Bad token {token}")
    with pytest.raises(ProviderError, match=r"Bad token \[hidden\]") as caught:
        Agent(server.model("azure", api_key=lambda: token)).run("Hi")
    assert token not in everything_shown(caught, caplog)


@pytest.fixture
def named(server, monkeypatch):
    """The environment names the test's server as the clouds' address."""
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url)
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", server.url)


@pytest.fixture
def aws(monkeypatch, named):
    credentials = Credentials("AKIDUMMY", "dummy-secret-key", SESSION_TOKEN)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", credentials.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", credentials.secret_key)
    monkeypatch.setenv("AWS_SESSION_TOKEN", credentials.token)
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    return credentials


@pytest.mark.parametrize(("name", "region"), [("us.amazon.nova-pro-v1:0", "us-west-2"), (ARN, "eu-west-3")])
def test_aws_would_compute_the_same_signature_from_what_arrives(server, aws, name, region):
    model = server.script("Hi", "Hi").model("bedrock", name, api_key=None, headers={"X-Amz-Extra": "1"})
    Agent(model).run("Héllo")
    list(Agent(model).stream("Héllo"))
    for received in server.requests:
        fields = dict(pair.split("=") for pair in received.headers["authorization"].replace(",", "").split()[1:])
        signed = {header: received.headers[header] for header in fields["SignedHeaders"].split(";")}
        assert set(signed) == {"host", "x-amz-date", "x-amz-security-token", "x-amz-extra"}
        assert fields["Credential"] == f"AKIDUMMY/{signed['x-amz-date'][:8]}/{region}/bedrock/aws4_request"
        request, signer = (
            AWSRequest("POST", server.url + received.path, signed, received.raw),
            SigV4Auth(aws, "bedrock", region),
        )
        request.context["timestamp"] = signed["x-amz-date"]
        text = signer.string_to_sign(request, signer.canonical_request(request))
        assert signer.signature(text, request) == fields["Signature"]


@pytest.mark.parametrize("padding", [0, 1500])
def test_the_aws_session_token_reaches_no_log_or_error(server, aws, caplog, padding):
    caplog.set_level("DEBUG")
    server.default = Raw({"message": f"The canonical string was {' ' * padding}x-amz-security-token:{aws.token}"}, 403)
    with pytest.raises(ProviderError, match=r"token:\[(hidden|cut)\]") as caught:
        Agent(server.model("bedrock", api_key=None)).run("Hi")
    assert aws.token[:20] not in everything_shown(caught, caplog)


def test_a_bedrock_key_needs_no_botocore(server, named, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(ConfigurationError, match=r"AWS_BEARER_TOKEN_BEDROCK.*\[bedrock\]"):
        Agent(server.model("bedrock", api_key=None)).run("Hi")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "the-key")
    Agent(server.script("Hi").model("bedrock", api_key=None)).run("Hi")
    assert server.requests[0].headers["authorization"] == "Bearer the-key"


def test_missing_aws_credentials_say_what_to_do(server, named, monkeypatch):
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: None)  # No test searches for real ones.
    with pytest.raises(ConfigurationError, match=r"found no credentials.*AWS_BEARER_TOKEN_BEDROCK"):
        Agent(server.model("bedrock", api_key=None)).run("Hi")


def test_an_aws_profile_gives_the_region_and_the_credentials(server, named, monkeypatch, tmp_path):
    settings = "region = ap-south-1\naws_access_key_id = AKIDPROFILE\naws_secret_access_key = dummy"
    (tmp_path / "config").write_text(f"[profile work]\n{settings}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_PROFILE", "work")
    Agent(server.script("Hi").model("bedrock", api_key=None)).run("Hi")
    assert "=AKIDPROFILE/" in server.requests[0].headers["authorization"]
    assert "/ap-south-1/" in server.requests[0].headers["authorization"]
    monkeypatch.setenv("AWS_PROFILE", "wrok")
    with pytest.raises(ConfigurationError, match="wrok"):
        Model("bedrock:m")


@pytest.mark.parametrize("region", ["us-east-1", "us-gov-west-1", "cn-north-1", "eusc-de-east-1"])
@pytest.mark.parametrize("name", ["us.amazon.nova-pro-v1:0", "custom/model"])
def test_bedrocks_address_is_the_one_that_botocore_uses(monkeypatch, region, name):
    from botocore.session import get_session

    def stop(request, **_):
        raise InterruptedError(request.url)

    client = get_session().create_client("bedrock-runtime", region)
    client.meta.events.register("before-send", stop)
    with pytest.raises(InterruptedError) as theirs:
        client.converse(modelId=name)
    monkeypatch.setenv("AWS_DEFAULT_REGION", region)
    assert address_of(f"bedrock:{name}", api_key="key") == str(theirs.value)


@pytest.mark.parametrize(("region", "message"), [("", "needs a region"), ("example.com/", "not an AWS region")])
def test_bedrock_needs_a_real_region(monkeypatch, region, message):
    monkeypatch.setenv("AWS_REGION", region)
    with pytest.raises(ConfigurationError, match=message):
        Model("bedrock:m")


@pytest.mark.parametrize(
    ("name", "location", "address"),
    [
        (
            "gemini-x",
            "",
            "aiplatform.googleapis.com/v1beta1/projects/p/locations/global/publishers/google/models/gemini-x:generateContent",
        ),
        (
            "gemini-x",
            "eu",
            "aiplatform.eu.rep.googleapis.com/v1beta1/projects/p/locations/eu/publishers/google/models/gemini-x:generateContent",
        ),
        (
            "claude-x@1",
            "us-east5",
            "us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5/publishers/anthropic/models/claude-x@1:streamRawPredict",
        ),
        (
            "projects/q/locations/us-west1/endpoints/7",
            "eu",
            "us-west1-aiplatform.googleapis.com/v1beta1/projects/q/locations/us-west1/endpoints/7:generateContent",
        ),
    ],
)
def test_vertex_addresses(monkeypatch, name, location, address):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", location)
    assert address_of(f"vertex:{name}", api_key="ya29.token") == f"https://{address}"


def test_a_vertex_token_needs_a_project_and_an_express_key_does_not(server, monkeypatch):
    with pytest.raises(ConfigurationError, match="GOOGLE_CLOUD_PROJECT"):
        address_of("vertex:gemini-x", api_key="ya29.token")
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    monkeypatch.setenv("GOOGLE_API_KEY", "express")
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", server.url)
    list(Agent(server.script("Hi").model("vertex", "gemini-x", api_key=None)).stream("Hi"))
    assert server.requests[0].path == "/v1beta1/publishers/google/models/gemini-x:streamGenerateContent?alt=sse"
    assert server.requests[0].headers["x-goog-api-key"] == "express"


def test_claude_on_vertex_is_asked_as_anthropics_sdk_asks(server, monkeypatch):
    from anthropic import AnthropicVertex

    monkeypatch.setenv("ANTHROPIC_VERTEX_PROJECT_ID", "p")
    monkeypatch.setenv("CLOUD_ML_REGION", "us-east5")
    server.default = Reply("Hi")
    with AnthropicVertex(base_url=f"{server.url}/v1", access_token="test-key") as client:
        list(client.messages.create(model="claude-x@1", max_tokens=9, messages=[], stream=True))
    assert list(Agent(server.model("vertex", "claude-x@1")).stream("Hello"))[-1].result.text == "Hi"
    theirs, ours = server.requests
    assert (ours.path, ours.headers["authorization"]) == (theirs.path, theirs.headers["authorization"])
    assert {"anthropic_version", "model"} & set(ours.body) == {"anthropic_version", "model"} & set(theirs.body)


@pytest.fixture
def tokens(named, monkeypatch, tmp_path):
    """A token server, and a service account whose file names it."""
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with Server() as running:
        account = {"type": "service_account", "project_id": "own", "client_email": "dummy@example.com"}
        account |= {"private_key": key.decode(), "token_uri": f"{running.url}/token"}
        (tmp_path / "account.json").write_text(json.dumps(account))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
        yield running


def test_a_google_token_is_shared_until_it_expires(server, tokens, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "billed")
    monkeypatch.setenv("GOOGLE_API_KEY", "for-the-gemini-api")
    tokens.script(*(Raw({"access_token": f"token-{life}", "expires_in": life}) for life in (1, 3600)))
    server.default = "Hi"
    agent = Agent(server.model("vertex", "gemini-x", api_key=None))

    async def main():
        await agent.arun("Hello")
        await asyncio.gather(*(agent.arun("Hello") for _ in range(4)))

    asyncio.run(main())
    assert [r.headers["authorization"] for r in server.requests] == ["Bearer token-1", *["Bearer token-3600"] * 4]
    assert ["assertion" in parse_qs(r.raw.decode()) for r in tokens.requests] == [True, True]
    assert server.requests[0].path.startswith("/v1beta1/projects/own/locations/global/")
    assert server.requests[0].headers["x-goog-user-project"] == "billed"


def test_google_credentials_that_are_refused_or_missing_say_what_to_do(server, tokens, monkeypatch):
    tokens.default = Raw({"error": "invalid_grant"}, 400)
    with pytest.raises(ProviderError, match="Google credentials failed with RefreshError"):
        Agent(server.model("vertex", api_key=None, max_retries=0)).run("Hi")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "no-such-file.json")
    with pytest.raises(ConfigurationError, match="gcloud auth application-default login"):
        Agent(server.model("vertex", api_key=None)).run("Hi")
    monkeypatch.setitem(sys.modules, "google.auth", None)
    with pytest.raises(ConfigurationError, match=r"\[vertex\]"):
        Agent(server.model("vertex", api_key=None)).run("Hi")
    assert not server.requests


BEDROCK_LISTS = {
    "bedrock.us-west-2.amazonaws.com/foundation-models": {"modelSummaries": [{"modelId": "old-5"}]},
    "bedrock.us-west-2.amazonaws.com/inference-profiles": {
        "inferenceProfileSummaries": [{"inferenceProfileId": "us.n"}]
    },
}
VERTEX_LISTS = {
    f"aiplatform.googleapis.com/v1beta1/publishers/{publisher}/models": {
        "publisherModels": [{"name": f"publishers/{publisher}/models/{name}"}]
    }
    for publisher, name in (("google", "gemini-5"), ("anthropic", "claude-5"))
}


@pytest.mark.parametrize(
    ("name", "key", "status", "words", "offered"),
    [
        ("bedrock:old-4", None, 404, "This model version has reached the end of its life.", "old-5, us.n"),
        ("bedrock:old-4", "dummy", 400, "The provided model identifier is invalid.", "old-5, us.n"),
        ("vertex:gemini-4", "ya29.dummy", 404, "Not found.", "gemini-5"),
        ("vertex:claude-4", "ya29.dummy", 404, "Not found.", "claude-5"),
    ],
)
def test_a_model_that_is_gone_from_a_cloud_lists_the_others(aws, monkeypatch, name, key, status, words, offered):
    def answer(request):
        assert "authorization" in request.headers
        if request.method == "POST":
            return httpx.Response(status, json={"message": words})
        return httpx.Response(200, json=(BEDROCK_LISTS | VERTEX_LISTS)[request.url.host + request.url.path])

    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    monkeypatch.delenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
    monkeypatch.delenv("GOOGLE_VERTEX_BASE_URL")
    client = httpx.AsyncClient(transport=httpx.MockTransport(answer))
    with pytest.raises(ProviderError, match=f"on offer are: {offered}.$"):
        Agent(Model(name, api_key=key, http_client=client)).run("Hi")


@pytest.mark.parametrize("provider", ["bedrock", "vertex"])
def test_a_cloud_that_withholds_its_list_leaves_the_error_as_it_is(server, provider):
    with pytest.raises(ProviderError, match="Gone.$"):
        Agent(server.script(error(404, "Gone.")).model(provider)).run("Hi")


@pytest.mark.parametrize("format", ["openai", "openai-chat", "anthropic"])
def test_the_sdks_headers_go_only_to_the_address_that_the_environment_names(server, monkeypatch, format):
    vendor = format.removesuffix("-chat").upper()
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "X-Gate: a:long secret\r\n\nX-Team: theirs")
    server.script("Hi", error(400, "No use for a:long secret"))
    Agent(server.model(format)).run("Hi")
    monkeypatch.setenv(f"{vendor}_BASE_URL", server.url)
    with pytest.raises(ProviderError, match=r"No use for \[hidden\]"):
        Agent(server.model(format, headers={"X-Team": "ours"})).run("Hi")
    names = ("x-gate", "x-team", "openai-organization", "openai-project")
    before, after = ([request.headers.get(name) for name in names] for request in server.requests)
    assert before == [None] * 4
    assert after == ["a:long secret", "ours", *(["org-1", "proj-1"] if vendor == "OPENAI" else [None, None])]


def test_a_lone_key_variable_is_not_read_letter_by_letter():
    assert Endpoint(key_variables="ACME_API_KEY").key_variables == ("ACME_API_KEY",)
