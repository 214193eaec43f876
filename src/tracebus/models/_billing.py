"""Noting on a call's usage what decides its price. The charges of one call cover all of it."""

from typing import Any

from msgspec.structs import replace

from tracebus.events import Charge, Usage

_STANDARD_TIERS = frozenset({"", "auto", "default", "standard", "on_demand", "unspecified"})


def billed(usage: Usage, **terms: Any) -> Usage:
    """*terms* are fields of :class:`Charge`. An ordinary call has none set, and gets no charge."""
    terms = {name: value for name, value in terms.items() if value}
    if not terms:
        return usage
    return replace(usage, charges=tuple(replace(charge, **terms) for charge in charges_of(usage)))


def charges_of(usage: Usage) -> tuple[Charge, ...]:
    return usage.charges or (Charge(usage=replace(usage, incomplete=False)),)


def special_tier(tier: str) -> str:
    """Empty for the standard tier, whatever its provider calls it."""
    tier = tier.lower().removeprefix("on_demand_").removeprefix("service_tier_")
    return "" if tier in _STANDARD_TIERS or tier.endswith("_unspecified") else tier


def marked_incomplete(usage: Usage | None) -> Usage:
    return replace(usage or Usage(), incomplete=True)
