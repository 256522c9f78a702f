"""``Model``, which is a provider with its settings and limits, and the registry that turns a name into a provider.

A model is immutable, and all the runs that use one object share its limits on rate and concurrency.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

from attrs import evolve, field, frozen
from attrs.validators import optional

from .._internal.arguments import accepted_by, at_least, explains_arguments, positive
from ..context.costs import Prices
from ..errors import ConfigurationError, OptionTypeError
from .endpoints import ENDPOINTS, Endpoint
from .limits import Limiter
from .profiles.memory import Memory, memory_of
from .profiles.profile import Profile
from .profiles.refusal import with_remedies
from .protocol import Provider, Request
from .settings import Settings, check_settings

if TYPE_CHECKING:
    import httpx

    from .auth.access import KeyFunction


def _check_headers(headers: Mapping[str, str]) -> dict[str, str]:
    if not hasattr(headers, "items") or not all(isinstance(text, str) for pair in headers.items() for text in pair):
        raise OptionTypeError("headers must be a dict whose names and values are all str.")
    for name, value in headers.items():
        if not (f"{name}{value}".isascii() and f"{name}{value}".isprintable()):
            raise ConfigurationError(f"The header {name!r} holds a character that HTTP does not allow.")
    return {name.lower(): value.strip() for name, value in headers.items()}


def _check_key(model: Model, _: object, key: Any) -> None:
    if not (isinstance(key, str | None) or callable(key)):  # Only the type is shown.
        raise OptionTypeError(f"api_key must be a str, or a function that gives one, not this {type(key).__name__}.")


def _as_profile(profile: Profile | str | None) -> Profile | None:
    if isinstance(profile, str):
        return Profile.of(profile)
    if profile is not None and not isinstance(profile, Profile):
        raise ConfigurationError(
            f"profile must be a Profile, or the name of a model to treat this one as, not {profile!r}."
        )
    return profile


_is_prices = accepted_by(lambda value: isinstance(value, Prices), "Prices, such as Prices(input=2, output=8)")


@explains_arguments
@frozen(eq=False)
class Model:
    """A model, with where it is reached and how it is retried. An agent takes its name alone if the defaults do.

    A query in ``base_url`` is kept, and a login in it is sent as Basic authentication. If an ``api_key`` function
    raises, that is a ``ProviderError`` with the code "credentials", and its text, which may be secret, is only in the
    cause.

    Args:
        source: "provider:name", a ``Provider``, or a function that takes a ``Request`` and returns the reply.
        base_url: Replaces the provider's address.
        api_key: Replaces the key in the environment, which goes to no other address than the vendor's or the one that
            the environment names. A function, sync or async, is asked on each attempt.
        headers: Added to each request.
        settings: How it writes, unless the agent or the run says otherwise.
        timeout: The longest wait in seconds for a whole reply, for a stream's next event, or in a queue that stands.
        max_retries: How often a request is sent again after a failure that may pass.
        retry_delay: Seconds before the first retry. It doubles with jitter, unless the provider names a wait.
        max_retry_wait: The most seconds that the retries of one call wait in all.
        http_client: Your own ``httpx.AsyncClient``.
        max_concurrent: The most requests in flight, over all the runs that use this object.
        per_minute: The most requests a minute, over the same runs.
        profile: Replaces what we know of the model by its name: a ``Profile``, or the name of a model like it.
        prices: What its tokens cost.

    Example:
        >>> model = Model("openai-chat:qwen3", base_url="http://localhost:8080/v1", timeout=60)
        >>> model.name
        'openai-chat:qwen3'
    """

    source: str | Provider | Callable[[Request], Any]
    base_url: str | None = field(default=None, kw_only=True, repr=False)
    api_key: str | KeyFunction | None = field(default=None, kw_only=True, repr=False, validator=_check_key)
    headers: Mapping[str, str] = field(factory=dict, kw_only=True, repr=False, converter=_check_headers)
    settings: Settings = field(default=None, kw_only=True, converter=check_settings)
    timeout: float = field(default=600.0, kw_only=True, validator=positive)
    max_retries: int = field(default=3, kw_only=True, validator=at_least(0))
    retry_delay: float = field(default=0.5, kw_only=True, validator=at_least(0))
    max_retry_wait: float = field(default=120.0, kw_only=True, validator=at_least(0))
    http_client: httpx.AsyncClient | None = field(default=None, kw_only=True, repr=False)
    max_concurrent: int | None = field(default=None, kw_only=True, validator=optional(at_least(1)))
    per_minute: float | None = field(default=None, kw_only=True, validator=optional(positive))
    _profile: Profile | None = field(default=None, kw_only=True, repr=False, converter=_as_profile)
    prices: Prices | None = field(default=None, kw_only=True, repr=False, validator=_is_prices)
    provider: Provider = field(init=False, repr=False)
    _known_profile: Profile | None = field(init=False, repr=False)
    _own_memory: Memory = field(factory=Memory, init=False, repr=False)
    _limiter: Limiter = field(init=False, repr=False)

    @provider.default
    def _make_provider(self) -> Provider:
        if isinstance(self.source, str):
            return make_provider(self.source, self)
        if isinstance(self.source, Provider):
            return self.source
        if not callable(self.source) or (isinstance(self.source, type) and issubclass(self.source, Provider)):
            raise ConfigurationError(
                f'A model is "provider:name", an instance of Provider or a function, not {self.source!r}.'
            )
        from .function import FunctionProvider

        return FunctionProvider(self.source)

    @_known_profile.default
    def _find_profile(self) -> Profile | None:
        if self._profile or self.provider.name == "azure":
            return self._profile
        return Profile.of(self.provider.model)

    def __attrs_post_init__(self) -> None:  # After the validators.
        object.__setattr__(self, "_limiter", Limiter(self.name, self.max_concurrent, self.per_minute, self.timeout))

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        if isinstance(self.source, str):
            return self  # It never changes, and its connections, limits and weights are meant to be shared.
        return evolve(self, source=copy.deepcopy(self.source, memo))

    @property
    def name(self) -> str:
        """As in "anthropic:claude-sonnet-5-5"."""
        return f"{self.provider.name}:{self.provider.model}"

    @property
    def profile(self) -> Profile:
        """What is known of the model: the profile given, or else its name's, as refusals have corrected it."""
        known, memory = known_profile(self), memory_for(self)
        remedies = memory.remedies(None, memory.last_key)
        return with_remedies(known, remedies) if remedies else known


