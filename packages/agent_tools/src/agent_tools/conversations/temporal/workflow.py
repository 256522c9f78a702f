"""Temporal's workflows: one for a turn, and one for an alarm that starts a turn when it is due.

A turn's id is the conversation's, so Temporal allows one at a time. An alarm is never called off: one that finds
nothing due does nothing.
"""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ACTIVITY = "agent_core.run_turn"
RING = "agent_core.ring"

_HEARTBEAT_TIMEOUT = timedelta(seconds=15)
# An activity must have a limit, but a turn's real ones are the agent's, and a dead worker is found by its heartbeat.
_LONGEST_TURN = timedelta(days=30)
# Only a lost worker or database is tried again. The limit stops a turn that kills each worker that takes it.
_RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=30), maximum_attempts=20)


# The sandbox would import this whole package again for each turn, to guard one call.
@workflow.defn(name="agent_core.Turn", sandboxed=False)
class TurnWorkflow:
    @workflow.run
    async def run(self, turn_id: str) -> None:
        # A worker that stops hands the turn back, which is no failed attempt.
        while await workflow.execute_activity(
            ACTIVITY,
            turn_id,
            start_to_close_timeout=_LONGEST_TURN,
            heartbeat_timeout=_HEARTBEAT_TIMEOUT,
            retry_policy=_RETRIES,
        ):
            pass


@workflow.defn(name="agent_core.Alarm", sandboxed=False)
class AlarmWorkflow:
    @workflow.run
    async def run(self, key: str, when: float) -> None:
        if (seconds := when - workflow.time()) > 0:
            await workflow.sleep(seconds)
        # It is tried again for as long as the conversation is busy.
        retries = RetryPolicy(initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=10))
        await workflow.execute_activity(
            RING, args=[key, when], start_to_close_timeout=_HEARTBEAT_TIMEOUT, retry_policy=retries
        )
