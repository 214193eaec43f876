"""The bundled engine against the Go binary, on generated bundles and on other people's."""

import itertools
import json
import tempfile
from pathlib import Path

import normalise
import pytest
from bundles import call, each, flow, node, write_bundle
from hypothesis import HealthCheck, given, settings, strategies as st

from agent_runtime import FileInput, PriorOutputs, RunError, Runtime

UPSTREAM_BUNDLES = Path(__file__).resolve().parents[3] / "shared" / "upstream-bundles"
OPERATORS = ["eq", "ne", "gt", "gte", "lt", "lte", "contains", "in", "exists"]
OPERATORS += ["length_eq", "length_gt", "length_lte"]

# The Go binary rounds large integers, escapes markup and counts lengths in bytes.
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-3, 3),
    st.integers(-(2**53), 2**53),
    st.floats(allow_nan=False, allow_infinity=False).filter(lambda x: str(x) != "-0.0"),
    st.text('ab {}"\\\n\x01', max_size=4),
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("kvé"), inner),
    max_leaves=4,
)


class Generator:
    """Draws a bundle. Nothing fails inside a concurrent node, where the loser of a race varies."""

    def __init__(self, draw, x, items):
        self.likely_values = (None, x, items, items[0], len(items))
        self.draw, self.subflows, self.concurrent = draw, {}, []
        self.numbers = itertools.count()

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def flow(self, depth, safe):
        nodes, steps = {}, [f"n{next(self.numbers)}" for _ in range(self.pick(2, 3, 1))]
        for name in steps:
            self.add(nodes, name, steps, [], depth, safe)
        return nodes, steps, {name: f"$.{name}.output" for name in nodes}

    def binding(self, nodes, items, safe):
        sure = ["$.inputs.x", "$.inputs.items", *items, *(f"$.{name}.output" for name in nodes)]
        path = self.pick(*sure) + self.pick("", "", "", ".v")
        return {"from": path, "optional": safe or self.pick(True, False)}

    def add(self, nodes, name, steps, items, depth, safe):
        def child(items, safe):
            inner = f"n{next(self.numbers)}"
            self.add(nodes, inner, steps, items, depth - 1, safe)
            return inner

        kinds = ["map", "loop", "parallel", "subflow"] if depth else []
        kind, variable = self.pick("router", "tool_call", *kinds), f"item{depth}"
        bound = self.binding(nodes, items, safe)
        if kind == "tool_call":
            definition = call(
                self.pick("echo", "parse", "grow", *([] if safe else ["picky"])), v=bound
            )
        elif kind == "router":
            when = {"field": "v", "op": self.pick(*(OPERATORS[:2] if safe else OPERATORS))}
            if when["op"] != "exists":
                when["value"] = self.pick(*self.likely_values, self.draw(values))
            branches = [{"when": when, "goto": self.pick(*steps)}]
            branches += [{"default": True, "goto": self.pick(*reversed(steps))}]
            definition = node("router", {"v": bound}, branches=branches)
        elif kind == "map" and self.pick(True, False):
            self.concurrent.append(name)  # The Go binary loses outer items in here.
            definition = each(child([f"$.{variable}"], True), variable=variable, concurrency=3)
        elif kind in ("map", "loop"):
            limit = 1000 if safe else self.pick(2, 1000)
            more = {"append_from": "more", "max_iterations": limit} if kind == "loop" else {}
            do = child([*items, f"$.{variable}"], safe)
            growing = nodes[do]["config"].get("tool") == "grow@v1"
            if growing and kind == "loop":
                nodes[do] = call("grow", v=f"$.{variable}")
            definition = each(do, variable=variable, kind=kind, **more)
        elif kind == "parallel":
            self.concurrent.append(name)
            definition = node(kind, branches={b: child([], True) for b in self.pick("", "l", "lr")})
        else:
            self.subflows[f"f{name}"] = flow(*self.flow(depth - 1, safe))
            definition = node(kind, {"x": bound, "items": "$.inputs.items"}, flow=f"f{name}@v1")
        # The Go binary banks a skipped router's failure.
        policies = ["fail", "retry:1", *([] if kind == "router" else ["skip", "skip"])]
        nodes[name] = definition | {"on_error": self.pick(*policies)}


