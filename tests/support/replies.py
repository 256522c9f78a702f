"""One reply, written in each wire format, plain or as a stream."""

import json
import struct
from zlib import crc32

from attrs import define

_FINISH = {
    "openai-chat": {"stop": "stop", "calls": "tool_calls", "length": "length", "filter": "content_filter"},
    "anthropic": {"stop": "end_turn", "calls": "tool_use", "length": "max_tokens", "filter": "refusal"},
    "gemini": {"stop": "STOP", "calls": "STOP", "length": "MAX_TOKENS", "filter": "SAFETY"},
    "bedrock": {"stop": "end_turn", "calls": "tool_use", "length": "max_tokens", "filter": "content_filtered"},
    "openai": {"length": "max_output_tokens", "filter": "content_filter"},
}


def sse(events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events)


def frame(payload, headers):
    """One frame of an AWS event stream. A header's value is text, or the bytes of its type and value."""
    head = b""
    for name, value in headers.items():
        typed = value if isinstance(value, bytes) else struct.pack(">BH", 7, len(value)) + value.encode()
        head += bytes([len(name)]) + name.encode() + typed
    lengths = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    data = lengths + struct.pack(">I", crc32(lengths)) + head + payload
    return data + struct.pack(">I", crc32(data))


def frames(events):
    """Converse events, each ``{name: payload}``."""
    data = []
    for name, payload in (item for event in events for item in event.items()):
        kind = "exception" if name.endswith("Exception") else "event"
        data.append(frame(json.dumps(payload).encode(), {f":{kind}-type": name, ":message-type": kind}))
    return b"".join(data)


def framed(format, events):
    """A stream's bytes and headers."""
    if format == "bedrock":
        return frames(events), {"content-type": "application/vnd.amazon.eventstream"}
    return sse(events).encode(), {"content-type": "text/event-stream"}


def chunk(finish=None, **delta):
    """A Chat Completions stream event."""
    return {"id": "r1", "model": "served", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


@define
class WireCall:
    """``arguments`` is an object, or the exact text to send."""

    name: str
    arguments: object = "{}"
    id: str = ""

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)

    @property
    def value(self):
        try:
            return json.loads(self.text)
        except ValueError:
            return self.text


def call(name, id="", /, **arguments):
    """A reply that is one call."""
    return Reply(calls=[WireCall(name, arguments, id)])


