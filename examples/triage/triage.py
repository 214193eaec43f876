"""Triage 200 tickets. Large refunds wait for a person, and none is paid twice. It needs no key.

    python triage.py                # runs, or goes on after a kill, and lists the open questions
    python triage.py yes            # answers them all

To answer one from the command line:

    agent-runtime run triage.agent --tools triage:rt --resume state.json --checkpoint state.json \\
        --answer triage/50/handle/refund=yes
"""

import sys
from pathlib import Path

from agent_runtime import RunPaused, Runtime, ask, idempotency_key

BUNDLE = Path(__file__).with_name("triage.agent")
STATE, PAYMENTS = Path("state.json"), Path("payments.txt")
TICKETS = [
    {
        "order": f"A-{number}",
        "amount": 900 if number % 50 == 0 else 20,
        "text": "It broke. Please refund it." if number % 5 == 0 else "Where is my parcel?",
    }
    for number in range(1, 201)
]

rt = Runtime()


@rt.tool("tickets.classify")
def classify(text: str) -> dict:
    """With a key, a prompt node would do this."""
    return {"kind": "refund" if "refund" in text else "question"}


@rt.tool("tickets.reply")
def reply(order: str) -> dict:
    return {"outcome": f"answered {order}"}


@rt.tool("pay.refund")
def refund(order: str, amount: int) -> dict:
    if amount > 500 and ask(f"Refund {amount} EUR for {order}?", choices=["yes", "no"]) == "no":
        return {"outcome": f"declined {order}"}
    with PAYMENTS.open("a") as payments:  # A payment API would take the key, and act on it once.
        print(idempotency_key(), order, amount, file=payments)
    return {"outcome": f"refunded {order}"}


def go_on(answers: dict) -> dict:
    if STATE.exists():
        return rt.run(BUNDLE, resume=STATE, checkpoint=STATE, answers=answers)
    return rt.run(BUNDLE, {"tickets": TICKETS}, checkpoint=STATE)


if __name__ == "__main__":
    try:
        result = go_on({})
    except RunPaused as pause:
        if len(sys.argv) < 2:
            print(pause)
            sys.exit()
        result = go_on({question.id: sys.argv[1] for question in pause.questions})
    print(f"handled {len(result['handled'])} tickets")
