"""Tool calls that a model writes as text: one module a format, and a streaming parser over them all."""

from .formats import register_text_format
from .parser import TextCallParser
from .reader import TextCall, Thought

__all__ = ["TextCall", "TextCallParser", "Thought", "register_text_format"]
