"""Tool loops written by hand on the openai client. The argument chooses one."""

import asyncio
import functools
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import trio
from openai import AsyncOpenAI, OpenAI
from side_effects import effect


class Declined(Exception):
    pass


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@logged
def lookup_order(order_id):
    effect(f"lookup_order {order_id}")
    return {"order_id": order_id, "total": 42.5}


def charge(order_id):
    effect(f"charge {order_id}")
    raise Declined(f"the card of {order_id} has expired")


async def send_mail(order_id):
    effect(f"send_mail {order_id}")
    return "sent"


def specs(*names):
    parameters = {"type": "object", "properties": {"order_id": {"type": "string"}}}
    return [{"type": "function", "function": {"name": n, "parameters": parameters}} for n in names]


def result_of(call, value):
    return {"role": "tool", "tool_call_id": call.id, "content": json.dumps(value)}


def loop(functions, question="Refund order A-17", *, catch=(), each=map):
    def run(call):
        try:
            value = functions[call.function.name](**json.loads(call.function.arguments))
        except catch as error:
            value = f"{type(error).__name__}: {error}"
        return result_of(call, value)

    client, messages = OpenAI(max_retries=0), [{"role": "user", "content": question}]
    for _ in range(6):
        reply = client.chat.completions.create(
            model="gpt-4o-mini", messages=messages, tools=specs(*functions)
        )
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages += [message, *each(run, message.tool_calls)]


async def streamed_loop(order_id, gather):
    async def run(call):
        value = TABLE[call.function.name](**json.loads(call.function.arguments))
        results[call.id] = result_of(call, value if isinstance(value, dict) else await value)

    messages = [{"role": "user", "content": f"PARALLEL Refund order {order_id}"}]
    async with AsyncOpenAI(max_retries=0) as client:
        for _ in range(6):
            request = {"model": "gpt-4o-mini", "messages": messages, "tools": specs(*TABLE)}
            async with client.chat.completions.stream(**request) as stream:
                message = (await stream.get_final_completion()).choices[0].message
            if not message.tool_calls:
                return message.content
            results = {}
            await gather(run, message.tool_calls)
            messages.append(message.model_dump(include={"role", "tool_calls"}))
            messages += [results[call.id] for call in message.tool_calls]


TABLE = {"lookup_order": lookup_order, "send_mail": send_mail}


async def on_asyncio(function, items):
    return await asyncio.gather(*map(function, items))


async def on_trio(function, items):
    async with trio.open_nursery() as nursery:
        for item in items:
            nursery.start_soon(function, item)


class Agent:
    def __init__(self):
        self.closed = []

    def close_ticket(self, order_id):
        effect(f"close_ticket {order_id}")
        self._remember(order_id)
        return "closed"

    def _remember(self, order_id):
        self.closed.append(order_id)


def for_customer(customer):
    def notify(order_id):
        effect(f"notify {customer} {order_id}")
        return f"told {customer}"

    return loop({"notify": notify})


def classify(order_id):
    """Asks for a result in the shape of a tool, which is named like this function."""
    reply = OpenAI(max_retries=0).chat.completions.create(
        model="gpt-4o-mini",
        messages=[{"role": "user", "content": order_id}],
        tools=specs("classify"),
        tool_choice={"type": "function", "function": {"name": "classify"}},
    )
    return reply.choices[0].message.tool_calls[0].function.arguments


match sys.argv[1]:
    case "raising":
        print(loop({"lookup_order": lookup_order, "charge": charge}, catch=Declined))
    case "crash":
        print(loop({"charge": charge}))
    case "threads":
        with ThreadPoolExecutor() as pool:
            tools = {"lookup_order": lookup_order, "charge": charge}
            print(loop(tools, "PARALLEL Refund A-17", catch=Declined, each=pool.map))
    case "asyncio":
        loops = functools.partial(streamed_loop, gather=on_asyncio)
        print(asyncio.run(on_asyncio(loops, ["A-1", "A-2"])))
    case "trio":
        print(trio.run(streamed_loop, "A-17", on_trio))
    case "method":
        agent = Agent()
        print(loop({"close_ticket": agent.close_ticket}), agent.closed)
    case "closures":
        print(for_customer("first"), for_customer("second"))
    case "structured":
        print(classify("A-1"), classify("A-2"))
