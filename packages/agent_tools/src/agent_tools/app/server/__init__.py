"""The chat app's server: the page, JSON routes and AG-UI events."""

from importlib.util import find_spec

from agent_core import ConfigurationError
from agent_core.extend import install_hint

if _missing := [name for name in ("starlette", "uvicorn", "sqlalchemy", "linkify_it") if not find_spec(name)]:
    raise ConfigurationError(f"The chat app needs {', '.join(_missing)}. {install_hint('chat')}")

from .app import chat_app
from .serving import serve

__all__ = ["chat_app", "serve"]
