"""Prompts, providers, typed output and conversations for LLM agents."""

from .agent import Agent
from .budget import Budget
from .compaction import SlidingWindow, Summary, TokenWindow
from .context import Context, ContextProtocol
from .errors import (
    AgentError,
    BudgetError,
    ConfigurationError,
    ContextError,
    ContextOverflowError,
    IterationLimitError,
    MissingRuntimeError,
    OutputError,
    PromptError,
    ProviderError,
)
from .events import Event, ModelFinished, ModelRestarted, ReasoningDelta, Result, RunFinished, TextDelta
from .hooks import Hook
from .messages import Message, Timing, Usage
from .model import Model
from .parts import Media, Part, Reasoning, Text
from .prompt import Prompt
from .request import Request, Settings
from .run import Run
from .stream import AsyncStream, Stream

__all__ = [
    "Agent",
    "AgentError",
    "AsyncStream",
    "Budget",
    "BudgetError",
    "ConfigurationError",
    "Context",
    "ContextError",
    "ContextOverflowError",
    "ContextProtocol",
    "Event",
    "Hook",
    "IterationLimitError",
    "Media",
    "Message",
    "MissingRuntimeError",
    "Model",
    "ModelFinished",
    "ModelRestarted",
    "OutputError",
    "Part",
    "Prompt",
    "PromptError",
    "ProviderError",
    "Reasoning",
    "ReasoningDelta",
    "Request",
    "Result",
    "Run",
    "RunFinished",
    "Settings",
    "SlidingWindow",
    "Stream",
    "Summary",
    "Text",
    "TextDelta",
    "Timing",
    "TokenWindow",
    "Usage",
]
