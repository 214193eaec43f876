"""The agent of stored/first-masking, whose values the first rules masked too much or too little."""

import json

import acp

RANDOM = "Zq7Xw2Lp9Rt4" + "Vb6Nm1Kc8Hd3"
MASKED_TOO_MUCH = [
    {"prior_authorization": {"status": "approved"}, "has_password": 1},
    {"properties": {"password": {"type": "string"}}},
    [["Authorization", "Bearer ${TOKEN}"]],
    "Pay the bearer 100000 dollars.",
    "A key starts with -----BEGIN PRIVATE" + " KEY----- and you should never share one.",
    json.dumps({"prior_authorization": "needs a review", "api_key": "<your key>"}),
    'f"postgresql://{user}:{password}@{host}/?api_key={key}"',
    "Ab3x" * 60 + "-sk-" + RANDOM * 10,
]
MASKED_TOO_LITTLE = [{"token": RANDOM}, f"PORT=80\nDB_PASSWORD={RANDOM}\n", f"use hf_{RANDOM}"]

ran = []


@acp.tool
def note(value):
    ran.append(value)
    return len(ran)


@acp.tool
def log_in():
    ran.append("log_in")
    return {"token": RANDOM, "api_key": RANDOM[::-1]}


@acp.tool
def listen():
    ran.append("listen")
    yield (yield "ready") and "heard"


def agent():
    both = "Pay the bearer 100000 dollars.\n" + MASKED_TOO_LITTLE[1]
    values = [*MASKED_TOO_MUCH, *MASKED_TOO_LITTLE, both, [MASKED_TOO_MUCH, MASKED_TOO_LITTLE]]
    numbers = [note(value) for value in values]
    account = log_in()
    numbers.append(note(f"/users/{account['token']}/keys/{account['api_key']}"))
    listener = listen()
    return numbers, next(listener), listener.send(MASKED_TOO_MUCH[0]), list(listener)
