"""The errors of the tool loop."""

from agent_core import AgentError, IterationLimitError


class ToolError(AgentError):
    """Raise it in a tool to give the model exactly this text as the call's error."""


class ToolMissing(ToolError):
    """The agent has no tool of that name, or its source cannot be reached. It may be there again later."""


class Interrupted(ToolError):
    """A resumable tool has found that a crash caught it at a step which must not be repeated."""


class WorkflowChangedError(AgentError):
    """A workflow's code does not take the steps that it has on record. Nothing was run, and the record is whole."""


class ToolCallError(AgentError):
    """A tool failed, and the toolbox says ``on_error="halt"``. The tool's exception is the cause."""


class NoProgressError(IterationLimitError):
    """The model keeps making calls that are invalid, cut off or repeated."""


class DecisionError(AgentError, ValueError):
    """The call is not waiting for this decision."""
