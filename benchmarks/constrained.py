"""A trial of constrained decoding: llama-server's grammar holds every plan to valid calls of the tools shown."""

from agent_core import Agent, Context
from agent_tools import tool

CHAT = {"name": "chat", "parameters": {"type": "object", "properties": {}}}


def constrained(model, functions):
    tools = [CHAT, *({"name": t.name, "parameters": t.parameters} for t in map(tool, functions))]

    def call_schema(shown):
        properties = {"name": {"const": shown["name"]}, "arguments": shown["parameters"]}
        return {"type": "object", "properties": properties, "required": list(properties)}

    def smollm2(request):
        shown = [call_schema(t) for t in tools if f'"name": "{t["name"]}"' in request.instructions]
        grammar = {"json_schema": {"type": "array", "items": {"anyOf": shown}, "maxItems": 6}} if shown else {}
        agent = Agent(model, instructions=request.instructions, settings={**request.settings, "extra_body": grammar})
        text = agent.run(context=Context(request.messages)).text
        return f"<tool_call>{text}</tool_call>" if shown else text

    return smollm2
