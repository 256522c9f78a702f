"""Named endpoints, and how each differs from its wire format's owner."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import evolve, field, frozen

from .._internal.arguments import explains_arguments


def _as_names(names: Iterable[str]) -> tuple[str, ...]:
    """Read letter by letter, a lone name would make a key of whatever a variable such as ``_`` holds."""
    return (names,) if isinstance(names, str) else tuple(names)


@explains_arguments
@frozen(kw_only=True)
class Endpoint:
    """A server that speaks one of the wire formats.

    Args:
        format: The wire format's name: a built-in one, or one given to ``register_wire_format``.
        base_url: The address that the format's paths are added to.
        base_url_variable: An environment variable that gives another address.
        key_variables: The environment variables that may hold the key. Such a key is sent only to ``base_url``, to the
            address in ``base_url_variable``, and to ``other_hosts``.
        other_hosts: A regular expression for the vendor's other HTTPS hosts, such as its regions.
        key_header: The header that carries the key.
        header_variables: Headers, each with a variable that may hold it. They go only where such a key does.
        headers_variable: One that holds more headers, a "Name: value" on each line. The same holds for them.

    The other fields describe how the server differs from the format's owner.
    """

    format: str = "openai-chat"
    base_url: str | None = None
    path_prefix: str = ""
    """Added to a base URL that does not already end in its version."""
    base_url_variable: str | None = None
    key_variables: tuple[str, ...] = field(default=(), converter=_as_names)
    other_hosts: str | None = None
    key_required: bool = True
    key_header: str = "authorization"
    header_variables: tuple[tuple[str, str], ...] = ()
    headers_variable: str | None = None
    takes_tokens: bool = False
    """Whether an ``api_key`` function gives a bearer token, and not a key for ``key_header``."""
    cloud: str | None = None
    """The built-in cloud whose addresses and credentials it uses."""
    max_tokens_field: str = "max_tokens"
    seed_field: str = "seed"
    stream_usage_option: bool = True
    schema_mode: bool = True
    echoes_fields: bool = True
    """Whether it takes back the reasoning and other extra fields of its own replies."""
    required_reasoning_field: str | None = None
    needs_reply_after_runtime: bool = False
    takes_template_variables: bool = False
    """Whether it hands ``chat_template_kwargs`` to the model's chat template."""
    reports_cost: bool = False
    """Whether each reply says what it cost, so that a budget in dollars needs no prices."""


_OPENAI = Endpoint(
    format="openai",
    base_url="https://api.openai.com/v1",
    base_url_variable="OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
    other_hosts=r"[\w-]+\.api\.openai\.com",
    header_variables=(("openai-organization", "OPENAI_ORG_ID"), ("openai-project", "OPENAI_PROJECT_ID")),
    headers_variable="OPENAI_CUSTOM_HEADERS",
)

ENDPOINTS = {
    "openai": _OPENAI,
    "openai-chat": evolve(_OPENAI, format="openai-chat", max_tokens_field="max_completion_tokens"),
    "anthropic": Endpoint(
        format="anthropic",
        base_url="https://api.anthropic.com",
        path_prefix="/v1",
        base_url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        key_header="x-api-key",
        headers_variable="ANTHROPIC_CUSTOM_HEADERS",
    ),
    "gemini": Endpoint(
        format="gemini",
        base_url="https://generativelanguage.googleapis.com",
        path_prefix="/v1beta",
        base_url_variable="GOOGLE_GEMINI_BASE_URL",
        key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        key_header="x-goog-api-key",
    ),
    "azure": Endpoint(
        path_prefix="/openai/v1",
        base_url_variable="AZURE_OPENAI_ENDPOINT",
        key_variables=("AZURE_OPENAI_API_KEY",),
        other_hosts=r"[\w-]+\.((openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)|api\.cognitive\.microsoft\.com)",
        key_header="api-key",
        takes_tokens=True,
        max_tokens_field="max_completion_tokens",
    ),
    "bedrock": Endpoint(
        format="bedrock",
        cloud="bedrock",
        base_url_variable="AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
        # Not all of amazonaws.com, where anyone can have a host.
        other_hosts=r"(vpce-[\w-]+\.)?bedrock-runtime(-fips)?\.[a-z]+(-[a-z]+)+-\d+\.((vpce\.)?amazonaws\.(com|com\.cn|eu)|api\.aws)",
    ),
    "vertex": Endpoint(
        format="gemini",
        cloud="vertex",
        base_url_variable="GOOGLE_VERTEX_BASE_URL",
        key_variables=("GOOGLE_API_KEY",),
        other_hosts=r"([\w-]+-)?aiplatform(\.[\w-]+\.rep|\.mtls|-\w+\.p)?\.googleapis\.com",
        key_header="x-goog-api-key",
        takes_tokens=True,
    ),
    "openrouter": Endpoint(
        base_url="https://openrouter.ai/api/v1",
        base_url_variable="OPENROUTER_BASE_URL",
        key_variables=("OPENROUTER_API_KEY",),
        other_hosts=r"[\w-]+\.openrouter\.ai",
        reports_cost=True,
    ),
    "groq": Endpoint(
        base_url="https://api.groq.com",
        path_prefix="/openai/v1",
        base_url_variable="GROQ_BASE_URL",
        key_variables=("GROQ_API_KEY",),
        max_tokens_field="max_completion_tokens",
        stream_usage_option=False,
        echoes_fields=False,
    ),
    "mistral": Endpoint(
        base_url="https://api.mistral.ai",
        path_prefix="/v1",
        base_url_variable="MISTRAL_BASE_URL",
        key_variables=("MISTRAL_API_KEY",),
        other_hosts=r"[\w.-]+\.mistral\.ai",
        seed_field="random_seed",
        stream_usage_option=False,
        needs_reply_after_runtime=True,
    ),
    "deepseek": Endpoint(
        base_url="https://api.deepseek.com",
        base_url_variable="DEEPSEEK_BASE_URL",
        key_variables=("DEEPSEEK_API_KEY",),
        schema_mode=False,
        required_reasoning_field="reasoning_content",
    ),
    "ollama": Endpoint(
        base_url="http://127.0.0.1:11434",
        path_prefix="/v1",
        base_url_variable="OLLAMA_HOST",
        key_variables=("OLLAMA_API_KEY",),
        other_hosts=r"ollama\.com",
        key_required=False,
    ),
    "llamacpp": Endpoint(
        base_url="http://127.0.0.1:8080",
        path_prefix="/v1",
        base_url_variable="LLAMA_BASE_URL",
        key_variables=("LLAMA_API_KEY",),
        key_required=False,
        takes_template_variables=True,
    ),
    "vllm": Endpoint(
        base_url="http://127.0.0.1:8000",
        path_prefix="/v1",
        base_url_variable="VLLM_BASE_URL",
        key_variables=("VLLM_API_KEY",),
        key_required=False,
        takes_template_variables=True,
    ),
    "lmstudio": Endpoint(
        base_url="http://127.0.0.1:1234",
        path_prefix="/v1",
        base_url_variable="LM_BASE_URL",
        key_variables=("LM_API_TOKEN",),
        key_required=False,
    ),
}
"""The built-in providers, by name."""


KEY_HEADERS = frozenset(endpoint.key_header for endpoint in ENDPOINTS.values())
