"""What model calls cost, in US dollars, at the list prices that genai-prices bundles.

Without the ``cost`` extra, every model's price is unknown.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import msgspec

from tracebus.events import Usage
from tracebus.store import Run, Step

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

INSTALL_HINT = 'Prices need the cost extra: run `pip install ".[cost]"` in a clone of tracebus.'
# A larger count is damage, and may not even fit a float.
_MOST_TOKENS = 2**53


class Cost(msgspec.Struct, frozen=True):
    """``known_usd`` leaves out the ``unknown_models``.

    An ``estimated`` cost is a lower bound: the price depends on the size or number of single calls,
    which totals do not tell.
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


@cache
def have_prices() -> bool:
    return find_spec("genai_prices") is not None


def step_cost(step: Step) -> Cost | None:
    """The step's own call, without its children. None if it reports no tokens."""
    return _price(step.model, step.usage, step.start_time, one_call=True) if step.usage else None


def total_cost(steps: Iterable[Step]) -> Cost:
    return sum(filter(None, map(step_cost, steps)), Cost())


def run_cost(run: Run) -> Cost:
    """Reads no step of a finished run, so the result may be ``estimated``."""
    totals = run.usage_by_model.items()
    return sum((_price(*total, run.start_time, one_call=False) for total in totals), Cost())


def _price(model: str | None, usage: Usage, time: datetime | None, *, one_call: bool) -> Cost:
    # genai-prices' own calc_price takes over 100 µs, so only its rates are used.
    known = _find_model(model) if model and have_prices() else None
    prices = vars(known.get_prices(time or datetime.now(UTC))) if known else {}
    rates = {name: rate for name, rate in prices.items() if rate is not None}
    # No rates at all mark a free model. Rates by the hour or page cannot be applied.
    inapplicable = rates and rates.keys().isdisjoint(_RATES_THAT_APPLY)
    if not known or inapplicable or max(map(abs, msgspec.structs.astuple(usage))) > _MOST_TOKENS:
        return Cost(unknown_models=(model or "unknown",))

    # Each token is charged once: at its special rate if there is one, else at the general rate.
    cached = usage.cached_tokens if "cache_read_mtok" in rates else 0
    written = usage.cache_write_tokens if "cache_write_mtok" in rates else 0
    reasoning = usage.reasoning_tokens if "output_reasoning_mtok" in rates else 0
    counts = (
        max(usage.input_tokens - cached - written, 0),
        cached,
        written,
        max(usage.output_tokens - reasoning, 0),
        reasoning,
        1000,  # One request, whose rate is per thousand and not per million.
    )
    millionths, estimated = 0.0, not one_call and "requests_kcount" in rates
    for name, count in zip(_RATES_THAT_APPLY, counts, strict=True):
        if count and (rate := rates.get(name)) is not None:
            if hasattr(rate, "tiers"):
                reached = [tier.price for tier in rate.tiers if usage.input_tokens > tier.start]
                estimated = estimated or (bool(reached) and not one_call)
                rate = reached[-1] if reached and one_call else rate.base
            millionths += float(rate) * count
    return Cost(millionths / 1e6, (), estimated)


_RATES_THAT_APPLY = (
    "input_mtok",
    "cache_read_mtok",
    "cache_write_mtok",
    "output_mtok",
    "output_reasoning_mtok",
    "requests_kcount",
)


@lru_cache(maxsize=1024)
def _find_model(name: str) -> "ModelInfo | None":
    import genai_prices

    prefix, _, rest = name.partition("/")
    candidates: list[tuple[str, str | None]] = [(name, None)]
    if rest:  # As in "openai/gpt-4o", and Google's "models/gemini-2.5-pro".
        candidates.append((rest, None if prefix == "models" else prefix))
    for model, provider in candidates:
        try:
            return genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider).model
        except LookupError:
            continue
    return None
