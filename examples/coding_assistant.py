"""Works on the code in the current folder, and asks before it changes a file or runs a command.

    python examples/coding_assistant.py "Make the failing test pass" --model anthropic:claude-sonnet-5-5

With --sandbox it asks nothing, and its commands can change only this folder. It needs the tools extra.
"""

import argparse
import json
import sys

from agent_core import Agent, AgentError, ContextProtocol, RunFinished
from agent_tools import Call, CallFinished, Sandbox, approve, calls, deny, files, terminal

INSTRUCTIONS = "You are a careful programmer. Read before you edit, make the smallest change, and run the tests."


def decide(context: ContextProtocol, call: Call) -> ContextProtocol:
    # JSON spells out control characters, so that the arguments cannot redraw the question.
    print(call.name, json.dumps(call.arguments, indent=2))
    answer = input("Type y to run it, or say what to do instead: ").strip()
    return approve(context, call.id) if answer.lower() == "y" else deny(context, call.id, reason=answer)


def work(task: str, model: str, sandbox: Sandbox | None) -> str:
    asks = sandbox is None
    tools = [files(".", needs_approval=asks), terminal(".", timeout=120, needs_approval=asks, sandbox=sandbox)]
    agent = Agent(model, instructions=INSTRUCTIONS, tools=tools, max_iterations=40)
    stream = agent.stream(task)
    while True:
        for event in stream:
            if isinstance(event, CallFinished):
                print(f"{event.call.name!r}: {event.call.status}")
            elif isinstance(event, RunFinished):
                result = event.result
        if result.status != "paused":
            return result.text
        # The context is all that a paused run leaves. It could be saved here, and decided tomorrow.
        context = result.context
        for call in calls(context):
            if call.waiting_for == "approval":
                context = decide(context, call)
        stream = agent.stream(context=context)


def main() -> None:
    parser = argparse.ArgumentParser(description="Works on the code in the current folder.")
    parser.add_argument("task")
    parser.add_argument("--model", default="anthropic:claude-sonnet-5-5")
    parser.add_argument("--sandbox", action="store_const", const=Sandbox(), help="work unasked, in a sandbox")
    options = parser.parse_args()
    try:
        answer = work(options.task, options.model, options.sandbox)
    except AgentError as error:
        sys.exit(f"Error: {error}")
    except (EOFError, KeyboardInterrupt):
        sys.exit("\nStopped.")
    print("".join(character for character in answer if character.isprintable() or character in "\n\t"))


if __name__ == "__main__":
    main()
