"""Times one contender for flows.py, in whichever environment has it. Prints JSON."""

import json
import operator
import statistics
import sys
import time
from itertools import pairwise
from typing import Annotated, TypedDict

CHAIN_LENGTH = 20
ITEMS = list(range(1000))
SECONDS_PER_CASE = 2


def step(value):
    return {"value": value}


def bundle_cases(folder, binary=None):
    """The cases on whichever `agent_runtime` is installed here."""
    from agent_runtime import Runtime

    runtime = Runtime(binary)
    runtime.tool("step")(step)

    def run(name, **inputs):
        return runtime.run(f"{folder}/{name}.agent", inputs)["result"]

    return {
        "one tool": lambda: run("one", value="x")["value"] == "x",
        "20-node chain": lambda: run("chain", value="x")["value"] == "x",
        "map of 1,000": lambda: len(run("map", items=ITEMS)["items"]) == len(ITEMS),
        "the same, in turn": lambda: len(run("in_turn", items=ITEMS)["items"]) == len(ITEMS),
    }


def langgraph_cases():
    """The same work as graphs that are compiled beforehand."""
    from langgraph.graph import END, START, StateGraph
    from langgraph.types import Send

    class Value(TypedDict):
        value: str

    class Batch(TypedDict):
        items: list
        results: Annotated[list, operator.add]

    def chain(length):
        graph, names = StateGraph(Value), [f"n{number}" for number in range(length)]
        for name in names:
            graph.add_node(name, lambda state: step(state["value"]))
        for start, end in pairwise([START, *names, END]):
            graph.add_edge(start, end)
        return graph.compile()

    graph = StateGraph(Batch)
    graph.add_node("visit", lambda state: {"results": [step(state["value"])]})
    graph.add_conditional_edges(START, lambda s: [Send("visit", {"value": i}) for i in s["items"]])
    one, twenty, fan_out = chain(1), chain(CHAIN_LENGTH), graph.compile()
    return {
        "one tool": lambda: one.invoke({"value": "x"})["value"] == "x",
        "20-node chain": lambda: twenty.invoke({"value": "x"})["value"] == "x",
        "map of 1,000": lambda: len(fan_out.invoke({"items": ITEMS})["results"]) == len(ITEMS),
    }


def median_ms(case):
    assert case()
    times = []
    while len(times) < 5 or (sum(times) < SECONDS_PER_CASE and len(times) < 2000):
        started = time.perf_counter()
        correct = case()
        times.append(time.perf_counter() - started)
        assert correct
    return statistics.median(times) * 1000


if __name__ == "__main__":
    cases = bundle_cases(*sys.argv[1:]) if sys.argv[1:] else langgraph_cases()
    print(json.dumps({name: median_ms(case) for name, case in cases.items()}))
