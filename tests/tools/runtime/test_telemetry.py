"""In a child process, because OpenTelemetry's providers can be set only once."""

import json
import os
import subprocess
import sys

PROGRAM = """
import json
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import ToolCall

def lookup(word: str):
    with trace.get_tracer("app").start_as_current_span("query"):
        pass
    raise KeyError(word)

agent = Agent(ScriptedModel(ToolCall("c1", "lookup", {"word": "private"}), "private"), name="clerk", tools=[lookup])
exporter, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
with trace.get_tracer("app").start_as_current_span("request") as request:
    for _ in agent.stream("private"):
        assert trace.get_current_span() is request
spans = exporter.get_finished_spans()
names = {span.context.span_id: span.name for span in spans}
measured = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
print(json.dumps({
    "spans": [[s.name, s.parent and names[s.parent.span_id], dict(s.attributes), len(s.events)] for s in spans],
    "metrics": {metric.name: sum(point.count for point in metric.data.data_points) for metric in measured},
}))
"""


def observed(**variables):
    child = subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | variables, capture_output=True, text=True)
    assert child.stderr == ""
    return json.loads(child.stdout)


def test_spans_nest_and_hold_no_content():
    seen = observed()
    run = "invoke_agent clerk"
    assert [span[:2] for span in seen["spans"]] == [
        ["chat scripted", run],
        ["query", "execute_tool lookup"],
        ["execute_tool lookup", run],
        ["chat scripted", run],
        [run, "request"],
        ["request", None],
    ]
    chat, tool = seen["spans"][0][2], seen["spans"][2][2]
    assert (chat["gen_ai.usage.input_tokens"], chat["gen_ai.provider.name"]) == (2, "scripted")
    assert (tool["gen_ai.tool.call.id"], tool["error.type"]) == ("c1", "KeyError")
    assert seen["metrics"] == {"gen_ai.client.operation.duration": 2, "gen_ai.client.token.usage": 4}
    assert "private" not in json.dumps(seen) and not any(span[3] for span in seen["spans"])


def test_content_is_recorded_when_asked_for():
    spans = observed(OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true")["spans"]
    assert "private" in spans[0][2]["gen_ai.input.messages"] and "private" in spans[2][2]["gen_ai.tool.call.arguments"]
    [call] = json.loads(spans[0][2]["gen_ai.output.messages"])[0]["parts"]
    assert (call["type"], call["id"], call["name"]) == ("tool_call", "c1", "lookup") and call["arguments"]
    *_, asked, answered = json.loads(spans[3][2]["gen_ai.input.messages"])
    assert (asked["parts"], answered["role"]) == ([call], "tool")
    assert [(part["type"], part["id"]) for part in answered["parts"]] == [("tool_call_response", "c1")]