def observe(binary, bundle, inputs, concurrent):
    runtime, trace, prior = Runtime(binary), [], PriorOutputs()
    runtime.tool("echo")(lambda v: {"v": v})
    runtime.tool("parse")(lambda v: {"v": json.loads(v) if v[:1] == "[" else len(v)})
    runtime.tool("grow")(lambda v: {"more": [] if v == "grown" else ["grown"]})
    runtime.tool("picky")(lambda v: {"v": 1 / (len(v) % 2)})
    try:
        output = runtime.run(bundle, inputs, trace.append, prior_outputs=prior, timeout=60)
    except RunError:
        output = "failed"
    # Which of two equal concurrent items reuses the other's output is a race.
    ignored = ("router_branch",) if concurrent else ()
    for event in trace if concurrent else []:
        event.reused = False
    events = normalise.events([e for e in trace if e.event not in ignored], concurrent, str)
    return [normalise.canonical(part) for part in (output, prior.banked, *events)]


@settings(max_examples=80, suppress_health_check=list(HealthCheck))
@given(st.data(), values, st.lists(values, min_size=1, max_size=3))
def test_both_engines_agree_on_generated_bundles(go_binary, data, x, items):
    generator = Generator(data.draw, x, items)
    main = generator.flow(depth=2, safe=False)
    with tempfile.TemporaryDirectory() as folder:
        bundle = write_bundle(*main, subflows=generator.subflows, path=folder)
        ours, theirs = (
            observe(binary, bundle, {"x": x, "items": items}, generator.concurrent)
            for binary in (None, go_binary)
        )
    assert ours == theirs


def test_media_types_agree(go_binary):
    samples = [
        b"", b"plain", b"\x00\x01", b"\xef\xbb\xbfa\x00", b"\xff\xfea\x00", b" <HTML>", b"<htmlx",
        b"<?xml ", b"%PDF-", b"GIF89a", b"\xff\xd8\xff", b"RIFF\n234WEBPVP8", b"BM",
        b"RIFF1234WAVE", b"PK\x03\x04", b"\x1f\x8b\x08", b"ID3", b"a" * 512 + b"\x00", b"\x1b[0m",
        b"\x00\x00\x00\x18ftypmp42\x00\x00\x00\x00mp42isom",
    ]  # fmt: skip
    names = [f"{number}.bin" for number in range(len(samples))] + ["A.PDF", "b.markdown", ".md"]
    for name, content in itertools.zip_longest(names, samples, fillvalue=b"text"):
        Path(name).write_bytes(content)
    bundle, starts = write_bundle({"a": node("parallel", branches={})}), []
    for binary in (None, go_binary):
        trace = []
        Runtime(binary).run(bundle, {name: FileInput(name) for name in names}, trace.append)
        starts.append(trace[0].inputs)
    assert starts[0] == starts[1]


def answers(*objects):
    return [{"text": json.dumps(value)} for value in objects]


UPSTREAM_RUNS = {
    "agentic_tool": (
        {"city": "Oslo"},
        [
            {"tool_calls": [{"id": "c", "name": "get_temperature__v1", "args": {"city": "Oslo"}}]},
            {"text": "Cold."},
        ],
    ),
    "anthropic_builtin": (
        {"query": "news", "question": "news"},
        [{"builtin": "web_search", "text": "None."}],
    ),
    "doc_summary": (
        {"document": FileInput(UPSTREAM_BUNDLES / "doc_summary.agent" / "sample.md")},
        answers({"summary": "s", "key_points": ["k"], "word_count_estimate": 3}),
    ),
    "from_any_router": ({"route": "b"}, []),
    "gemini_builtin": ({"problem": "1+1"}, [{"builtin": "code_execution", "text": "Two."}]),
    "haiku_maker": (
        {"topic": "rain"},
        answers(
            {"lines": ["a", "b", "c"], "title": "t"},
            {"syllable_check": "ok", "imagery_score": 3, "feedback": "f"},
        ),
    ),
    "rfq_processor": (
        {"rfq_document": "Two bolts."},
        answers(
            {"items": [{"part_number": "B", "quantity": 2}]}, {"quote_text": "q", "total_price": 2}
        ),
    ),
}


@pytest.mark.skipif(
    not UPSTREAM_BUNDLES.exists(), reason="upstream's bundles are not beside this checkout"
)
@pytest.mark.parametrize("name", UPSTREAM_RUNS)
def test_upstreams_bundles_validate_and_run_alike(name, go_binary, model_server):
    bundle, (inputs, replies) = UPSTREAM_BUNDLES / f"{name}.agent", UPSTREAM_RUNS[name]
    results = []
    for binary in (None, go_binary):
        runtime = Runtime(binary, model_server.environment())
        for tool in ("get_temperature", "emit.a", "emit.b", "supplier_api.get_price"):
            runtime.tool(tool)(lambda **args: {"value": "v", "price": 1, **args})
        model_server.play(replies)
        runtime.validate(bundle)
        output = runtime.run(bundle, inputs)
        assert all(output.values()) and not model_server.replies
        results.append((output, [normalise.model_request(*r) for r in model_server.requests]))
    assert results[0] == results[1]
