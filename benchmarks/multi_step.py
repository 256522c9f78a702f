"""Give an agent with default settings jobs of several steps, and check what it did and what it answered.

python -m benchmarks.multi_step
python -m benchmarks.multi_step --model llamacpp:smollm3 --base-url http://127.0.0.1:8080
python -m benchmarks.multi_step --model local:HuggingFaceTB/SmolLM3-3B lamp
"""

import argparse
import json
import re
import tempfile
from pathlib import Path

from attrs import evolve

from agent_core import Agent, AgentError, Context, Model
from agent_tools import Tool, calls

from .jobs import Job, held_out, tuning

SETS = {"held-out": held_out.JOBS, "tuning": tuning.JOBS}
BY_NAME = {make.__name__: make for jobs in SETS.values() for make in jobs}


def attempt(model: Model, job: Job) -> tuple[bool, int]:
    """Whether the job was finished, and how many calls it had that the user did not ask for. Prints the conversation.

    A job is finished if its answer and its effect are right and no call was repeated.
    """
    agent, context, answer, unasked = Agent(model, tools=job.tools), Context(), "", 0
    for turn in job.turns:
        print(f"> {turn}", flush=True)
        earlier = len(calls(context))
        try:
            result = agent.run(turn, context=context)
            context, answer = result.context, result.text
        except AgentError as error:
            print(f"  {error}")
            context, answer = error.context or context, ""
        for call in calls(context)[earlier:]:
            is_asked = job.is_asked_for(call.name, call.arguments)
            unasked += not is_asked
            mark = "" if is_asked else "UNASKED "
            print(f"  {mark}{call.name} {json.dumps(call.arguments)}: {call.status}, {call.result!r}")
        print(f"  {answer!r}", flush=True)
    answered = re.search(job.expected, answer, re.IGNORECASE) is not None
    return answered and job.took_effect() and not repeats_a_call(context), unasked


def undeclared(job: Job) -> Job:
    return job._replace(tools=[evolve(t, read_only=False) if isinstance(t, Tool) else t for t in job.tools])


def repeats_a_call(context: Context) -> bool:
    """Reading a file again after changing it is no repeat, as the result differs."""
    made = [json.dumps([call.name, call.arguments, call.result], sort_keys=True) for call in calls(context)]
    return len(set(made)) < len(made)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--base-url")
    parser.add_argument("--set", choices=SETS, default="held-out")
    parser.add_argument("--reasoning", help="an effort, such as none")
    parser.add_argument("--undeclared", action="store_true", help="do not declare the jobs' lookups read_only")
    parser.add_argument("names", nargs="*", help="only these jobs, from either set")
    options = parser.parse_args(argv)
    if unknown := set(options.names) - BY_NAME.keys():
        parser.error(f"There is no job named {min(unknown)}. The jobs are {', '.join(BY_NAME)}.")

    settings = {"reasoning": options.reasoning} if options.reasoning else {}
    model = Model(options.model, base_url=options.base_url, settings=settings)
    chosen = [BY_NAME[name] for name in options.names] or SETS[options.set]
    finished = unasked = 0
    for make in chosen:
        with tempfile.TemporaryDirectory() as folder:
            job = make(Path(folder))
            verdict, count = attempt(model, undeclared(job) if options.undeclared else job)
        finished, unasked = finished + verdict, unasked + count
        print(f"{'finished' if verdict else 'FAILED'}: {make.__name__} ({job.kind})\n", flush=True)
    print(f"Calls that were not asked for: {unasked}")
    print(f"{finished} of {len(chosen)}")


if __name__ == "__main__":
    main()
