"""Google's Vertex AI. Without a key or a token, google-auth finds the application's default credentials."""

from __future__ import annotations

import re
import threading
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

import httpx
from attrs import evolve
from httpx import URL

from ..._internal.extras import require_extra
from ...errors import ConfigurationError
from ...transport import default_tls
from ..endpoints import Endpoint
from .access import Access, Authorized, HTTPOptions, Key, first_variable, path_of

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_TOKEN_SECONDS = 60.0


class CloudAccess(Access):
    def __init__(self, name: str, model: str, endpoint: Endpoint, options: HTTPOptions) -> None:
        self._is_claude = model.rpartition("/")[2].lower().startswith("claude")
        projects, locations = ["GOOGLE_CLOUD_PROJECT"], ["GOOGLE_CLOUD_LOCATION"]
        if self._is_claude:  # Few locations serve Claude, so the variables of Anthropic's SDK come first.
            projects, locations = ["ANTHROPIC_VERTEX_PROJECT_ID", *projects], ["CLOUD_ML_REGION", *locations]
            endpoint = evolve(endpoint, format="anthropic", key_header="authorization")
        self._project = first_variable(*projects)
        self._location = _location(model, first_variable(*locations))
        # The environment's key may be for the Gemini API, so it gives way to any sign of a cloud project.
        if self._is_claude or self._project or first_variable("GOOGLE_APPLICATION_CREDENTIALS"):
            endpoint = evolve(endpoint, key_variables=())
        self._given_url = options.base_url or first_variable(endpoint.base_url_variable or "") or ""
        version = "/v1" if self._is_claude else "/v1beta1"
        prefix = "" if "/projects/" in self._given_url else version
        super().__init__(name, model, evolve(endpoint, base_url=_host(self._location), path_prefix=prefix), options)
        if self._is_claude:
            self.extra_body = {"model": None, "anthropic_version": "vertex-2023-10-16"}
        self._credentials: Any = None
        self._lock = threading.Lock()

    async def authorize(self, stream: bool, body: bytes) -> Authorized:
        key = await self.key()
        if key and key.value.startswith(("ya29.", "AIza", "AQ.")):  # Google's tokens and keys say which they are.
            key = Key(key.value, is_token=key.value.startswith("ya29."))
        if key or "authorization" in self.options.headers:
            is_express = bool(key and not key.is_token and not self._is_claude)
            return self.with_key(self._model_url(stream, is_express), key)
        if not self.is_trusted:
            return await self.without_key(self._model_url(stream, is_express=False), body)
        if self._credentials is None:
            what = f"{self.name}:{self.model} has no api_key, and using Google's credentials"
            require_extra(what, "vertex", "google.auth")
        if self._credentials is None or not self._credentials.valid:
            await self.ask("finding the Google credentials", self._renew)
        headers: dict[str, str] = {}
        self._credentials.apply(headers)
        return Authorized(self._model_url(stream, is_express=False), headers, (self._credentials.token,))

    async def listings(self) -> list[Authorized]:
        """The publisher's catalogue is outside any project, and only in the API's beta version."""
        authorized = await self.authorize(False, b"")
        found = re.match(r"(.*?)/v1\w*/(?:.*/)?(publishers/[^/]+/models)/", path_of(authorized.url))
        if not found:
            return []
        url = authorized.url.copy_with(path=f"{found[1]}/v1beta1/{found[2]}", query=b"pageSize=200")
        billed = {"x-goog-user-project": quote(self._project)} if self._project else {}
        return [authorized._replace(url=url, headers=billed | authorized.headers)]

    def login_advice(self) -> str:
        return (
            "Run `gcloud auth application-default login`, set GOOGLE_APPLICATION_CREDENTIALS, or pass api_key to Model."
        )

    def _model_url(self, stream: bool, is_express: bool) -> URL:
        resource = self.model
        if not resource.startswith(("projects/", "publishers/", "endpoints/")):
            publisher, _, model = resource.removeprefix("models/").rpartition("/")
            publisher = publisher or ("anthropic" if self._is_claude else "google")
            resource = f"publishers/{publisher}/models/{model}"
        if not resource.startswith("projects/") and "/projects/" not in self._given_url:
            if self._project:
                resource = f"projects/{self._project}/locations/{self._location}/{resource}"
            elif not is_express and not self._given_url:
                raise ConfigurationError(f"{self.name}:{self.model} needs a project. Set GOOGLE_CLOUD_PROJECT.")
        if self._is_claude:
            return self.url(f"/{quote(resource, '/@')}:{'streamRawPredict' if stream else 'rawPredict'}", {})
        return self.url(*self.wire.path(resource, stream))

    def _renew(self) -> None:
        import google.auth
        from google.auth.exceptions import DefaultCredentialsError

        with self._lock:
            if self._credentials is None:
                try:
                    credentials, project = google.auth.default(_SCOPES, _fetch)
                except DefaultCredentialsError as error:
                    text = f"{self.name}:{self.model} found no usable credentials. {self.key_advice()}"
                    raise ConfigurationError(text) from error
                self._project = self._project or project or credentials.quota_project_id
                self._credentials = credentials
            if not self._credentials.valid:
                self._credentials.refresh(_fetch)


def _location(model: str, configured: str | None) -> str:
    named = re.match(r"projects/[^/]+/locations/([^/]+)/", model)
    location = (named[1] if named else configured or "global").lower()
    if not re.fullmatch(r"[a-z][a-z0-9-]*", location):
        raise ConfigurationError(f"{location!r} is not a Google Cloud location. Use one such as global or us-east5.")
    return location


def _host(location: str) -> str:
    if location == "global":
        return "https://aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{location}-aiplatform.googleapis.com"


def _fetch(
    url: str, method: str = "GET", body: Any = None, headers: Any = None, timeout: float | None = None, **_: Any
) -> Any:
    """google-auth's transport. Its own would need the requests library."""
    from google.auth.exceptions import TransportError

    try:
        seconds = timeout or _TOKEN_SECONDS
        response = httpx.request(method, url, content=body, headers=headers, timeout=seconds, verify=default_tls())
    except httpx.RequestError as error:
        raise TransportError(error) from error
    return SimpleNamespace(status=response.status_code, headers=response.headers, data=response.content)
