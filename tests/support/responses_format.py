"""OpenAI's Responses API, as a fourth format of the scripted model server."""

import json

import model_server

KEY = "dummy-responses-key"


def whole(reply, model):
    output = []
    if "text" in reply:
        content = [{"type": "output_text", "text": reply["text"], "annotations": []}]
        message = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
        output.append({**message, "status": "completed"})
    for call in reply.get("tool_calls", []):
        named = {"type": "function_call", "call_id": call["id"], "name": call["name"]}
        output.append({**named, "id": "fc_1", "arguments": json.dumps(call["args"])})
    return {
        "id": "resp_scripted",
        "object": "response",
        "created_at": 1700000000,
        "model": model,
        "status": "completed",
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": 11,
            "input_tokens_details": {"cached_tokens": 4},
            "output_tokens": 7,
            "output_tokens_details": {"reasoning_tokens": 2},
            "total_tokens": 18,
        },
    }


def item_events(item):
    if item["type"] == "function_call":
        yield "output_item.added", {"item": {**item, "arguments": ""}}
        for piece in model_server.halves(item["arguments"]):
            yield "function_call_arguments.delta", {"delta": piece}
    else:
        (part,) = item["content"]
        place = {"content_index": 0, "logprobs": []}
        yield "output_item.added", {"item": {**item, "content": []}}
        yield "content_part.added", {"content_index": 0, "part": {**part, "text": ""}}
        for piece in model_server.halves(part["text"]):
            yield "output_text.delta", {**place, "delta": piece}
        yield "output_text.done", {**place, "text": part["text"]}
    yield "output_item.done", {"item": item}


def stream(response, request):
    opening = {**response, "status": "in_progress", "output": [], "usage": None}
    events = [("created", {"response": opening})]
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        events += [(kind, place | fields) for kind, fields in item_events(item)]
    events.append(("completed", {"response": response}))
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def serve(monkeypatch):
    """Make the server answer `/v1/responses`, for a client with KEY."""
    others = model_server.route

    def route(path, body):
        if path == "/v1/responses":
            return "responses", body["model"], bool(body.get("stream"))
        return others(path, body)

    monkeypatch.setattr(model_server, "route", route)
    monkeypatch.setitem(model_server.FORMATS, "responses", (whole, stream))
