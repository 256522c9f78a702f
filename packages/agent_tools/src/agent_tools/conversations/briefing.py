"""Text that a stored conversation adds to its agent's instructions, such as what the user's front end shows."""

from __future__ import annotations

from attrs import evolve

from agent_core import Hook, Request, Run

BRIEFING = "tools.briefing"
"""Its state key. The state reaches whichever worker has the turn, and a hook of the caller's would not."""


class Briefing(Hook):
    def after_render(self, run: Run, request: Request) -> Request | None:
        text = run.context.state.get(BRIEFING)
        if not text or request.purpose != "reply":
            return None
        return evolve(request, instructions=f"{request.instructions}\n\n{text}".lstrip())
