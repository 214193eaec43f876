"""The user's own prices, from the YAML or JSON file that TRACEBUS_PRICES names."""

import math
import os
import re
from functools import lru_cache
from pathlib import Path

from tracebus.analysis._checks.documents import CheckFileError, Mapping
from tracebus.store import printable

VARIABLE = "TRACEBUS_PRICES"

# Each key of the file, with the name that genai-prices has for that rate.
_RATE_NAMES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "web_searches": "web_searches_kcount",
}
_EXAMPLE = "my-model: {input: 0.5, output: 1.5}"

Rates = dict[str, float]


class PriceFileError(ValueError):
    """The file of prices cannot be used. The message names the line, the cause and the remedy."""


def own_rates(model: str) -> Rates | None:
    """Those under the model's very name, or else under the first pattern that it matches."""
    path = os.environ.get(VARIABLE, "").strip()
    return _rates_in(path, model.lower()) if path else None


def check_own_prices() -> None:
    """Raise PriceFileError now, rather than at the first model call."""
    own_rates("")


@lru_cache(maxsize=1024)
def _rates_in(path: str, model: str) -> Rates | None:
    prices = _read(path)
    matching = (name for name in prices if re.fullmatch(_as_expression(name), model))
    return prices.get(model) or prices.get(next(matching, ""))


def _as_expression(pattern: str) -> str:
    return ".*".join(map(re.escape, pattern.split("*")))


@lru_cache(maxsize=4)
def _read(name: str) -> dict[str, Rates]:
    path = Path(name).expanduser()
    if not path.is_file():
        raise PriceFileError(f"{VARIABLE} names {path}, which is not a file.")
    try:
        from tracebus.analysis._checks.yaml import read_yaml  # PyYAML is slow to import.

        models = read_yaml(path)
    except CheckFileError as error:
        raise PriceFileError(f"{VARIABLE} cannot be used. {error}") from error
    if models is None:
        return {}
    if not isinstance(models, Mapping):
        raise PriceFileError(f"{path} must give prices by model name, as in `{_EXAMPLE}`.")
    return {
        model.lower(): _checked(given, f"{path}:{models.lines[model]}: {printable(model)}")
        for model, given in models.items()
    }


def _checked(given: object, where: str) -> Rates:
    if not isinstance(given, dict):
        raise PriceFileError(f"{where} must have its prices as in `{_EXAMPLE}`.")
    amounts = {key.lower(): amount for key, amount in given.items()}
    for key, amount in amounts.items():
        if key not in _RATE_NAMES:
            known = ", ".join(_RATE_NAMES)
            raise PriceFileError(f"{where} has the unknown key {printable(key)}. Use {known}.")
        if type(amount) not in (int, float) or not 0 <= amount < math.inf:
            raise PriceFileError(
                f"{where} has {printable(amount)} for {key}. Write the dollars as a plain number, "
                "such as 0.5."
            )
    if not {"input", "output"} <= amounts.keys():
        raise PriceFileError(f"{where} needs both input and output. Write 0 for one that is free.")
    return {_RATE_NAMES[key]: amount for key, amount in amounts.items()}
