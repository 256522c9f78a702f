"""How a remote server's requests are authorized. The flows are the SDK's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from attrs import evolve, frozen

from agent_core import ConfigurationError

from .transports import MCPServerError, Remote, Target

if TYPE_CHECKING:
    import httpx2
    from mcp.client.oauth import FileOAuthStore, OAuthApp, ServerSettings, UserAuth

Auth: TypeAlias = 'Literal["oauth"] | httpx2.Auth | OAuthApp'
OwnerOf: TypeAlias = Callable[[Any], str | None]


@frozen
class SignIn:
    """A server to which each owner of a service signs in."""

    app: OAuthApp
    remote: Remote
    owner_of: OwnerOf | None

    def owner_in(self, server: str, deps: Any) -> str:
        owner = self.owner_of(deps) if self.owner_of else deps
        if not isinstance(owner, str) or not owner:
            raise MCPServerError(
                f"Each owner signs in to the MCP server {server!r}, and this run has none. "
                "Pass the owner's id as deps, or give the server an owner function that finds it in them."
            )
        return owner

    def target(self, owner: str) -> Remote:
        return evolve(self.remote, auth=self.app.auth(self.remote.url, user_id=owner))


def user_auth(target: Target | None) -> UserAuth | None:
    """What holds a person's tokens for the server, if a person signs in to it."""
    from mcp.client.oauth import BrowserAuth, UserAuth

    if not isinstance(target, Remote):
        return None
    if isinstance(target.auth, BrowserAuth):
        return target.auth.for_server(target.url)
    return target.auth if isinstance(target.auth, UserAuth) else None


@contextmanager
def explained(server: str, target: Target) -> Iterator[None]:
    from mcp.client.oauth import OAuthError

    try:
        yield
    except (OAuthError, ValueError) as error:
        reason = target.redact(str(error))
        raise MCPServerError(f"Signing in to the MCP server {server!r} failed: {reason}. Start again.") from None


def authorized(remote: Remote, auth: Auth, owner_of: OwnerOf | None) -> Remote | SignIn:
    """The remote with its auth, or what makes one for each owner."""
    import httpx2
    from mcp.client.oauth import OAuthApp

    if isinstance(auth, OAuthApp):
        return SignIn(auth, remote, owner_of)
    if auth == "oauth":
        return evolve(remote, auth=_browser_auth())
    if isinstance(auth, httpx2.Auth):
        return evolve(remote, auth=auth)
    raise ConfigurationError(  # It is not quoted, because it may be a token.
        'An MCP server\'s auth must be "oauth", or an OAuthApp or auth object from mcp.client.oauth. '
        "A fixed token goes in headers"
    )


def _browser_auth(settings: dict[str, ServerSettings] | None = None) -> httpx2.Auth:
    """For the person at this machine."""
    from mcp.client.oauth import BrowserAuth

    return BrowserAuth("agent-core", store=_local_tokens(), server_settings=settings)


def page_auth() -> dict[str, Any]:
    """A server's options for that person's chat page. It has the same tokens, but opens no browser by itself."""
    from mcp.client.oauth import OAuthApp

    return {"auth": OAuthApp("agent-core", store=_local_tokens()), "owner": lambda deps: "local"}


def _local_tokens() -> FileOAuthStore:
    """In a file that only this user can read."""
    import click
    from mcp.client.oauth import FileOAuthStore

    return FileOAuthStore(Path(click.get_app_dir("agent-core"), "oauth"), encryption_key=None)


def configured_auth(url: str, fields: dict[str, str], scopes: list[str] | None) -> httpx2.Auth:
    """From a configuration file's "oauth" object. Its errors quote no value."""
    from mcp.client.oauth import ClientCredentialsAuth, RegisteredClient, ServerSettings

    client_id, secret, issuer = fields["clientid"], fields["clientsecret"] or None, fields["issuer"]
    if client_id and not issuer:
        raise ValueError('its "clientId" needs an "issuer": the authorization server that the client belongs to')
    if fields["granttype"] == "clientcredentials":
        if not client_id or not secret:
            raise ValueError('client credentials need a "clientId" and a "clientSecret"')
        return ClientCredentialsAuth(url, issuer=issuer, client_id=client_id, client_secret=secret, scopes=scopes or [])
    if fields["granttype"] not in ("", "authorizationcode"):
        raise ValueError('its "grantType" is not authorization_code or client_credentials')
    client = RegisteredClient(issuer=issuer, client_id=client_id, client_secret=secret) if client_id else None
    redirect = fields["redirecturi"] or None
    # One fixed address is safe where the issuer is fixed too.
    settings = ServerSettings(
        client=client,
        issuer=issuer or None,
        scopes=scopes,
        redirect_uri=redirect,
        allow_fixed_redirect_uri=bool(issuer),
    )
    return _browser_auth({url: settings})