def known_profile(model: Model) -> Profile:
    """The profile before refusals corrected it. An Azure deployment can have any name, so its replies say the model."""
    if model._known_profile:
        return model._known_profile
    if served := memory_for(model).served_model:
        return Profile.of(served)
    named = Profile.of(model.provider.model)
    return named if named.family else Profile(schema_with_calls=True)


def memory_for(model: Model) -> Memory:
    account = model.provider.account()
    return model._own_memory if account is None else memory_of(model.name, account)


def limiter_for(model: Model) -> Limiter:
    return model._limiter


def as_model(model: Model | str | Provider | Callable[[Request], Any]) -> Model:
    if isinstance(model, Model):
        return model
    return Model(model)


ProviderFactory: TypeAlias = Callable[[str, Model], Provider]

_registry: dict[str, ProviderFactory | Endpoint] = dict(ENDPOINTS)


def register_provider(name: str, source: ProviderFactory | Endpoint) -> None:
    """Makes ``name:MODEL`` work. A factory gets the model's name and the ``Model``, which holds the options."""
    if not isinstance(source, Endpoint) and not callable(source):
        raise OptionTypeError(
            f"The provider {name!r} must be an Endpoint or a factory, not this {type(source).__name__}. "
            "Give an address as Endpoint(base_url=...)."
        )
    _registry[name.lower()] = source


def is_from_factory(model: Model) -> bool:
    return isinstance(model.source, str) and callable(_registry.get(model.source.strip().partition(":")[0].lower()))


def make_provider(name: str, options: Model) -> Provider:
    prefix, _, model = name.strip().partition(":")
    prefix = prefix.lower()
    source = _registry.get(prefix)
    if source is None and prefix == "local":
        from .local.provider import LocalProvider

        return LocalProvider(model)
    if source is None or not model:
        known = ", ".join(sorted([*_registry, "local"]))
        problem = f"There is no provider {prefix!r}. " if model else ""
        raise ConfigurationError(f"{problem}Write the model as provider:name, not {name!r}. The providers are {known}.")
    if not isinstance(source, Endpoint):
        provider = source(model, options)
        if not isinstance(provider, Provider):
            raise OptionTypeError(f"The factory of {prefix!r} must return an instance of a subclass of Provider.")
        return provider
    _import_httpx()
    from .auth.access import HTTPOptions
    from .http import HTTPProvider

    reach = HTTPOptions(options.base_url, options.api_key, options.headers, options.timeout, options.http_client)
    return HTTPProvider(prefix, model, source, reach)


@cache
def _import_httpx() -> None:
    """Imports what a request needs, and no more, when the first model is made."""
    if "httpx" not in sys.modules:
        # httpx would import its own command line, with click, rich and pygments: an eighth of a cold start.
        sys.modules["httpx._main"] = None  # type: ignore[assignment]
        try:
            import_module("httpx")
        finally:
            sys.modules.pop("httpx._main", None)
    # httpx leaves these to the first request, where they would block the event loop for a tenth of a second.
    for name in ("httpcore", "anyio._backends._asyncio"):
        with suppress(ImportError):
            import_module(name)
