"""What tokens cost: the host's own prices, or else those that come with genai-prices."""

import functools
import importlib
import importlib.util
import math
from collections.abc import Mapping
from typing import Any

from ...errors import ConfigError
from .spending import Tokens

_KINDS = ("input", "output", "cache_read", "cache_write")
_MILLION = 1_000_000


class Prices:
    """`own` has, by model, the dollars for a million tokens of each kind.

    >>> prices = Prices({"mine": {"input": 2, "output": 10, "cache_read": 0.5}})
    >>> prices.cost("mine", Tokens(input=3_000_000, output=100_000, cache_read=2_000_000))
    4.0
    """

    def __init__(self, own: Mapping[str, Mapping[str, float]] | None = None) -> None:
        if not isinstance(own, Mapping | None):
            raise ConfigError(f"prices must map each model's name to its prices; got {own!r}.")
        self._own = {model: _checked(model, price) for model, price in (own or {}).items()}

    def knows(self, model: str | None) -> bool:
        """The first look in the package takes a second, so make that in a thread."""
        return self.cost(model, Tokens(1, 1)) is not None

    def cost(self, model: str | None, tokens: Tokens, requests: int = 1) -> float | None:
        """Of that many requests together. None if no price is known."""
        if (price := self._own.get(model or "")) is None:
            return _listed_cost(model, tokens, requests) if model else None
        fresh = max(0, tokens.input - tokens.cache_read - tokens.cache_write)
        counts = (fresh, tokens.output, tokens.cache_read, tokens.cache_write)
        return sum(n * price[kind] for n, kind in zip(counts, _KINDS, strict=True)) / _MILLION


def _checked(model: str, price: Any) -> dict[str, float]:
    has_kinds = isinstance(price, Mapping) and {"input", "output"} <= set(price) <= set(_KINDS)
    if not has_kinds or not all(
        type(usd) in (int, float) and 0 <= usd < math.inf for usd in price.values()
    ):
        raise ConfigError(
            f"The price of {model!r} must give the dollars for a million tokens of input and "
            "output, and may give cache_read and cache_write, such as "
            f"{{'input': 3, 'output': 15}}; got {price!r}."
        )
    return dict.fromkeys(_KINDS, price["input"]) | dict(price)


@functools.cache
def _package() -> Any:
    """It reads the prices that it was installed with. Only its updater would use the network."""
    return importlib.util.find_spec("genai_prices") and importlib.import_module("genai_prices")


def _listed_cost(model: str, tokens: Tokens, requests: int) -> float | None:
    if not (package := _package()):
        return None
    # A long request has a higher rate, which the sum of many short ones must not get.
    usage = package.Usage(
        input_tokens=tokens.input // requests,
        output_tokens=tokens.output // requests,
        cache_read_tokens=tokens.cache_read // requests,
        cache_write_tokens=tokens.cache_write // requests,
    )
    provider, _, name = model.partition("/") if "/" in model else (None, "", model)
    try:
        return float(package.calc_price(usage, name, provider_id=provider).total_price) * requests
    except (LookupError, ValueError):  # an unknown model, or counts that do not add up
        return None
