"""The commands and their options. Each imports what it needs when it runs, so that ``--help`` is quick."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from attrs import evolve

from agent_core import Agent, ConfigurationError, ReplyCache
from agent_core.extend.plumbing import require_extra

from .options import ModelOptions, Options, database_at

if TYPE_CHECKING:
    from ...conversations import Conversations

CommandT = TypeVar("CommandT", bound=Callable[..., Any])

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FILE_OR_PIPE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
_NEW_FILE = click.Path(dir_okay=False, path_type=Path)
_POSITIVE = click.FloatRange(0, min_open=True)
_TOOLS_HELP = "Comma-separated: files, web, terminal, planning, a plugin or its category, or none."
_model = click.option(
    "--model", "-m", metavar="PROVIDER:NAME", help="Else AGENT_MODEL, a provider with a key, or local."
)
_base_url = click.option("--base-url", metavar="URL", help="The address of the model's server.")
_AGENT_OPTIONS = [
    _model,
    _base_url,
    click.option("--tools", "-t", metavar="NAMES", multiple=True, help=_TOOLS_HELP),
    click.option("--documents", metavar="FOLDER", type=_FOLDER, multiple=True, help="Search and cite its files."),
    click.option("--memory", is_flag=True, help="Remember facts between conversations, in the store's database."),
    click.option("--openapi", metavar="FILE", multiple=True, help="Add the operations of this API description."),
    click.option("--openapi-url", metavar="URL", help="The address of that API, in place of the description's."),
    click.option(
        "--openapi-header",
        metavar="'NAME: VALUE'",
        multiple=True,
        help="Send it to that API. ${VARIABLE} is filled in.",
    ),
    click.option("--mcp", metavar="FILE", type=_FILE, multiple=True, help="Add the servers of an MCP config file."),
    click.option(
        "--mcp-approval",
        type=click.Choice(["writes", "all", "none"], case_sensitive=False),
        help="Which MCP tools ask first. By default, those that are not declared read-only.",
    ),
    click.option("--mcp-wait", metavar="SECONDS", type=_POSITIVE, help="A turn's longest wait for MCP servers."),
    click.option("--allow-host", metavar="HOST[:PORT]", multiple=True, help="Let web reach this private host."),
    click.option("--yes", "-y", is_flag=True, help="Run commands, writes and MCP tools without asking."),
    click.option(
        "--guard/--no-guard",
        default=None,
        help="After an untrusted result, ask about each call that is not read-only, even with --yes; or about none.",
    ),
    click.option("--sandbox", is_flag=True, help="Give the model a terminal in a sandbox, which needs no approval."),
    click.option("--sandbox-read", metavar="PATH", multiple=True, help="Let the sandbox read this too."),
    click.option("--sandbox-write", metavar="PATH", multiple=True, help="Let the sandbox write here too."),
    click.option("--sandbox-network", is_flag=True, help="Let the sandbox use the network."),
    click.option(
        "--max-command-time", metavar="SECONDS", type=_POSITIVE, help="The most for a command; 600 by default."
    ),
    click.option("--agent", metavar="MODULE:NAME", help="Use your own Agent. --tools and --mcp add to its tools."),
    click.option("--instructions", metavar="TEXT", help="The system prompt."),
    click.option("--no-project", is_flag=True, help="Do not read the project's AGENTS.md and skills."),
    click.option("--max-iterations", metavar="N", type=click.IntRange(1), help="The most model calls in one turn."),
]
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_db = click.option("--db", metavar="URL", envvar="AGENT_CORE_DB", help="A SQLite file, or a postgresql:// URL.")
_task_queue = click.option("--task-queue", metavar="NAME", help="Names the workers. By default, after the agent.")


def _agent_options(command: CommandT) -> CommandT:
    for option in reversed(_AGENT_OPTIONS):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="agent-core-tools", prog_name="agent-core")
def cli() -> None:
    """LLM agents with tools, on any model.

    Set AGENT_CORE_DEBUG=1 to see logs and tracebacks.
    """


@cli.command()
@click.argument("prompt", nargs=-1)
@_agent_options
@click.option("--attach", "-a", metavar="FILE", type=_FILE, multiple=True, help="Send an image or a file too.")
@_json
@click.option("--each", metavar="FILE", type=_FILE_OR_PIPE, help="Run once for each row of JSON, CSV or a workbook.")
@click.option("--header", metavar="LINE", type=click.IntRange(0), help="Where that table's header is; 0 for none.")
@click.option("--sheet", metavar="NAME", help="Which sheet of that workbook.")
@click.option("--concurrency", metavar="N", type=click.IntRange(1), default=32, help="Rows at once; 32 by default.")
@click.option("--per-minute", metavar="N", type=_POSITIVE, help="The most requests a minute to the model.")
@click.option("--cache", metavar="FILE", type=_NEW_FILE, help="Keep replies here, and pay for none twice.")
def run(
    prompt: tuple[str, ...],
    attach: tuple[Path, ...],
    as_json: bool,
    each: Path | None,
    header: int | None,
    sheet: str | None,
    concurrency: int,
    per_minute: float | None,
    cache: Path | None,
    **options: Any,
) -> int:
    """Answer one prompt, or one for each row of a file.

    Piped input goes before PROMPT, and so does a row of --each, unless PROMPT names its fields, as in {{ title }}.
    Without --tools, --mcp or --agent, the model can read the current folder.
    """
    from .run import answer, read_input
    from .screen import own_output

    def make_agent() -> Agent[Any]:
        agent = _agent(Options(**options, is_attended=not each), switchable=False)
        if per_minute:
            agent = agent.copy(model=evolve(agent.model, per_minute=per_minute))
        if cache:
            agent = agent.copy(hooks=[*agent.hooks, ReplyCache(cache)])
        return agent

    if each:
        from .each import Question, answer_each
        from .input_file import read_rows

        question = Question.of(prompt, attach)
        rows = read_rows(each, header, sheet)
        with own_output() as output:
            agent = make_agent()
            return answer_each(
                agent, rows, question, concurrency=concurrency, approve_all=options["yes"], output=output
            )
    input = read_input(prompt, attach)
    with own_output() as output:
        return answer(make_agent(), input, approve_all=options["yes"], as_json=as_json, output=output)


@cli.command()
@_agent_options
@_db
@click.option("--continue", "-c", "latest", is_flag=True, help="Continue this folder's latest conversation.")
@click.option("--conversation", metavar="ID", help="Continue this conversation.")
@click.option("--no-save", is_flag=True, help="Store nothing.")
def chat(db: str | None, latest: bool, conversation: str | None, no_save: bool, **options: Any) -> None:
    """Chat in the terminal."""
    if no_save and (latest or conversation):
        raise click.UsageError("--no-save cannot continue a stored conversation.")
    if no_save and options["memory"]:
        raise click.UsageError("--no-save stores nothing, so it cannot go with --memory.")
    from .chat import TerminalChat, latest_here

    agent, store = _agent(Options(**options, db=db, is_attended=True), switchable=True), None
    try:
        store = None if no_save else _store(agent, db, task_queue="terminal")  # No worker resumes its turns unseen.
    except ConfigurationError as error:  # The chat extra is missing, and nothing that was asked for needs it.
        if db or latest or conversation:
            raise
        _say(f"This chat will not be stored. {error}")
    if latest and store and not conversation:
        conversation = latest_here(store)
    terminal = TerminalChat(agent, store, approve_all=options["yes"])
    if conversation:
        terminal.open(conversation, keep_model=bool(options["model"]))
    terminal.converse()


@cli.command()
@_agent_options
@_db
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", default=8000, help="8000 by default; 0 for any.")
@click.option("--token", metavar="TEXT", envvar="AGENT_CORE_TOKEN", help="The access token. By default a new one.")
@click.option("--also-model", metavar="PROVIDER:NAME", multiple=True, help="Another choice in the model picker.")
@click.option("--temporal", metavar="HOST:PORT", help="Run turns on workers, through this Temporal server.")
@_task_queue
def serve(
    db: str | None,
    port: int,
    token: str | None,
    also_model: tuple[str, ...],
    temporal: str | None,
    task_queue: str | None,
    **options: Any,
) -> None:
    """Serve the chat page on 127.0.0.1."""
    from .. import server

    chosen = Options(**options, db=db, has_page=True)
    agent = _agent(chosen, switchable=True)
    store = _store(agent, db, temporal=temporal, task_queue=task_queue or _default_queue(agent, db, temporal))
    with _until_stopped():
        server.serve(store, port=port, token=token, models=chosen.other_models(agent, also_model), works=not temporal)


@cli.command()
@_agent_options
@_db
@click.option("--also-model", metavar="PROVIDER:NAME", multiple=True, help="Another model that turns may name.")
@click.option("--temporal", metavar="HOST:PORT", help="Run Temporal's turns too.")
@_task_queue
def worker(
    db: str | None, also_model: tuple[str, ...], temporal: str | None, task_queue: str | None, **options: Any
) -> None:
    """Run stored conversations' turns as they fall due."""
    from ...conversations.conversations import queue_of

    chosen, where = Options(**options, db=db), f" at {temporal}" if temporal else ""
    agent = _agent(chosen, switchable=True)
    store = _store(agent, db, temporal=temporal, task_queue=task_queue or _default_queue(agent, db, temporal))
    with _until_stopped():
        store.work(
            models=chosen.other_models(agent, also_model),
            on_ready=lambda: click.echo(f"Working on the task queue {queue_of(store)}{where}.", err=True),
        )


