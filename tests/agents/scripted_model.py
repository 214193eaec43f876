"""A stateless scripted model on 127.0.0.1, with fresh random ids on every call.

It speaks OpenAI (chat completions, responses, embeddings), Anthropic messages and Gemini
generateContent, streamed or not. The "model" calls each offered tool once, in order, with arguments
made from its schema, and then answers. Hand-offs and final-answer tools go last.

Words in the request steer it:

PARALLEL        asks for all the tools at once
A-17            an order id like this one is used for string arguments
QUOTE           the answer quotes every receipt (rcpt-...) in the request, so that it depends on
                what the tools returned
call X again    as a tool's result, has X called once more
SAY<<a||b>>     the reply is the text a, and on the next turn b: for agents that read actions from
                text
"""

import base64
import hashlib
import json
import os
import re
import struct
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

IN, OUT = 120, 30
USAGE = r'"usage(Metadata)?": \{'
LAST = ("transfer_to", "final_result", "final_answer", "submit")


def fresh(prefix):
    return prefix + uuid.uuid4().hex[:24]


def fill(schema, word):
    kind = str(schema.get("type", "object")).lower()
    if schema.get("enum"):
        return schema["enum"][0]
    if kind == "object":
        return {k: fill(v, word) for k, v in (schema.get("properties") or {}).items()}
    return {"integer": 2, "number": 2.5, "boolean": True, "array": []}.get(kind, word)


def decide(body, tools, called):
    """tools: [(name, schema)]. Returns (text, [(name, arguments)])."""
    raw = json.dumps(body)
    if script := re.search(r"SAY<<(.*?)>>", raw):
        replies = json.loads(f'"{script[1]}"').split("||")
        turn = len(re.findall(r'"role": "(?:assistant|model)"', raw))
        return replies[min(turn, len(replies) - 1)], []
    word = (re.findall(r"\b[A-Z]-\d+\b", raw) or ["A-1"])[0]
    receipts = sorted(set(re.findall(r"rcpt-\w+", raw))) if "QUOTE" in raw else []
    text = " ".join([f"Order {word} is handled.", *receipts])
    wanted = [(n, s) for n, s in tools if called.count(n) <= (f"call {n} again" in raw)]
    # DSPy's ReAct answers with submit.
    left = [(n, fill(s or {}, text if n == "submit" else word)) for n, s in wanted]
    plain = [call for call in left if not call[0].startswith(LAST)]
    if left:
        return None, plain if plain and "PARALLEL" in raw else (plain or left)[:1]
    if "[[ ## completed ## ]]" in raw:  # DSPy
        return f"[[ ## answer ## ]]\n{text}\n\n[[ ## completed ## ]]", []
    return text, []


