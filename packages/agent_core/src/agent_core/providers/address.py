"""Works out an endpoint's URL from the model's options and the environment."""

from __future__ import annotations

import os
import re

import httpx

from ..errors import ConfigurationError
from .endpoints import ENDPOINTS, Endpoint

_VERSIONED = re.compile(r"/v\d+\w*$")


def base_url(name: str, endpoint: Endpoint, given: str | None) -> httpx.URL:
    text = (given or os.environ.get(endpoint.base_url_variable or "") or endpoint.base_url or "").strip()
    if not text:
        advice = "Pass base_url to its Model or its Endpoint"
        if endpoint.base_url_variable:
            advice = f"Set {endpoint.base_url_variable}, or pass base_url"
        raise ConfigurationError(f"{name} needs an address. {advice}.")
    try:
        url = httpx.URL(text if "://" in text or name != "ollama" else f"http://{text}")
    except httpx.InvalidURL as error:
        raise ConfigurationError(f"The base URL of {name} is not valid: {error}.") from None
    if "://" not in text and name == "ollama":  # OLLAMA_HOST may be a bare host.
        url = url.copy_with(port=url.port or 11434)
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigurationError(f"The base URL of {name} must start with http:// or https://.")
    path = url.path.rstrip("/")
    return url.copy_with(path=path if _VERSIONED.search(path) else path + endpoint.path_prefix)


def vendor_at(url: httpx.URL) -> Endpoint | None:
    """The hosted endpoint at this address, so that its quirks also apply under ``openai-chat``."""
    hosted = (e for e in ENDPOINTS.values() if e.key_required and e.base_url)
    return next((e for e in hosted if e.base_url and e.base_url.split("/")[2] == url.host), None)
