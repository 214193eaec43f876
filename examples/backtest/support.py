"""A support agent with a scripted model, so it needs no key. Run this file to record it."""

import os
import re
import sys
from pathlib import Path

import tracebus

PROMPT = Path(__file__).with_name(os.environ.get("PROMPT", "prompt.txt"))
REASONS = ("it arrived broken", "it came late", "I changed my mind", "it is the wrong size")


@tracebus.tool
def look_up(order: int) -> dict:
    return {"total": 20 + order * 37 % 90}


@tracebus.tool
def refund(order: int, amount: int) -> str:
    with open("refunds.log", "a") as log:  # Stands for the payment service.
        print(order, amount, file=log)
    return "refunded"


@tracebus.llm_wrapper
def ask(model: str, messages: list[dict]) -> dict:
    """Follows the limit that the prompt states, as a real model would."""
    rules, ticket = (message["content"] for message in messages)
    limit, total = (int(re.findall(r"\$(\d+)", text)[-1]) for text in (rules, ticket))
    decision = "refund" if "broken" in ticket and total <= limit else "escalate"
    return {
        "model": model,
        "choices": [{"index": 0, "message": {"role": "assistant", "content": decision}}],
        "usage": {"prompt_tokens": len(rules + ticket) // 4, "completion_tokens": 2},
    }


@tracebus.entry
def answer(order: int, complaint: str) -> str:
    total = look_up(order)["total"]
    messages = [
        {"role": "system", "content": PROMPT.read_text(encoding="utf-8")},
        {"role": "user", "content": f"Order {order}: {complaint}. It cost ${total}."},
    ]
    if ask("gpt-4o-mini", messages)["choices"][0]["message"]["content"] != "refund":
        return "A colleague will be in touch."
    refund(order, total)
    return f"We have refunded ${total}."


if __name__ == "__main__":
    for order in range(int(sys.argv[1]) if sys.argv[1:] else 200):
        with tracebus.session(agent_version=PROMPT.stem, metadata={"case": f"order {order}"}):
            answer(order, REASONS[order % len(REASONS)])