@define
class Reply:
    text: str = ""
    calls: list = ()
    reasoning: str = ""
    finish: str = "stop"
    usage: tuple = (10, 5)
    piece: int = 4
    """Characters in each streamed delta."""

    def body(self, format):
        return getattr(self, f"_{format.replace('-', '_')}")(self._reason(format))

    def events(self, format):
        return list(getattr(self, f"_{format.replace('-', '_')}_events")(self.body(format)))

    def _reason(self, format):
        return _FINISH[format].get("calls" if self.calls and self.finish == "stop" else self.finish)

    def _pieces(self, text):
        return [text[start : start + self.piece] for start in range(0, len(text), self.piece)]

    def _openai_chat(self, reason):
        message = {"role": "assistant", "content": self.text or None}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.calls:
            message["tool_calls"] = [
                {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.text}} for c in self.calls
            ]
        usage = {"prompt_tokens": self.usage[0], "completion_tokens": self.usage[1]}
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return {"id": "r1", "model": "served", "choices": [choice], "usage": usage}

    def _openai_chat_events(self, body):
        yield chunk(role="assistant", content="")
        yield from (chunk(reasoning_content=piece) for piece in self._pieces(self.reasoning))
        yield from (chunk(content=piece) for piece in self._pieces(self.text))
        for index, c in enumerate(self.calls):
            yield chunk(tool_calls=[{"index": index, "id": c.id, "function": {"name": c.name, "arguments": ""}}])
            yield from (
                chunk(tool_calls=[{"index": index, "function": {"arguments": p}}]) for p in self._pieces(c.text)
            )
        yield chunk(body["choices"][0]["finish_reason"])
        yield {"choices": [], "usage": body["usage"]}
        yield "[DONE]"

    def _openai(self, reason):
        output = []
        if self.reasoning:
            summary = [{"type": "summary_text", "text": self.reasoning}]
            output.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sig-openai"})
        if self.text:
            content = [{"type": "output_text", "text": self.text, "annotations": []}]
            output.append(
                {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
            )
        for index, c in enumerate(self.calls):
            output.append(
                {"type": "function_call", "id": f"fc_{index}", "call_id": c.id, "name": c.name, "arguments": c.text}
            )
        status = (
            {"status": "incomplete", "incomplete_details": {"reason": reason}} if reason else {"status": "completed"}
        )
        usage = {"input_tokens": self.usage[0], "output_tokens": self.usage[1]}
        return {"id": "r1", "model": "served", "output": output, "usage": usage, **status}

    def _openai_events(self, body):
        yield {"type": "response.created", "response": {"id": "r1", "status": "in_progress", "output": []}}
        for index, item in enumerate(body["output"]):
            begun = item | {"arguments": ""} if "arguments" in item else item
            yield {"type": "response.output_item.added", "output_index": index, "item": begun}
            kind, text = {
                "reasoning": ("reasoning_summary_text", self.reasoning),
                "message": ("output_text", self.text),
                "function_call": ("function_call_arguments", item.get("arguments")),
            }[item["type"]]
            for piece in self._pieces(text):
                yield {"type": f"response.{kind}.delta", "output_index": index, "delta": piece}
            yield {"type": "response.output_item.done", "item": item}
        yield {"type": f"response.{body['status']}", "response": body}

    def _anthropic(self, reason):
        content = [{"type": "thinking", "thinking": self.reasoning, "signature": "sig-anthropic"}] * bool(
            self.reasoning
        )
        content += [{"type": "text", "text": self.text}] * bool(self.text)
        content += [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.value} for c in self.calls]
        usage = {"input_tokens": self.usage[0], "output_tokens": self.usage[1]}
        return {"id": "r1", "model": "served", "content": content, "stop_reason": reason, "usage": usage}

    def _anthropic_events(self, body):
        yield {"type": "message_start", "message": {**body, "content": [], "stop_reason": None}}
        calls = iter(self.calls)
        for index, block in enumerate(body["content"]):
            if block["type"] == "tool_use":
                start = {**block, "input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": p} for p in self._pieces(next(calls).text)]
            else:
                start = {name: value if name == "type" else "" for name, value in block.items()}
                deltas = [{"type": f"{n}_delta", n: p} for n in block if n != "type" for p in self._pieces(block[n])]
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": body["usage"]}
        yield {"type": "message_stop"}

    def _bedrock(self, reason):
        thought = {"reasoningContent": {"reasoningText": {"text": self.reasoning, "signature": "sig-bedrock"}}}
        content = [thought] * bool(self.reasoning) + [{"text": self.text}] * bool(self.text)
        content += [{"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.value}} for c in self.calls]
        usage = {"inputTokens": self.usage[0], "outputTokens": self.usage[1], "totalTokens": sum(self.usage)}
        return {"output": {"message": {"role": "assistant", "content": content}}, "stopReason": reason, "usage": usage}

    def _bedrock_events(self, body):
        yield {"messageStart": {"role": "assistant"}}
        calls = iter(self.calls)
        for index, block in enumerate(body["output"]["message"]["content"]):
            if "toolUse" in block:
                made = next(calls)
                start = {"toolUse": {"toolUseId": made.id, "name": made.name}}
                yield {"contentBlockStart": {"contentBlockIndex": index, "start": start}}
                deltas = [{"toolUse": {"input": piece}} for piece in self._pieces(made.text)]
            elif "text" in block:
                deltas = [{"text": piece} for piece in self._pieces(self.text)]
            else:
                thought = block["reasoningContent"]["reasoningText"]
                deltas = [{"reasoningContent": {name: p}} for name in thought for p in self._pieces(thought[name])]
            yield from ({"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}} for delta in deltas)
            yield {"contentBlockStop": {"contentBlockIndex": index}}
        yield {"messageStop": {"stopReason": body["stopReason"]}}
        yield {"metadata": {"usage": body["usage"]}}

    def _gemini(self, reason):
        parts = [{"text": self.reasoning, "thought": True}] * bool(self.reasoning) + [{"text": self.text}] * bool(
            self.text
        )
        for index, c in enumerate(self.calls):
            function = {"name": c.name, "args": c.value} | ({"id": c.id} if c.id else {})
            parts.append({"functionCall": function} | ({} if index else {"thoughtSignature": "c2lnLWdlbWluaQ=="}))
        usage = {"promptTokenCount": self.usage[0], "candidatesTokenCount": self.usage[1]}
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "served", "responseId": "r1"}

    def _gemini_events(self, body):
        candidate = body["candidates"][0]
        for part in candidate["content"]["parts"]:
            for piece in [{**part, "text": p} for p in self._pieces(part["text"])] if "text" in part else [part]:
                yield {"candidates": [{"content": {"role": "model", "parts": [piece]}}]}
        yield {**body, "candidates": [{**candidate, "content": {"role": "model", "parts": [{"text": ""}]}}]}