@cli.command()
@click.argument("id", required=False)
@_db
@click.option("--owner", metavar="NAME", help="Only this owner's conversations.")
@click.option("--status", type=click.Choice(["failed", "waiting", "unfinished", "running", "idle"]), help="Only these.")
@click.option("--inbox", is_flag=True, help="List the calls that wait for a decision.")
@click.option("--step", metavar="N", type=click.IntRange(1), help="Show this step's request, and what has changed.")
@click.option("--find", metavar="TEXT", help="Say which steps' requests held this text.")
@click.option("--page", is_flag=True, help="Serve a page on 127.0.0.1, and print its address.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="Implies --page. By default any.")
def inspect(
    id: str | None,
    db: str | None,
    owner: str | None,
    status: Any,
    inbox: bool,
    step: int | None,
    find: str | None,
    page: bool,
    port: int | None,
) -> None:
    """List stored conversations by status, or show what happened in one."""
    if id is None and (step or find):
        raise click.UsageError("--step and --find need a conversation's ID.")
    store = _store(Agent(str), db, migrate=False)  # No turn runs, so any model will do.
    from . import inspect as shown

    chat = None if id is None else shown.find(store, id, owner)
    if page or port is not None:
        from ..inspector.page import serve

        with _until_stopped():
            serve(store, port or 0, chat)
    elif chat:
        shown.show_conversation(chat, step, find)
    elif inbox:
        shown.show_inbox(store, owner)
    else:
        shown.show_list(store, status, owner)


@cli.command()
@_agent_options
@click.option("--tools-only", is_flag=True, help="Offer the tools themselves, which needs no model.")
@click.option("--description", metavar="TEXT", default="", help="What the server is for, in words for the client.")
@click.option("--http", is_flag=True, help="Serve streamable HTTP on 127.0.0.1, in place of stdio.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="Implies --http. 8000 by default; 0 for any.")
@click.option("--token", metavar="TEXT", envvar="AGENT_CORE_TOKEN", help="The token for HTTP. By default a new one.")
@click.option("--no-token", is_flag=True, help="Let any program on this machine in.")
def mcp(
    tools_only: bool, description: str, http: bool, port: int | None, token: str | None, no_token: bool, **options: Any
) -> None:
    """Offer the agent, or its tools, as an MCP server."""
    from ..mcp import mcp_server

    with redirect_stdout(sys.stderr):  # The user's module may print, and standard output is the protocol's.
        chosen = Options(**options)
        served = chosen.toolbox() if tools_only else _agent(chosen, switchable=False)
    server = mcp_server(served, description=description, token=False if no_token else token)
    if not http and port is None:
        server.run()
        return
    if not token and not no_token:
        click.echo(f"Clients must send the header Authorization: Bearer {server.token}", err=True)
    with _until_stopped():
        server.run("streamable-http", port=8000 if port is None else port)


@cli.command()
@_agent_options
@_json
def tools(as_json: bool, **options: Any) -> int:
    """List tools, with their sources and schemas."""
    from .tool_list import list_tools

    return list_tools(Options(**options), as_json=as_json)


@cli.command()
@_model
@_base_url
@click.option("--agent", metavar="MODULE:NAME", help="Check the model of your own Agent, with its settings.")
@click.option("--timeout", metavar="SECONDS", type=_POSITIVE, default=120, help="The wait for a reply; 120 by default.")
@_json
def check(timeout: float, as_json: bool, **options: Any) -> int:
    """Try a model, and say what works.

    It makes about a dozen short requests, and exits with 1 if a trial fails.
    """
    from .check import check_model

    agent = _announced(*ModelOptions(**options).bare_agent())
    return check_model(evolve(agent.model, timeout=timeout, max_retries=1), as_json=as_json)


@cli.group("db")
def database() -> None:
    """Make or upgrade the store's tables, as a step of a deploy."""


_grant = click.option("--grant", metavar="ROLE", multiple=True, help="Let this PostgreSQL role use the tables.")


@database.command()
@_db
@_grant
def upgrade(db: str | None, grant: tuple[str, ...]) -> None:
    """Make the tables, or migrate those of an older release."""
    require_extra("agent-core db", "chat", "sqlalchemy")
    from ...conversations.sql import database, migrations, schema, store

    grants = [line for role in grant for line in migrations.grants_sql(database.parse_url(database_at(db)), role)]
    opened = store.Store.open(database_at(db)).database
    click.get_current_context().call_on_close(opened.disconnect)
    with opened.writing() as connection:
        for statement in grants:
            connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
    click.echo(f"The database {opened.name} is at schema version {schema.VERSION}.")


@database.command()
@_db
@_grant
def sql(db: str | None, grant: tuple[str, ...]) -> None:
    """Print the SQL that makes the tables in a new database.

    It connects to nothing, and is for PostgreSQL unless --db names SQLite. To migrate older tables, use upgrade.
    """
    require_extra("agent-core db", "chat", "sqlalchemy")
    from sqlalchemy import make_url

    from ...conversations.sql import database, migrations

    url = database.parse_url(db) if db else make_url("postgresql://")
    grants = [line for role in grant for line in migrations.grants_sql(url, role)]
    click.echo(";\n\n".join(["BEGIN", *migrations.creation_sql(url), *grants, "COMMIT;"]))


def _until_stopped() -> AbstractContextManager[None]:
    """Ctrl-C or SIGTERM is how a service ends, so it is no error."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return suppress(KeyboardInterrupt)


def _agent(chosen: Options, *, switchable: bool) -> Agent[Any]:
    """A ``switchable`` agent is for conversations, whose user sees what is missing. Any other needs all its sources."""
    from .hooks import HomeFolder, RequiredSources

    agent = _announced(*chosen.make_agent(switchable=switchable))
    for line in chosen.project.used:
        _say(line, "dim")
    if switchable:
        # A service with only its own agent's tools may be deployed to a new folder each time.
        uses_folder = chosen.is_attended or not chosen.agent or bool(chosen.tools or chosen.mcp or chosen.is_sandboxed)
        agent = agent.copy(hooks=[HomeFolder(records=uses_folder), *agent.hooks])
    else:
        chosen.require_sources()
        agent = agent.copy(hooks=[RequiredSources(), *agent.hooks])
    for line in chosen.project.problems:
        _say(line)
    if chosen.is_sandboxed and Path.home().is_relative_to(Path.cwd()):
        _say("The sandbox holds your whole home folder, with any keys in it. Start in a project's folder instead.")
    return agent


def _announced(agent: Agent[Any], origin: str) -> Agent[Any]:
    from ...conversations.conversations import is_workflow

    what = f"Workflow: {agent.name}" if is_workflow(agent) else f"Model: {agent.model.name}"
    _say(f"{what} ({origin})", "dim")
    return agent


def _say(line: str, style: str = "yellow") -> None:
    from .screen import Screen

    Screen(stderr=True).say(line, style=style)


def _default_queue(agent: Agent[Any], db: str | None, temporal: str | None) -> str | None:
    """All folders share the default database, and a turn must go on with the tools of its own."""
    from ...conversations.conversations import default_queue

    return None if db or temporal else f"{default_queue(agent)} in {Path.cwd()}"


def _store(agent: Agent[Any], db: str | None, **options: Any) -> Conversations[Any]:
    """Opens the store, which is closed when the command ends."""
    from ...conversations import Conversations

    return click.get_current_context().with_resource(Conversations(agent, database_at(db), record=True, **options))
