"""Amazon Bedrock. Without a bearer key, botocore finds the AWS credentials and signs each request."""

from __future__ import annotations

import logging
import re
import threading
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

from attrs import evolve
from httpx import URL

from ..._internal.extras import require_extra
from ...errors import ConfigurationError
from ..endpoints import Endpoint
from .access import Access, Authorized, HTTPOptions, first_variable

_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-\d+"
_DOMAINS = {"cn": "amazonaws.com.cn", "eusc": "amazonaws.eu"}
_GATEWAY_REGION = "us-east-1"
# Newer models can be called only by the name of an inference profile.
_LISTINGS = {
    "/foundation-models": {"byInferenceType": "ON_DEMAND", "byOutputModality": "TEXT"},
    "/inference-profiles": {"maxResults": "1000"},
}

# At the debug level botocore logs what it signs, which holds the session token.
_signing = ContextVar("signing", default=False)
logging.getLogger("botocore.auth").addFilter(lambda record: not _signing.get())


class CloudAccess(Access):
    def __init__(self, name: str, model: str, endpoint: Endpoint, options: HTTPOptions) -> None:
        given = options.base_url or first_variable(endpoint.base_url_variable or "")
        self._region = _region(model, given)
        domain = _DOMAINS.get(self._region.partition("-")[0], "amazonaws.com")
        self._usual_host = f"bedrock-runtime.{self._region}.{domain}"
        endpoint = evolve(endpoint, base_url=f"https://{self._usual_host}")
        super().__init__(name, model, endpoint, options)
        self._credentials: Any = None
        self._lock = threading.Lock()

    async def listings(self) -> list[Authorized]:
        key, listings = await self.key(), []
        for path, query in _LISTINGS.items():
            url = self.url(path, query)
            if self.base.host == self._usual_host:  # AWS has the lists on another host. A gateway is asked itself.
                url = url.copy_with(host=url.host.replace("bedrock-runtime.", "bedrock."))
            authorized = self.with_key(url, key)
            listings.append(authorized if authorized.headers else await self.without_key(url, b"", "GET"))
        return listings

    async def without_key(self, url: URL, body: bytes, method: str = "POST") -> Authorized:
        if "authorization" in self.options.headers:
            return Authorized(url, {}, ())
        if not self.is_trusted:
            return await super().without_key(url, body)
        what = f"{self.name}:{self.model} has no key in AWS_BEARER_TOKEN_BEDROCK or api_key, and signing"
        require_extra(what, "bedrock", "botocore")
        return await self.ask("finding the AWS credentials", lambda: self._signed(method, url, body))

    def login_advice(self) -> str:
        return "Set AWS_BEARER_TOKEN_BEDROCK, pass api_key to Model, or give AWS credentials as for the aws command."

    def _signed(self, method: str, url: URL, body: bytes) -> Authorized:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.session import get_session

        with self._lock:
            self._credentials = self._credentials or get_session().get_credentials()
        if self._credentials is None:
            raise ConfigurationError(f"{self.name}:{self.model} found no credentials. {self.key_advice()}")
        current = self._credentials.get_frozen_credentials()  # This renews those that are about to expire.
        # AWS refuses an x-amz- header that is not signed. Proxies may change the others.
        headers = {name: value for name, value in self.options.headers.items() if name.startswith("x-amz-")}
        request = AWSRequest(method, str(url), headers, body)
        _signing.set(True)
        SigV4Auth(current, "bedrock", self._region).add_auth(request)
        secrets = tuple(filter(None, (current.secret_key, current.token)))
        return Authorized(url, {name.lower(): value for name, value in request.headers.items()}, secrets)


def _region(model: str, base_url: str | None) -> str:
    """The address's own region comes first, then an ARN's, the environment's and the AWS profile's."""
    in_address = re.search(rf"\.({_REGION})\.(?:vpce\.)?(?:amazonaws\.|api\.aws)", base_url or "")
    if found := in_address or re.match(rf"arn:[\w-]+:\w+:({_REGION}):", model):
        return found[1]
    region = first_variable("AWS_REGION", "AWS_DEFAULT_REGION") or _profile_region()
    if not region and base_url:
        return _GATEWAY_REGION
    if not region:
        raise ConfigurationError(f"bedrock:{model} needs a region. Set AWS_REGION, or pass base_url to Model.")
    if not re.fullmatch(_REGION, region.lower()):
        raise ConfigurationError(f"{region!r} is not an AWS region. Set AWS_REGION to one such as us-east-1.")
    return region.lower()


def _profile_region() -> str | None:
    if find_spec("botocore") is None:
        return None
    from botocore.exceptions import BotoCoreError
    from botocore.session import get_session

    try:
        region: str | None = get_session().get_config_variable("region")
    except BotoCoreError as error:
        raise ConfigurationError(f"Cannot read the AWS profile: {error}. Mend it, or set AWS_REGION.") from error
    return region
