"""A conversation that is long enough to be shared, as it was stored in each format."""

import tracebus

TOOLS = [{"name": f"tool_{number}", "description": "Does a thing. " * 20} for number in range(5)]
MANUAL = "Be brief, and look things up. " * 200

ran = []


@tracebus.llm_wrapper
def ask(system, messages, tools):
    ran.append("ask")
    return f"Answer {len(messages)}"


@tracebus.tool
def read_manual():
    ran.append("read_manual")
    return MANUAL


def agent():
    history = []
    for turn in range(12):
        history.append({"role": "user", "content": f"Question {turn}. " * 20})
        del history[:-15]
        history.append({"role": "assistant", "content": ask(read_manual(), history, TOOLS)})
        tracebus.update_memory({"history": history})
    return history
