"""Recorded tool calls, Hypothesis strategies for what models do, and checkers for what providers accept."""

from .histories import check_request
from .recorded_calls import RecordedCalls
from .strategies import arguments, awkward_values, replies, tool_calls

__all__ = ["RecordedCalls", "arguments", "awkward_values", "check_request", "replies", "tool_calls"]
