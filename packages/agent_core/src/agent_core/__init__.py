"""Prompts, providers, typed output and conversations for LLM agents."""

from .agent import Agent
from .context.context import Context, ContextProtocol
from .context.costs import Prices
from .context.messages import Message, Timing, Usage
from .context.parts import Media, Part, Reasoning, Text
from .errors import (
    AgentError,
    BudgetError,
    ConfigurationError,
    ContextError,
    ContextOverflowError,
    GuardrailError,
    IterationLimitError,
    MissingRuntimeError,
    OutputError,
    PromptError,
    ProviderError,
    Retry,
)
from .events import (
    Compacted,
    Event,
    ModelFinished,
    ModelRestarted,
    OutputDelta,
    ReasoningDelta,
    Result,
    RunFinished,
    TextDelta,
)
from .prompt.template import Prompt
from .providers.embedder import Embedder
from .providers.model import Model
from .providers.profiles.profile import Profile
from .providers.protocol import Request
from .providers.settings import Settings
from .runtime.cache import ReplyCache
from .runtime.compaction import SlidingWindow, Summary, TokenWindow
from .runtime.costs import Budget
from .runtime.hooks import Hook
from .runtime.run import Run
from .runtime.streams import AsyncStream, Stream

__all__ = [
    "Agent",
    "AgentError",
    "AsyncStream",
    "Budget",
    "BudgetError",
    "Compacted",
    "ConfigurationError",
    "Context",
    "ContextError",
    "ContextOverflowError",
    "ContextProtocol",
    "Embedder",
    "Event",
    "GuardrailError",
    "Hook",
    "IterationLimitError",
    "Media",
    "Message",
    "MissingRuntimeError",
    "Model",
    "ModelFinished",
    "ModelRestarted",
    "OutputDelta",
    "OutputError",
    "Part",
    "Prices",
    "Profile",
    "Prompt",
    "PromptError",
    "ProviderError",
    "Reasoning",
    "ReasoningDelta",
    "ReplyCache",
    "Request",
    "Result",
    "Retry",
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
