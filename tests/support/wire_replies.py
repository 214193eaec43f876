"""For each wire format, one rich reply both whole and as the events of a stream."""

import json
import struct
import zlib
from dataclasses import dataclass

from tracebus import models

SSE, AWS_EVENTS = "text/event-stream", "application/vnd.amazon.eventstream"


def sse(events):
    lines = (f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events)
    return "".join(lines).encode()


def aws_frame(kind, payload, header="event"):
    texts = {f":{header}-type": kind, ":content-type": "application/json", ":message-type": header}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(text)) + text.encode()
        for name, text in texts.items()
    )
    body = json.dumps(payload).encode()
    frame = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + body
    return frame + struct.pack(">I", zlib.crc32(frame))


@dataclass
class Sample:
    url: str
    request: dict
    whole: dict
    events: list

    @property
    def stream_type(self):
        return AWS_EVENTS if self.url.endswith("converse") else SSE

    @property
    def stream(self):
        if self.stream_type == SSE:
            return sse(self.events)
        return b"".join(aws_frame(*each) for event in self.events for each in event.items())

    def read(self, body, content_type="application/json"):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        wire_format = models.recognise("/" + self.url.split("/", 3)[3], self.request)
        return models.read_reply(wire_format, self.url, self.request, content_type, body)

    def read_stream(self, body=None):
        return self.read(self.stream if body is None else body, self.stream_type)


def chat_chunk(delta=None, *, index=0, finish=None, **more):
    choices = [] if delta is None else [{"index": index, "delta": delta, "finish_reason": finish}]
    head = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "gpt-4o"}
    return head | {"choices": choices} | more


def _chat():
    call = {"id": "t1", "type": "function", "function": {"name": "find", "arguments": '{"a": 1}'}}
    first = {"content": "Jå, looking.", "reasoning_content": "Hmm.", "tool_calls": [call]}
    usage = {
        "prompt_tokens": 10,
        "completion_tokens": 5,
        "total_tokens": 15,
        "prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 2},
        "completion_tokens_details": {"reasoning_tokens": 3},
    }
    choices = [
        {"index": 0, "finish_reason": "tool_calls", "message": {"role": "assistant", **first}},
        {"index": 1, "finish_reason": "length", "message": {"role": "assistant", "content": "No"}},
    ]
    opening = call | {"index": 0, "function": {"name": "find", "arguments": '{"a"'}}
    events = [
        chat_chunk({"role": "assistant", "reasoning_content": "Hmm."}),
        chat_chunk({"content": "Jå"}),
        chat_chunk({"content": "No"}, index=1),
        chat_chunk({"content": ", "}),
        chat_chunk({"content": "looking."}),
        chat_chunk({"tool_calls": [opening]}),
        chat_chunk({"tool_calls": [{"index": 0, "function": {"arguments": ": 1}"}}]}),
        chat_chunk({}, index=1, finish="length"),
        chat_chunk({}, finish="tool_calls"),
        chat_chunk(usage=usage),
    ]
    whole = chat_chunk(object="chat.completion", choices=choices, usage=usage)
    return Sample("http://gateway.test/v1/chat/completions", {"messages": []}, whole, events)


def _responses():
    text = {"type": "output_text", "text": "Jå, looking.", "annotations": []}
    search = {"action": {"type": "search", "query": "otters"}, "status": "completed"}
    items = [
        {"type": "reasoning", "id": "i0", "summary": [{"type": "summary_text", "text": "Hmm."}]},
        {"type": "web_search_call", "id": "i1", **search},
        {"type": "message", "id": "i2", "role": "assistant", "status": "completed"},
        {"type": "custom_tool_call", "call_id": "t1", "name": "find", "input": '{"a": 1}'},
    ]
    items[2]["content"] = [text]
    usage = {
        "input_tokens": 10,
        "output_tokens": 5,
        "total_tokens": 15,
        "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 2},
        "output_tokens_details": {"reasoning_tokens": 3},
    }
    head = {"id": "r1", "object": "response", "created_at": 1, "model": "gpt-5", "output": []}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    whole = head | {"status": "completed", "output": items, "usage": usage}

    def item(stage, index, **changes):
        changed = items[index] | changes
        return {"type": f"response.output_item.{stage}", "output_index": index, "item": changed}

    delta = {"item_id": "i2", "output_index": 2, "content_index": 0, "logprobs": []}
    events = [
        {"type": "response.created", "response": head | {"status": "in_progress"}},
        item("done", 0),
        item("done", 1),
        item("added", 2, content=[]),
        {"type": "response.output_text.delta", "delta": "Jå, ", **delta},
        {"type": "response.output_text.delta", "delta": "looking.", **delta},
        item("done", 2),
        item("done", 3),
        {"type": "response.completed", "response": whole},
    ]
    events = [event | {"sequence_number": number} for number, event in enumerate(events)]
    return Sample("http://gateway.test/v1/responses", {"model": "gpt-5"}, whole, events)


