"""The chat app's server: the page, JSON routes, and the protocols of other front ends."""

from agent_core.extend.plumbing import require_extra

require_extra("The chat app", "chat", "starlette", "uvicorn", "sqlalchemy", "linkify_it")

from .app import ag_ui_response, ai_sdk_response, chat_app, serve  # noqa: E402

__all__ = ["ag_ui_response", "ai_sdk_response", "chat_app", "serve"]
