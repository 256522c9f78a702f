"""The chat app's server: the page, JSON routes and AG-UI events."""

from agent_core.extend import require_extra

require_extra("The chat app", "chat", "starlette", "uvicorn", "sqlalchemy", "linkify_it")

from .app import chat_app  # noqa: E402
from .serving import serve  # noqa: E402

__all__ = ["chat_app", "serve"]
