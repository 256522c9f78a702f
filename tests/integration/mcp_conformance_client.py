"""The client that the MCP conformance suite starts. It calls every tool of the server at the given URL.

The suite names the scenario, and the credentials that a user would have been given, in the environment.
"""

import asyncio
import json
import os
import sys
import time
import webbrowser

import httpx2
import jwt
from mcp.client import oauth

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import MCPServer, ToolCall, calls

URL = sys.argv[-1]
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"].removeprefix("auth/")
GIVEN = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))

# The suite's authorization server asks nothing, so following its redirects is all that a browser would do.
webbrowser.open = lambda url: httpx2.get(url, follow_redirects=True, trust_env=False)


def issuer():
    """A user is told it with the credentials, but the suite leaves it to be discovered."""
    return asyncio.run(oauth.BrowserAuth("suite").for_server(URL).discover()).authorization_server.issuer


async def assertion(audience):
    claims = {"iss": GIVEN["client_id"], "sub": GIVEN["client_id"], "aud": audience, "exp": int(time.time()) + 60}
    return jwt.encode(claims, GIVEN["private_key_pem"], GIVEN["signing_algorithm"])


async def exchanged_identity(grant):
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "requested_token_type": "urn:ietf:params:oauth:token-type:id-jag",
        "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
        "subject_token": GIVEN["idp_id_token"],
        "client_id": GIVEN["idp_client_id"],
        "audience": grant.issuer,
        "resource": grant.resource,
    }
    async with httpx2.AsyncClient() as client:
        return (await client.post(GIVEN["idp_token_endpoint"], data=form)).json()["access_token"]


def with_settings(**settings):
    document = "https://conformance-test.local/client-metadata.json" if SCENARIO == "basic-cimd" else None
    settings = {URL: oauth.ServerSettings(**settings)}
    return oauth.BrowserAuth("suite", client_metadata_url=document, server_settings=settings)


def registered(**options):
    credentials = {name: GIVEN[name] for name in ("client_id", "client_secret")}
    return oauth.RegisteredClient(issuer=issuer(), **credentials, **options)


def auth():
    match SCENARIO:
        case "client-credentials-basic" | "client-credentials-jwt":
            proof = {"assertion_provider": assertion}
            if "client_secret" in GIVEN:
                proof = {"client_secret": GIVEN["client_secret"]}
            return oauth.ClientCredentialsAuth(URL, issuer=issuer(), client_id=GIVEN["client_id"], scopes=[], **proof)
        case "pre-registration":
            return with_settings(client=registered())
        case "basic-cimd":
            return with_settings(allow_fixed_redirect_uri=True)
        case "cross-app-access-complete-flow":
            client = registered(token_endpoint_auth_method="client_secret_basic")
            return with_settings(client=client, grant=oauth.jwt_bearer(exchanged_identity), scopes=[])
    return "oauth"


def call_all(request):
    tools = request.extra_body.get("tools", ())
    return [ToolCall("", tool["name"], {"a": 2, "b": 3}) for tool in tools if tool["name"] != "read_result"] or "None"


with MCPServer.http(
    "suite", URL, auth=auth(), on_question=lambda question: {}, wait=60, needs_approval=False
) as server:
    result = Agent(ScriptedModel(call_all, "Done"), tools=[server]).run("Go")
    print(server.status, [(call.status, call.result) for call in calls(result.context)], file=sys.stderr)
    failed = server.status.state != "connected" or any(call.status != "ok" for call in calls(result.context))
sys.exit(failed)