def halves(text):
    return [p for p in (text[: len(text) // 2], text[len(text) // 2 :]) if p]


def chat(body):
    tools = [
        (t["function"]["name"], t["function"].get("parameters")) for t in body.get("tools") or []
    ]
    called = [c["function"]["name"] for m in body["messages"] for c in m.get("tool_calls") or []]
    called += [
        n for n, _ in tools if f"'name': '{n}'" in json.dumps(body["messages"][1:])
    ]  # smolagents
    text, calls = decide(body, tools, called)
    calls = [
        {
            "id": fresh("call_"),
            "type": "function",
            "function": {"name": n, "arguments": json.dumps(a)},
        }
        for n, a in calls
    ]
    finish = "tool_calls" if calls else "stop"
    head = {"id": fresh("chatcmpl-"), "created": int(time.time()), "model": body["model"]}
    usage = {"prompt_tokens": IN, "completion_tokens": OUT, "total_tokens": IN + OUT}
    if not body.get("stream"):
        message = {
            "role": "assistant",
            "content": text,
            "refusal": None,
            **({"tool_calls": calls} if calls else {}),
        }
        return {
            **head,
            "object": "chat.completion",
            "usage": usage,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        }
    head["object"] = "chat.completion.chunk"
    deltas = [{"role": "assistant", "content": ""}] + [{"content": p} for p in halves(text or "")]
    for i, c in enumerate(calls):
        deltas.append(
            {"tool_calls": [{**c, "index": i, "function": {**c["function"], "arguments": ""}}]}
        )
        deltas += [
            {"tool_calls": [{"index": i, "function": {"arguments": p}}]}
            for p in halves(c["function"]["arguments"])
        ]
    events = [
        {**head, "choices": [{"index": 0, "delta": d, "finish_reason": None}]} for d in deltas
    ]
    events.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if (body.get("stream_options") or {}).get("include_usage"):
        events.append({**head, "choices": [], "usage": usage})
    return [*events, "[DONE]"]


def responses(body):
    tools = [
        (t["name"], t.get("parameters")) for t in body.get("tools") or [] if t["type"] == "function"
    ]
    items = body["input"] if isinstance(body["input"], list) else []
    text, calls = decide(
        body, tools, [i.get("name") for i in items if i.get("type") == "function_call"]
    )
    output = [
        {
            "type": "function_call",
            "id": fresh("fc_"),
            "call_id": fresh("call_"),
            "name": n,
            "arguments": json.dumps(a),
            "status": "completed",
        }
        for n, a in calls
    ]
    if text:
        output.append(
            {
                "type": "message",
                "id": fresh("msg_"),
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "output_text", "text": text, "annotations": []}],
            }
        )
    usage = {
        "input_tokens": IN,
        "output_tokens": OUT,
        "total_tokens": IN + OUT,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    whole = {
        "id": fresh("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": body["model"],
        "status": "completed",
        "output": output,
        "usage": usage,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    if not body.get("stream"):
        return whole
    events = [
        {
            "type": "response.created",
            "response": {**whole, "status": "in_progress", "output": [], "usage": None},
        }
    ]
    for i, item in enumerate(output):
        at = {"item_id": item["id"], "output_index": i}
        if item["type"] == "message":
            part, at = item["content"][0], {**at, "content_index": 0}
            events.append(
                {
                    "type": "response.output_item.added",
                    "output_index": i,
                    "item": {**item, "content": [], "status": "in_progress"},
                }
            )
            events.append(
                {"type": "response.content_part.added", **at, "part": {**part, "text": ""}}
            )
            events += [
                {"type": "response.output_text.delta", **at, "delta": p, "logprobs": []}
                for p in halves(text)
            ]
            events.append({"type": "response.output_text.done", **at, "text": text, "logprobs": []})
            events.append({"type": "response.content_part.done", **at, "part": part})
        else:
            events.append(
                {
                    "type": "response.output_item.added",
                    "output_index": i,
                    "item": {**item, "arguments": "", "status": "in_progress"},
                }
            )
            events += [
                {"type": "response.function_call_arguments.delta", **at, "delta": p}
                for p in halves(item["arguments"])
            ]
            events.append(
                {
                    "type": "response.function_call_arguments.done",
                    **at,
                    "name": item["name"],
                    "arguments": item["arguments"],
                }
            )
        events.append({"type": "response.output_item.done", "output_index": i, "item": item})
    events.append({"type": "response.completed", "response": whole})
    return [{**e, "sequence_number": n} for n, e in enumerate(events)]


def embeddings(body):
    data = []
    for i, text in enumerate([body["input"]] if isinstance(body["input"], str) else body["input"]):
        vector = [b / 255 for b in hashlib.sha256(str(text).encode()).digest()[:8]]
        if body.get("encoding_format") == "base64":
            vector = base64.b64encode(struct.pack("<8f", *vector)).decode()
        data.append({"object": "embedding", "index": i, "embedding": vector})
    return {
        "object": "list",
        "data": data,
        "model": body["model"],
        "usage": {"prompt_tokens": 8, "total_tokens": 8},
    }


def anthropic(body):
    called = [
        b["name"]
        for m in body["messages"]
        if isinstance(m["content"], list)
        for b in m["content"]
        if b.get("type") == "tool_use"
    ]
    text, calls = decide(
        body, [(t["name"], t.get("input_schema")) for t in body.get("tools") or []], called
    )
    blocks = [
        {"type": "tool_use", "id": fresh("toolu_"), "name": n, "input": a} for n, a in calls
    ] or [{"type": "text", "text": text}]
    stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    whole = {
        "id": fresh("msg_"),
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": blocks,
        **stop,
        "usage": {"input_tokens": IN, "output_tokens": OUT},
    }
    if not body.get("stream"):
        return whole
    events = [
        {
            "type": "message_start",
            "message": {
                **whole,
                "content": [],
                "stop_reason": None,
                "usage": {"input_tokens": IN, "output_tokens": 1},
            },
        }
    ]
    for i, block in enumerate(blocks):
        if block["type"] == "text":
            start, deltas = (
                {**block, "text": ""},
                [{"type": "text_delta", "text": p} for p in halves(text)],
            )
        else:
            start, deltas = (
                {**block, "input": {}},
                [
                    {"type": "input_json_delta", "partial_json": p}
                    for p in halves(json.dumps(block["input"]))
                ],
            )
        events.append({"type": "content_block_start", "index": i, "content_block": start})
        events += [{"type": "content_block_delta", "index": i, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": i})
    return [
        *events,
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUT}},
        {"type": "message_stop"},
    ]


def gemini(body, model, streamed):
    declared = [d for t in body.get("tools") or [] for d in t.get("functionDeclarations") or []]
    tools = [
        (
            d["name"],
            d.get("parameters") or d.get("parametersJsonSchema") or d.get("parameters_json_schema"),
        )
        for d in declared
    ]
    text, calls = decide(
        body,
        tools,
        [
            p["functionCall"]["name"]
            for c in body["contents"]
            for p in c["parts"]
            if "functionCall" in p
        ],
    )
    parts = [
        {
            "functionCall": {"name": n, "args": a},
            "thoughtSignature": base64.b64encode(os.urandom(12)).decode(),
        }
        for n, a in calls
    ] or [{"text": text}]
    whole = {
        "responseId": fresh(""),
        "modelVersion": model,
        "candidates": [
            {"index": 0, "finishReason": "STOP", "content": {"role": "model", "parts": parts}}
        ],
        "usageMetadata": {
            "promptTokenCount": IN,
            "candidatesTokenCount": OUT,
            "totalTokenCount": IN + OUT,
        },
    }
    return [whole] if streamed else whole


ROUTES = {
    "/v1/chat/completions": chat,
    "/v1/responses": responses,
    "/v1/embeddings": embeddings,
    "/v1/messages": anthropic,
}


def server_sent(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or b"{}")
        path = self.path.partition("?")[0]
        status = 200
        if self.server.is_down:
            status, reply = 403, {"error": {"message": "the model is off"}}
        elif path in ROUTES:
            reply = ROUTES[path](body)
        elif found := re.search(r"/models/(.+):(streamG|g)enerateContent", path):
            reply = gemini(body, found[1], found[2] == "streamG")
        else:
            status, reply = 404, {"error": {"message": f"unknown path {path}"}}
        if isinstance(reply, list):
            kind, text = "text/event-stream", "".join(map(server_sent, reply))
        else:
            kind, text = "application/json", json.dumps(reply)
        self.server.requests.append(f"{path} {'usage' if re.search(USAGE, text) else 'none'}")
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.send_header("x-request-id", fresh("req_"))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST

    def log_message(self, *args):
        pass


class ScriptedModel(ThreadingHTTPServer):
    """Serves inside ``with``. While it ``is_down`` it refuses each request, but still lists it."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.is_down = False
        self.requests = []  # "PATH usage", or "PATH none" for a reply that counts no tokens.
        url = f"http://127.0.0.1:{self.server_port}"
        self.variables = {
            **dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], f"{url}/v1"),
            **dict.fromkeys(["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"], url),
            **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"], "dummy"),
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()
