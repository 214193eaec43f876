"""Finding a model's list prices in the data that genai-prices bundles."""

import re
from datetime import datetime
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# Where genai-prices has another name for a provider than a step has, or than litellm has.
_PROVIDER_IDS = {
    "aws.bedrock": "aws",
    "bedrock": "aws",
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "gcp.vertex_ai": "google",
    "vertex_ai": "google",
    "gemini": "google",
    "mistral_ai": "mistral",
    "x_ai": "x-ai",
    "together_ai": "together",
}
# They sell other makers' models at the maker's price, or at more.
_CLOUDS = ("aws", "azure", "google")
_LOCAL_PROVIDERS = ("ollama", "ollama_chat", "lm_studio")
# Only Ollama puts a size after a colon, as in deepseek-r1:8b and mixtral:8x7b.
_OLLAMA_TAG = re.compile(r":(latest$|(e|\d+x)?\d+(\.\d+)?[bm]\b)")
_BEDROCK_ID = re.compile(r"arn:aws|([a-z-]+\.)?[a-z]+\d*\.[a-z].*-(v?\d+:\d+|v\d+)$")

# How genai-prices may list a tier. Flex has the price of a batch where it has none of its own.
_TIER_CONTEXTS = {
    "batch": [{"processing": "batch"}],
    "flex": [{"service_tier": "flex"}, {"processing": "batch"}],
    "fast": [{"service_tier": "fast"}, {"speed": "fast"}],
}
_DEARER_TIERS = ("priority", "fast", "ultrafast", "optimized", "us")


class PriceList(NamedTuple):
    """``rates`` has genai-prices' names. With none at all, the model is free."""

    rates: dict[str, Any]
    is_lower_bound: bool = False


@cache
def have_prices() -> bool:
    return find_spec("genai_prices") is not None


def list_prices(model: str, provider: str, tier: str, time: datetime) -> list[PriceList]:
    """One list; or none if the price is unknown; or several if it is not known who served."""
    if _is_free(model.lower(), provider):
        return [PriceList({})]
    if not have_prices():
        return []
    found, is_lower_bound = _find_models(model.lower(), _PROVIDER_IDS.get(provider, provider))
    lists = filter(None, (_on_tier(each, tier, time) for each in found))
    return [PriceList(each.rates, each.is_lower_bound or is_lower_bound) for each in lists]


@lru_cache(maxsize=1024)
def _is_free(model: str, provider: str) -> bool:
    if model.endswith("cloud"):  # Ollama hands such a model on to its paid service.
        return False
    is_local = (provider or model.partition("/")[0]) in _LOCAL_PROVIDERS
    return is_local or model.endswith(":free") or bool(not provider and _OLLAMA_TAG.search(model))


def _on_tier(model: "ModelInfo", tier: str, time: datetime) -> PriceList | None:
    standard = _rates(model, time, None)
    if not tier:
        return PriceList(standard)
    for context in _TIER_CONTEXTS.get(tier, [{"service_tier": tier}]):
        if (rates := _rates(model, time, context)) != standard:
            return PriceList(rates)
    return PriceList(standard, is_lower_bound=True) if tier in _DEARER_TIERS else None


def _rates(model: "ModelInfo", time: datetime, context: dict[str, str] | None) -> dict[str, Any]:
    prices = vars(model.get_prices(time, context))
    return {name: rate for name, rate in prices.items() if rate is not None}


@lru_cache(maxsize=1024)
def _find_models(name: str, provider: str) -> "tuple[list[ModelInfo], bool]":
    """The entries that may be meant, and whether their prices are only a lower bound."""
    prefix, _, rest = name.partition("/")
    if provider:
        # A prefix may repeat the provider, or be part of a resource's name.
        if found := _look_up(name, provider) or _look_up(name.rpartition("/")[2], provider):
            return [found], False
        makers = _look_up(name, None) if provider in _CLOUDS else None
        return [makers] if makers else [], True
    if _BEDROCK_ID.match(name):
        return _find_models(name, "aws")
    found = _look_up(name, None)
    if rest and not found:  # As in "openai/gpt-4o", and Google's "models/gemini-2.5-pro".
        found = _look_up(rest, None if prefix == "models" else _PROVIDER_IDS.get(prefix, prefix))
    return [found] if found else _listed_as(name), False


def _look_up(name: str, provider: str | None) -> "ModelInfo | None":
    import genai_prices

    try:
        return genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider).model
    except LookupError:
        return None


def _listed_as(name: str) -> "list[ModelInfo]":
    """An open model has no one maker's price, but providers list it under the same name."""
    from genai_prices.data_snapshot import get_snapshot

    models = (model for provider in get_snapshot().providers for model in provider.models)
    return [model for model in models if model.id.lower() == name]
