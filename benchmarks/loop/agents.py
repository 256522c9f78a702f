"""One agent in each library. A builder returns ``ask(streamed)``, a coroutine function that gives the answer.

Given an ``output`` type, each uses the provider's JSON Schema mode, and the answer is an object of that type.
"""

import asyncio
import json

QUESTION = "Find the records."
NO_LIMIT = 5000


def ours(url, tools, output=None, format="openai-chat", client=None, sync=False):
    from agent_core import Agent, Model, TextDelta

    if client:
        import httpx

        from agent_core.transport import LeasingTransport

        client = httpx.AsyncClient(transport=LeasingTransport() if client == "leasing" else None)
    model = Model(f"{format}:bench", base_url=url, api_key="none", http_client=client)
    agent = Agent(model, tools=tools, output=output or str, max_iterations=NO_LIMIT)

    def ask_sync(streamed):
        if streamed:
            return "".join([event.text for event in agent.stream(QUESTION) if isinstance(event, TextDelta)])
        return agent.run(QUESTION).text

    async def ask(streamed):
        if sync:
            return await asyncio.to_thread(ask_sync, streamed)
        if streamed:
            return "".join([event.text async for event in agent.astream(QUESTION) if isinstance(event, TextDelta)])
        return (await agent.arun(QUESTION)).output

    return ask


def by_hand(url, tools, output=None):
    """The least that works: no validation, retries, events or stored conversation."""
    import httpx

    http, functions = httpx.AsyncClient(timeout=None), {tool.__name__: tool for tool in tools}
    parameters = {"type": "object", "properties": {"key": {"type": "string"}, "limit": {"type": "integer"}}}
    described = [
        {"name": name, "description": tool.__doc__, "parameters": parameters} for name, tool in functions.items()
    ]
    offered = [{"type": "function", "function": function} for function in described]
    body = {"model": "bench", "tools": offered}
    if output:
        body["response_format"] = {"type": "json_schema", "json_schema": {"schema": output.model_json_schema()}}

    async def ask(streamed):
        history = [{"role": "user", "content": QUESTION}]
        request = {"url": f"{url}/chat/completions", "json": body | {"messages": history}}
        if streamed:
            request["json"]["stream"], pieces = True, []
            async with http.stream("POST", **request) as response:
                async for line in response.aiter_lines():
                    for choice in json.loads(line[5:])["choices"] if line.endswith("}") else ():
                        pieces.append(choice["delta"].get("content", ""))
            return "".join(pieces)
        while (message := (await http.post(**request)).json()["choices"][0]["message"]).get("tool_calls"):
            history.append(message)
            for call in message["tool_calls"]:
                found = await functions[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
                history.append({"role": "tool", "tool_call_id": call["id"], "content": found})
        return output.model_validate_json(message["content"]) if output else message["content"]

    return ask


def pydantic_ai(url, tools, output=None):
    import pydantic_ai as library
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("bench", provider=OpenAIProvider(url, "none"))
    agent = library.Agent(model, tools=tools, output_type=library.NativeOutput(output) if output else str)

    async def ask(streamed):
        if not streamed:
            return (await agent.run(QUESTION, usage_limits=library.UsageLimits(request_limit=NO_LIMIT))).output
        async with agent.run_stream(QUESTION) as running:
            return "".join([piece async for piece in running.stream_text(delta=True, debounce_by=None)])

    return ask


def openai_agents(url, tools, output=None):
    import agents as library
    import openai

    library.set_tracing_disabled(True)
    model = library.OpenAIChatCompletionsModel("bench", openai.AsyncOpenAI(api_key="none", base_url=url))
    schema = output and library.AgentOutputSchema(output)
    agent = library.Agent("bench", model=model, tools=list(map(library.function_tool, tools)), output_type=schema)

    async def ask(streamed):
        if not streamed:
            return (await library.Runner.run(agent, QUESTION, max_turns=NO_LIMIT)).final_output
        pieces = []
        async for event in library.Runner.run_streamed(agent, QUESTION).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                pieces.append(event.data.delta)
        return "".join(pieces)

    return ask


def langchain(url, tools, output=None):
    from langchain.agents import create_agent
    from langchain.agents.structured_output import ProviderStrategy
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="bench", api_key="none", base_url=url)
    graph = create_agent(model, tools, response_format=output and ProviderStrategy(output))

    async def ask(streamed):
        state = {"messages": [("user", QUESTION)]}
        if streamed:
            return "".join([piece.content async for piece, _ in graph.astream(state, stream_mode="messages")])
        state = await graph.ainvoke(state, {"recursion_limit": NO_LIMIT})
        return state["structured_response"] if output else state["messages"][-1].content

    return ask


def agno(url, tools, output=None):
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat

    model = OpenAIChat("bench", api_key="none", base_url=url)
    agent = Agent(model=model, tools=tools, output_schema=output, telemetry=False)

    async def ask(streamed):
        if not streamed:
            return (await agent.arun(QUESTION)).content
        return "".join([e.content or "" async for e in agent.arun(QUESTION, stream=True) if e.event == "RunContent"])

    return ask
