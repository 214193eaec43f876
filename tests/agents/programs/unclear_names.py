"""A loop on the anthropic client whose functions cannot be told by the names of its tools."""

import billing
from anthropic import Anthropic
from side_effects import effect


def audit(note):
    effect(f"audit {note}")


audit("start")


def refund(order_id):
    effect(f"refund {order_id}")
    return billing.Ledger().refund(order_id)


FUNCTIONS = {"refund": refund, "email": billing.write_to_customer}
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}

client = Anthropic(max_retries=0)
messages = [{"role": "user", "content": "Refund order A-17"}]
tools = [{"name": name, "input_schema": SCHEMA} for name in FUNCTIONS]
for _ in range(6):
    reply = client.messages.create(model="claude", max_tokens=99, messages=messages, tools=tools)
    block = reply.content[0]
    if block.type == "text":
        print(block.text)
        break
    result = FUNCTIONS[block.name](**block.input)
    answer = {"type": "tool_result", "tool_use_id": block.id, "content": result}
    messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [answer]}]
