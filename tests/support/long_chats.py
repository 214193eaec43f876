"""Long conversations, with the edits that agents make to them."""

import base64
import random
from pydoc_data.topics import topics

import tracebus

WORDS = " ".join(topics[name] for name in ("compound", "types", "specialnames")).split()


def prose(chance, words=45):
    return " ".join(chance.choices(WORDS, k=words))


def image(chance, size):
    data = base64.b64encode(chance.randbytes(size * 3 // 4)).decode()
    part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    return {"role": "user", "content": [{"type": "text", "text": "What is this?"}, part]}


def tool_definitions(chance, count=40):
    def definition(number):
        fields = {name: {"type": "string", "description": prose(chance, 8)} for name in "abc"}
        parameters = {"type": "object", "properties": fields, "required": ["a"]}
        function = {"name": f"tool_{number}", "description": prose(chance, 20)}
        return {"type": "function", "function": function | {"parameters": parameters}}

    return [definition(number) for number in range(count)]


@tracebus.llm_wrapper
def ask(model, messages, tools):
    return prose(random.Random(len(messages)))


def chat(turns, image_bytes=2**20, *, each_turn=lambda request: None, ask=ask):
    """Each turn asks a model and keeps the history as memory. Returns the last request."""
    chance = random.Random(0)
    history = [{"role": "system", "content": prose(chance)}, image(chance, image_bytes)]
    request = {"model": "gpt-4o", "messages": history, "tools": tool_definitions(chance)}
    for _ in range(turns):
        history.append({"role": "user", "content": prose(chance)})
        each_turn(request)
        history.append({"role": "assistant", "content": ask(**request)})
        tracebus.update_memory({"history": history})
    return request


def edit(chance, history):
    """Change *history* in place, as an agent might between two turns."""
    kind = chance.choice(["window", "summary", "system", "equal", "edit", "odd", *["grow"] * 6])
    if kind == "window":
        del history[1 : chance.randint(1, 4)]
    elif kind == "summary" and len(history) > 30:
        history[1:-5] = [{"role": "user", "content": prose(chance, 300)}]
    elif kind == "system":
        history[0] = {"role": "system", "content": prose(chance, 60)}
    elif kind == "equal":
        history += [{"role": "user", "content": "ok"}] * chance.randint(1, 12)
    elif kind == "edit":
        position = chance.randrange(len(history))
        history[position] = {"role": "user", "content": prose(chance)}
    elif kind == "odd":
        lookalikes = [{"$shared": "0" * 20}, {"$blob": "meta.json"}, 1, 1.0, True, None, "é\u2028"]
        history.append({"role": "tool", "content": chance.choice(lookalikes), "shared": [["a"]]})
    history.append({"role": "assistant", "content": prose(chance)})