def _anthropic():
    blocks = [
        {"type": "thinking", "thinking": "Hmm.", "signature": "c2ln"},
        {"type": "text", "text": "Jå, "},
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "otters"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
        {"type": "text", "text": "looking."},
        {"type": "tool_use", "id": "t1", "name": "find", "input": {"a": 1}},
    ]
    usage = {"input_tokens": 4, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 2}
    last_usage = {"output_tokens": 5, "output_tokens_details": {"thinking_tokens": 3}}
    head = {"id": "m1", "type": "message", "role": "assistant", "model": "claude-haiku-4-5"}
    whole = head | {"content": blocks, "stop_reason": "tool_use", "usage": usage | last_usage}
    start = head | {"content": [], "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": start}]
    for index, block in enumerate(blocks):
        texts = {key: block[key] for key in ("text", "thinking", "signature") if key in block}
        deltas = [{"type": f"{key}_delta", key: text} for key, text in texts.items()]
        empty = block | dict.fromkeys(texts, "")
        if "input" in block:
            empty["input"], arguments = {}, json.dumps(block["input"])
            pieces = (arguments[:3], arguments[3:])
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": last_usage}
    return Sample("http://gateway.test/v1/messages", {"max_tokens": 9}, whole, [*events, ending])


def _gemini():
    thought, call = (
        {"text": "Hmm.", "thought": True},
        {"id": "t1", "name": "find", "args": {"a": 1}},
    )
    code = {"executableCode": {"language": "PYTHON", "code": "print(2)"}}
    result = {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "2"}}
    usage = {
        "promptTokenCount": 7,
        "toolUsePromptTokenCount": 3,
        "cachedContentTokenCount": 4,
        "candidatesTokenCount": 2,
        "thoughtsTokenCount": 3,
    }

    def reply(*parts, usage=None, **ending):
        candidate = {"content": {"role": "model", "parts": list(parts)}, **ending}
        counts = usage or {"promptTokenCount": 7}
        return {
            "candidates": [candidate],
            "modelVersion": "gemini-2.5-pro",
            "usageMetadata": counts,
        }

    last = {"usage": usage, "finishReason": "STOP"}
    whole = reply(thought, code, result, {"text": "Jå, looking."}, {"functionCall": call}, **last)
    events = [reply(thought), reply(code, result), reply({"text": "Jå, "})]
    events += [reply({"text": "looking."}), reply({"functionCall": call}, **last)]
    url = "http://gateway.test/v1beta/models/gemini-2.5-pro:generateContent"
    return Sample(url, {"contents": []}, whole, events)


def _interactions():
    summary = {"type": "text", "text": "Hmm."}
    call = {"type": "function_call", "id": "t1", "name": "find", "arguments": {"a": 1}}
    steps = [
        {"type": "thought", "summary": [summary], "signature": "c2ln"},
        {"type": "model_output", "content": [{"type": "text", "text": "Jå, looking."}]},
        call,
    ]
    usage = {
        "total_input_tokens": 10,
        "total_cached_tokens": 4,
        "total_output_tokens": 2,
        "total_thought_tokens": 3,
    }
    head = {"id": "n1", "model": "gemini-2.5-pro", "status": "in_progress"}
    ending = head | {"status": "requires_action", "usage": usage}

    def delta(index, kind, **members):
        return {"event_type": "step.delta", "index": index, "delta": {"type": kind, **members}}

    events = [
        {"event_type": "interaction.created", "interaction": head},
        {"event_type": "step.start", "index": 0, "step": {"type": "thought"}},
        delta(0, "thought_summary", content=summary),
        delta(0, "thought_signature", signature="c2ln"),
        {"event_type": "step.start", "index": 1, "step": {"type": "model_output"}},
        delta(1, "text", text="Jå, "),
        delta(1, "text", text="looking."),
        {"event_type": "step.start", "index": 2, "step": call | {"arguments": {}}},
        delta(2, "arguments_delta", arguments='{"a"'),
        delta(2, "arguments_delta", arguments=": 1}"),
        {"event_type": "interaction.completed", "interaction": ending},
    ]
    whole = ending | {"steps": steps}
    return Sample("http://gateway.test/v1beta/interactions", {"model": "g"}, whole, events)


def _converse():
    call = {"toolUseId": "t1", "name": "find"}
    blocks = [
        {"reasoningContent": {"reasoningText": {"text": "Hmm.", "signature": "c2ln"}}},
        {"text": "Jå, looking."},
        {"toolUse": call | {"input": {"a": 1}}},
    ]
    usage = {"inputTokens": 4, "outputTokens": 5, "totalTokens": 15}
    usage |= {"cacheReadInputTokens": 4, "cacheWriteInputTokens": 2}
    about = {"usage": usage, "metrics": {"latencyMs": 1}}

    def delta(index, **members):
        return {"contentBlockDelta": {"contentBlockIndex": index, "delta": members}}

    events = [
        {"messageStart": {"role": "assistant"}},
        delta(0, reasoningContent={"text": "Hmm."}),
        delta(0, reasoningContent={"signature": "c2ln"}),
        delta(1, text="Jå, "),
        delta(1, text="looking."),
        {"contentBlockStart": {"contentBlockIndex": 2, "start": {"toolUse": call}}},
        delta(2, toolUse={"input": '{"a"'}),
        delta(2, toolUse={"input": ": 1}"}),
        {"messageStop": {"stopReason": "tool_use"}},
        {"metadata": about},
    ]
    message = {"role": "assistant", "content": blocks}
    whole = {"output": {"message": message}, "stopReason": "tool_use", **about}
    url = "http://gateway.test/model/us.amazon.nova-pro-v1%3A0/converse"
    return Sample(url, {"messages": []}, whole, events)


SAMPLES = {
    "chat": _chat(),
    "responses": _responses(),
    "anthropic": _anthropic(),
    "gemini": _gemini(),
    "interactions": _interactions(),
    "converse": _converse(),
}
