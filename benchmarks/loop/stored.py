"""One conversation in each library that can keep one in SQLite. Each turn sends the whole history.

The libraries promise different things: ours commits before and after every call, and some commit once a turn.
"""

from .agents import NO_LIMIT, QUESTION


def ours(url, tools, file):
    from agent_core import Agent, Model
    from agent_tools import Conversations

    agent = Agent(Model("openai-chat:bench", base_url=url, api_key="none"), tools=tools)
    chat = Conversations(agent, file).create()

    async def ask(streamed):
        return (await chat.asend(QUESTION)).text

    return ask


def openai_agents(url, tools, file):
    import agents as library
    import openai

    library.set_tracing_disabled(True)
    model = library.OpenAIChatCompletionsModel("bench", openai.AsyncOpenAI(api_key="none", base_url=url))
    agent = library.Agent("bench", model=model, tools=list(map(library.function_tool, tools)))
    session = library.SQLiteSession("bench", file)

    async def ask(streamed):
        return (await library.Runner.run(agent, QUESTION, session=session)).final_output

    return ask


def langchain(url, tools, file):
    import aiosqlite
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    model = ChatOpenAI(model="bench", api_key="none", base_url=url)
    graph = create_agent(model, tools, checkpointer=AsyncSqliteSaver(aiosqlite.connect(file)))

    async def ask(streamed):
        state = await graph.ainvoke({"messages": [("user", QUESTION)]}, {"configurable": {"thread_id": "bench"}})
        return state["messages"][-1].content

    return ask


def agno(url, tools, file):
    from agno.agent import Agent
    from agno.db.sqlite import SqliteDb
    from agno.models.openai import OpenAIChat

    agent = Agent(
        model=OpenAIChat("bench", api_key="none", base_url=url),
        tools=tools,
        db=SqliteDb(db_file=file),
        session_id="bench",
        add_history_to_context=True,
        num_history_runs=NO_LIMIT,
        telemetry=False,
    )

    async def ask(streamed):
        return (await agent.arun(QUESTION)).content

    return ask
