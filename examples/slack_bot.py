"""A Slack bot with a conversation for each thread. A refund waits for a manager, whatever is said meanwhile.

pip install ".[chat]" slack_sdk
export ANTHROPIC_API_KEY=... SLACK_BOT_TOKEN=... SLACK_SIGNING_SECRET=... SLACK_MANAGERS=U123,U456
uvicorn examples.slack_bot:app

Subscribe the app to app_mention at /events, and give /actions as its address for interactivity.
"""

import asyncio
import json
import os
from contextlib import suppress
from html import escape
from urllib.parse import parse_qs

from slack_sdk import WebClient
from slack_sdk.signature import SignatureVerifier
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agent_core import Agent, Hook
from agent_tools import Conversations, DecisionError, calls, tool
from agent_tools.conversations import ConversationBusyError

slack = WebClient(os.environ["SLACK_BOT_TOKEN"], base_url=os.environ.get("SLACK_API_URL", WebClient.BASE_URL))
verifier = SignatureVerifier(os.environ["SLACK_SIGNING_SECRET"])
MANAGERS = os.environ["SLACK_MANAGERS"].split(",")


@tool(needs_approval=True)
def refund(order: int) -> str:
    """Refunds an order."""
    return f"Order {order} is refunded."


def plain(text):
    return {"type": "plain_text", "text": text}


class Reply(Hook):
    """It posts the outcome of each run, whichever process ran it and whoever began it."""

    async def after_run(self, run, result):
        for call in calls(result.context):
            if call.waiting_for == "approval":
                value = json.dumps([run.conversation_id, call.id])
                buttons = [
                    {"type": "button", "text": plain(action), "action_id": action, "value": value}
                    for action in ("Approve", "Deny")
                ]
                question = {"type": "section", "text": plain(f"{call.name} {json.dumps(call.arguments)}?")}
                await self.post(run, "A manager must decide.", [question, {"type": "actions", "elements": buttons}])
        if result.status != "paused":
            await self.post(run, result.text)

    async def on_error(self, run, error):
        await self.post(run, "Something went wrong. Please ask again.")

    async def post(self, run, text, blocks=None):
        channel, thread = run.conversation_id.split("/")
        text = escape(text, quote=False)  # Or the model could write @channel.
        await asyncio.to_thread(slack.chat_postMessage, channel=channel, thread_ts=thread, text=text, blocks=blocks)


agent = Agent("anthropic:claude-sonnet-5-5", instructions="Help with orders.", tools=[refund], hooks=[Reply()])
store = Conversations(agent, "sqlite:///slack.db")


async def signed_body(request):
    body = await request.body()
    with suppress(ValueError):
        if verifier.is_valid_request(body, dict(request.headers)):
            return body.decode()
    raise HTTPException(401)


async def events(request):
    """Slack wants an answer in 3 seconds and otherwise sends the event again, which the key makes harmless."""
    sent = json.loads(await signed_body(request))
    event = sent.get("event", {})
    if event.get("type") == "app_mention" and "bot_id" not in event:
        id = f"{event['channel']}/{event.get('thread_ts', event['ts'])}"
        chat = await asyncio.to_thread(store.open, id, owner=sent["team_id"])
        await asyncio.to_thread(chat.enqueue, event["text"], key=sent["event_id"])
    return JSONResponse({"challenge": sent.get("challenge")})


async def actions(request):
    click = json.loads(parse_qs(await signed_body(request))["payload"][0])
    action, user = click["actions"][0], click["user"]["id"]
    if user not in MANAGERS:
        raise HTTPException(403)
    id, call_id = json.loads(action["value"])
    chat = await asyncio.to_thread(store.get, id, owner=click["team"]["id"])
    try:
        await asyncio.to_thread(chat.approve if action["action_id"] == "Approve" else chat.deny, call_id, by=user)
        if await asyncio.to_thread(lambda: chat.status) != "waiting":
            await chat.astart()
    except (DecisionError, ConversationBusyError):  # Slack tells whoever clicked that it did not work.
        raise HTTPException(409) from None
    return Response()


routes = [Route("/events", events, methods=["POST"]), Route("/actions", actions, methods=["POST"])]
app = Starlette(routes=routes, lifespan=store.lifespan)
