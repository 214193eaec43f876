from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers
from msgspec.structs import replace
from sample_agents import ask, call, record, retimed

from tracebus import Charge, Usage
from tracebus.analysis import Cost, _prices as prices, format_usd, step_cost, total_cost


def library_price(model, input_tokens, output_tokens, time=None, provider=None, **others):
    usage = genai_prices.Usage(input_tokens=input_tokens, output_tokens=output_tokens, **others)
    price = genai_prices.calc_price(
        usage, model, provider_id=provider, genai_request_timestamp=time
    )
    return float(price.total_price)


def run_cost(run):
    return total_cost(run.steps())


def test_cached_tokens_are_charged_once():
    """gpt-4o costs $2.50 a million in, $1.25 if cached, and $10 out."""
    run = record(lambda: ask(tokens=(1000, 100), cached=800))
    expected = (200 * 2.5 + 800 * 1.25 + 100 * 10) / 1e6
    assert step_cost(*run.steps()).usd == pytest.approx(expected)
    assert run_cost(run).usd == pytest.approx(expected)


@pytest.mark.parametrize("size", [1, 300])
def test_every_model_costs_what_the_library_says(size):
    """The larger call reaches the long-context tiers."""
    usage = Usage(1000 * size, 100 * size, 300 * size, 200 * size, 40 * size)
    time = datetime(2026, 6, 1, 18, tzinfo=UTC)
    compared = 0
    for provider, name in {(p.id, model.id) for p in providers for model in p.models}:
        served = replace(usage, charges=(Charge(provider=provider, usage=usage),))
        cost = prices._price(name, served, time)
        if cost.usd and not cost.estimated:
            expected = library_price(
                name,
                usage.input_tokens,
                usage.output_tokens,
                time,
                provider,
                cache_read_tokens=usage.cached_tokens,
                cache_write_tokens=usage.cache_write_tokens,
                output_reasoning_tokens=usage.reasoning_tokens,
            )
            assert cost.usd == pytest.approx(expected), name
            compared += 1
    assert compared > 1000


def test_a_call_has_the_price_of_its_day():
    """The price of o3 fell in June 2025."""
    usage = Usage(1_000_000, 0)
    days = (datetime(2025, month, 1, tzinfo=UTC) for month in (5, 7))
    assert [prices._price("o3", usage, day).usd for day in days] == [10, 2]


def test_an_unknown_model_is_unknown_and_not_free():
    run = record(lambda: [ask(model="home-made"), ask()])
    unknown, known = map(step_cost, run.steps())
    assert (unknown.usd, str(unknown), unknown.record()["usd"]) == (None, "unknown", None)
    cost = run_cost(run)
    assert (cost.usd, cost.known_usd) == (None, known.usd)
    assert (cost.unknown_models, str(cost)) == (("home-made",), "$0.0035 + unknown")


def test_a_model_that_is_not_priced_by_the_token_is_unknown():
    assert str(run_cost(record(lambda: ask(model="whisper-1")))) == "unknown"


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("openai/gpt-4o", "gpt-4o"),
        ("GPT-4o-2024-08-06", "gpt-4o"),
        ("anthropic/claude-haiku-4-5", "claude-haiku-4-5"),
        ("models/gemini-2.5-flash", "gemini-2.5-flash"),
    ],
)
def test_names_as_clients_spell_them(name, plain):
    cost = run_cost(record(lambda: ask(model=name)))
    assert cost.usd == pytest.approx(library_price(plain, 1000, 100))


def test_many_short_calls_do_not_add_up_to_a_long_one():
    run = record(lambda: [ask(model="gemini-2.5-pro", tokens=(150_000, 10)) for _ in range(2)])
    run = retimed(run, chat=(0, 1))  # To a day when it charged more above 200,000 tokens.
    expected = pytest.approx(2 * library_price("gemini-2.5-pro", 150_000, 10, run.start_time))
    assert (run_cost(run).usd, run_cost(run).estimated) == (expected, False)


def test_a_step_without_tokens_has_no_cost():
    run = record(call, "search")
    assert step_cost(*run.steps()) is None
    assert run_cost(run) == Cost(0.0)


@pytest.mark.parametrize(
    ("amount", "text"),
    [(0, "$0.00"), (0.0000021, "$0.0000021"), (0.01234, "$0.0123"), (1234.5, "$1,234.50")],
)
def test_amounts_keep_their_significant_digits(amount, text):
    assert format_usd(amount) == text
