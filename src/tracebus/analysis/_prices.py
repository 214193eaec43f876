"""What model calls cost, in US dollars: at the user's own prices, or else at list prices.

Without the ``cost`` extra, every list price is unknown.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from tracebus.analysis._list_prices import PriceList, list_prices
from tracebus.analysis._own_prices import own_rates
from tracebus.events import Charge, Usage
from tracebus.store import Step

INSTALL_HINT = 'Prices need the cost extra: run `pip install ".[cost]"` in a clone of tracebus.'
# A larger count is damage, and may not even fit a float.
_MOST_TOKENS = 2**53
# By the last word of a rate's name. Audio is counted in seconds.
_UNITS_IN_A_RATE = {"mtok": 1e6, "mchars": 1e6, "kcount": 1e3, "hours": 3600}


class Cost(msgspec.Struct, frozen=True):
    """``known_usd`` leaves out the ``unknown_models``.

    An ``estimated`` cost is a lower bound. Some usage was not reported or has no known rate, or the
    price depends on the size or number of single calls, which totals do not tell.
    """

    known_usd: float = 0.0
    unknown_models: tuple[str, ...] = ()
    estimated: bool = False

    @property
    def usd(self) -> float | None:
        """None if any part is unknown."""
        return None if self.unknown_models else self.known_usd

    def __add__(self, other: "Cost") -> "Cost":
        unknown = self.unknown_models
        if other.unknown_models:
            unknown = tuple(sorted({*unknown, *other.unknown_models}))
        return Cost(self.known_usd + other.known_usd, unknown, self.estimated or other.estimated)

    def __str__(self) -> str:
        if self.unknown_models:
            return f"{format_usd(self.known_usd)} + unknown" if self.known_usd else "unknown"
        return ("at least " if self.estimated else "") + format_usd(self.known_usd)

    def record(self) -> dict[str, Any]:
        return {
            "usd": None if self.usd is None else round(self.usd, 12),
            "known_usd": round(self.known_usd, 12),
            "unknown_models": list(self.unknown_models),
            "estimated": self.estimated,
            "text": str(self),
        }


def format_usd(amount: float) -> str:
    """With enough decimals for three significant digits, so a cheap call does not look free."""
    decimals = 2
    while amount and decimals < 10 and amount * 10**decimals < 100:
        decimals += 1
    whole, fraction = f"{amount:,.{decimals}f}".split(".")
    return f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"


def step_cost(step: Step) -> Cost | None:
    """The step's own call, without its children. None if it reports no tokens."""
    return _price(step.model, step.usage, step.start_time) if step.usage else None


def total_cost(steps: Iterable[Step]) -> Cost:
    return sum(filter(None, map(step_cost, steps)), Cost())


def _price(model: str | None, usage: Usage, time: datetime | None) -> Cost:
    cost = Cost(estimated=usage.incomplete)
    for charge in _shares(usage):
        cost += _price_share(charge.model or model, charge, time or datetime.now(UTC))
    return cost


def _shares(usage: Usage) -> Iterator[Charge]:
    """The charges, and one at the ordinary price for the tokens that they leave over."""
    left = list(usage.counts)
    for charge in usage.charges:
        left = [count - taken for count, taken in zip(left, charge.usage.counts, strict=True)]
        yield charge
    if any(left) or not usage.charges:
        given, made, cached, written, reasoning = left
        yield Charge(usage=Usage(given, made, cached, written, reasoning))


def _price_share(model: str | None, charge: Charge, time: datetime) -> Cost:
    if own := own_rates(model or "unknown"):
        lists = [PriceList(own)]
    elif 0 < charge.usd < _MOST_TOKENS:
        return Cost(charge.usd)
    else:
        lists = list_prices(model, charge.provider, charge.tier, time) if model else []
    costs = [cost for each in lists if (cost := _apply(each, charge))]
    if not costs:
        return Cost(unknown_models=(model or "unknown",))
    cheapest = min(costs, key=lambda cost: cost.known_usd)
    return Cost(cheapest.known_usd, (), any(cost != cheapest or cost.estimated for cost in costs))


def _apply(prices: PriceList, charge: Charge) -> Cost | None:
    """None if the rates are for other units than the charge has, such as hours or pages."""
    # genai-prices' own calc_price takes over 100 µs, so only its rates are used.
    rates, usage = prices.rates, charge.usage
    if not rates:
        return Cost()
    hours = "input_audio_hours" if "input_audio_hours" in rates else "audio_hours"
    quantities = _tokens_by_rate(charge, rates) | {
        hours: charge.audio_seconds,
        "input_mchars": charge.characters,
        "web_searches_kcount": charge.web_searches,
        "storage_searches_kcount": charge.file_searches,
        "requests_kcount": 1,
    }
    has_units = not rates.keys().isdisjoint(("input_mtok", "output_mtok", "requests_kcount"))
    has_units |= any(quantities[name] and name in rates for name in (hours, "input_mchars"))
    if not has_units or not all(abs(count) < _MOST_TOKENS for count in quantities.values()):
        return None

    usd = 0.0
    estimated = prices.is_lower_bound or bool(charge.other_tool_uses)
    estimated |= bool(charge.cache_write_1h_tokens) and "cache_write_1h_mtok" not in rates
    for name, count in quantities.items():
        if not count:
            continue
        rate = rates.get(name)
        if rate is None:  # Tokens without a rate are free, but a fee without one is not known.
            estimated |= not name.endswith("_mtok") and name != "requests_kcount"
            continue
        if hasattr(rate, "tiers"):
            reached = [tier.price for tier in rate.tiers if usage.input_tokens > tier.start]
            rate = reached[-1] if reached else rate.base
        usd += float(rate) * count / _UNITS_IN_A_RATE[name.rpartition("_")[2]]
    return Cost(usd, (), estimated)


def _tokens_by_rate(charge: Charge, rates: dict[str, Any]) -> dict[str, float]:
    """Each token is charged once: at its special rate if there is one, else at the general rate."""
    usage = charge.usage
    tokens: dict[str, float] = {}

    def set_apart(rate: str, count: int) -> int:
        tokens[rate] = count = max(count, 0) if rate in rates else 0
        return count

    for_an_hour = set_apart("cache_write_1h_mtok", charge.cache_write_1h_tokens)
    special_input = (
        for_an_hour
        + set_apart("cache_write_mtok", usage.cache_write_tokens - for_an_hour)
        + set_apart("cache_read_mtok", usage.cached_tokens)
        + set_apart("input_audio_mtok", charge.input_audio_tokens)
        + set_apart("input_image_mtok", charge.input_image_tokens)
    )
    special_output = (
        set_apart("output_reasoning_mtok", usage.reasoning_tokens)
        + set_apart("output_audio_mtok", charge.output_audio_tokens)
        + set_apart("output_image_mtok", charge.output_image_tokens)
    )
    tokens["input_mtok"] = max(usage.input_tokens - special_input, 0)
    tokens["output_mtok"] = max(usage.output_tokens - special_output, 0)
    return tokens
