"""Conversations that are stored as they happen, and so survive a crash."""

from .conversation import Conversation
from .conversations import Conversations, include_name
from .errors import ConversationBusyError, ConversationNotFoundError, StoreError
from .info import ConversationInfo, Fact, ModelUsage, Page, Snapshot, Step, ToolUsage, UsageReport, Versions

__all__ = [
    "Conversation",
    "ConversationBusyError",
    "ConversationInfo",
    "ConversationNotFoundError",
    "Conversations",
    "Fact",
    "ModelUsage",
    "Page",
    "Snapshot",
    "Step",
    "StoreError",
    "ToolUsage",
    "UsageReport",
    "Versions",
    "include_name",
]
