"""Researches a question about a git repository through two MCP servers, and checks the evidence that it is given.

pip install ".[mcp]" mcp-server-git      # and Node.js, for the filesystem server
python examples/research_agent.py REPOSITORY "Why was the retry limit changed?" --model anthropic:claude-sonnet-5-5
"""

import argparse
import re
import shutil
import sys
from pathlib import Path

from attrs import frozen

from agent_core import Agent, AgentError, ContextProtocol, Model, Prompt, RunFinished
from agent_tools import CallStarted, MCPServer, calls

INSTRUCTIONS = Prompt(
    "You research questions about the git repository at {{ repository }}. Read its files and its history before you "
    "answer. Support each claim with a short quote, copied exactly from what a tool returned."
)


@frozen
class Finding:
    claim: str
    source: str
    quote: str


@frozen
class Report:
    answer: str
    findings: list[Finding]


def servers(repository: Path) -> list[MCPServer]:
    """Only their reading tools are offered, so nothing needs approval."""
    installed = shutil.which("mcp-server-filesystem")
    program, *args = [installed] if installed else ["npx", "-y", "@modelcontextprotocol/server-filesystem"]
    git = ["-m", "mcp_server_git", "--repository", repository]
    reading = ["list_directory", "search_files", "read_text_file"]
    # There is no answer without them, so the run waits even while npx downloads one.
    return [
        MCPServer.stdio("git", sys.executable, git, only=["git_log", "git_show"], wait=60),
        MCPServer.stdio("fs", program, [*args, repository], only=reading, wait=60),
    ]


def was_read(quote: str, context: ContextProtocol) -> bool:
    """Whether a tool really returned these words. A model may invent a quote."""
    pattern = r"\s+".join(map(re.escape, quote.split()))
    return bool(pattern) and any(re.search(pattern, str(c.result)) for c in calls(context) if c.status == "ok")


def main() -> None:
    parser = argparse.ArgumentParser(description="Research a question about a git repository.")
    parser.add_argument("repository", type=lambda path: Path(path).resolve())
    parser.add_argument("question")
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url")
    options = parser.parse_args()

    model = Model(options.model, base_url=options.base_url)
    agent = Agent(model, instructions=INSTRUCTIONS, tools=servers(options.repository), output=Report, max_iterations=30)
    for event in agent.stream(options.question, variables={"repository": str(options.repository)}):
        if isinstance(event, CallStarted):
            print(f"{event.call.name} {event.call.arguments}", file=sys.stderr)
        elif isinstance(event, RunFinished):
            print(event.result.output.answer)
            for finding in event.result.output.findings:
                mark = "checked" if was_read(finding.quote, event.result.context) else "NOT FOUND in what was read"
                print(f"- {finding.claim}\n  {finding.source}: {finding.quote!r} ({mark})")


if __name__ == "__main__":
    try:
        main()
    except AgentError as error:
        sys.exit(str(error))
