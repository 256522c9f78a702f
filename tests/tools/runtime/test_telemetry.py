"""In a child process, because OpenTelemetry's providers can be set only once."""

import json
import os
import subprocess
import sys
from unittest.mock import Mock

from agent_core import Message, Usage, telemetry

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


def observed(program=PROGRAM, **variables):
    child = subprocess.run([sys.executable, "-c", program], env=os.environ | variables, capture_output=True, text=True)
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


def test_a_calls_span_has_its_id_and_each_kind_of_token():
    span = Mock()
    reply = Message("assistant", (), usage=Usage(10, 9, 1, 5, 7), request_id="req_1", response_id="msg_1")
    telemetry.describe_reply(span, "", [], reply)
    names = ("response.id", "usage.cache_write.input_tokens", "usage.reasoning.output_tokens")
    assert [span.set_attributes.call_args.args[0][f"gen_ai.{name}"] for name in names] == ["msg_1", 7, 5]


def test_content_is_recorded_when_asked_for():
    spans = observed(OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true")["spans"]
    assert "private" in spans[0][2]["gen_ai.input.messages"] and "private" in spans[2][2]["gen_ai.tool.call.arguments"]
    [call] = json.loads(spans[0][2]["gen_ai.output.messages"])[0]["parts"]
    assert (call["type"], call["id"], call["name"]) == ("tool_call", "c1", "lookup") and call["arguments"]
    assert json.loads(spans[0][2]["gen_ai.output.messages"])[0]["finish_reason"] == "tool_call"
    assert "gen_ai.system_instructions" not in spans[0][2]
    *_, asked, answered = json.loads(spans[3][2]["gen_ai.input.messages"])
    assert (asked["parts"], answered["role"]) == ([call], "tool")
    assert [(part["type"], part["id"]) for part in answered["parts"]] == [("tool_call_response", "c1")]
    assert all(message["finish_reason"] == "stop" for message in json.loads(spans[3][2]["gen_ai.output.messages"]))


CONVENTIONS = """
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes.gen_ai_attributes import GenAiProviderNameValues
from agent_core import Agent
from agent_core.extend.plumbing import ENDPOINTS
from agent_core.testing import ScriptedModel

exporter, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
for name in ENDPOINTS:
    if name not in ("openrouter", "ollama", "llamacpp", "vllm", "lmstudio"):  # The conventions have no name for these.
        model = ScriptedModel("Hi")
        model.name = name
        Agent(model).run("Hi")
names = {span.attributes.get("gen_ai.provider.name") for span in exporter.get_finished_spans()} - {None}
assert len(names) >= 9 and names <= {known.value for known in GenAiProviderNameValues}, names
duration, tokens = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
assert {point.attributes["gen_ai.provider.name"] for point in duration.data.data_points} == names
seconds, counts = (metric.data.data_points[0].explicit_bounds for metric in (duration, tokens))
assert (seconds[:3], seconds[-1], counts[:3], counts[-1]) == ((0.01, 0.02, 0.04), 81.92, (1, 4, 16), 67108864)
"""


def test_provider_names_and_buckets_are_the_conventions():
    child = subprocess.run([sys.executable, "-c", CONVENTIONS], capture_output=True, text=True)
    assert (child.returncode, child.stderr) == (0, "")


def test_spans_hold_a_reply_only_as_the_checks_passed_it():
    checked = """
from agent_core import Hook, Retry
class Check(Hook):
    def check_output(self, run, output):
        if "rude" in output:
            raise Retry("Be polite.")
        return output.replace("Card 4111", "[card]")
agent = Agent(ScriptedModel("A rude word", "Card 4111"), hooks=[Check()])
exporter, reader"""
    program = PROGRAM.replace("\nexporter, reader", checked)
    spans = str(observed(program, OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true")["spans"])
    assert [text in spans for text in ("private", "[card]", "rude", "Card 4111")] == [True, True, False, False]
