"""Hosted models' prices, in US dollars, from the list that genai-prices ships. Nothing is fetched."""

import logging
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Tier
from thinkrate.router.engines.client import Engine
from thinkrate.router.engines.fleet import Fleet

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo

log = logging.getLogger(__name__)

LISTED_AS = {
    "prompt_price": "input_mtok",
    "completion_price": "output_mtok",
    "cached_price": "cache_read_mtok",
    "cache_write_price": "cache_write_mtok",
}
REMEMBERED = 1024


class PriceList:
    """Make it at start-up. Loading the list takes half a second, and is done only for hosted upstreams."""

    def __init__(self, fleet: Fleet, *, in_dollars: bool = True) -> None:
        """An operator who counts in another currency gets no price from it."""
        self._fleet = fleet
        self._list: DataSnapshot | None = None
        if in_dollars and any(engine.provider.hosted for engine in fleet.engines):
            from genai_prices.data_snapshot import get_snapshot

            self._list = get_snapshot()
        self.of_model = lru_cache(REMEMBERED)(self._of_model)
        """A model that is not a cascade as a tier, from its name and the operator's two prices or None."""

    def filled(self, tier: Tier) -> Tier:
        """With the list's price for each that the operator did not give."""
        if self._list is None or tier.student:
            return tier
        first, *others = (_find(self._list, engine, tier.model) for engine in self._fleet.serving(tier.model))
        if any(other != first for other in others):  # No one price is right for its calls.
            return tier
        return replace(tier, **{name: price for name, price in first.items() if getattr(tier, name) is None})

    def _of_model(self, model: str, prompt_price: float | None, completion_price: float | None) -> Tier:
        return self.filled(Tier(model, model, {}, prompt_price, completion_price))


def with_list_prices(
    cascades: Mapping[str, Sequence[Tier]], fleet: Fleet, prices: PriceList | None = None
) -> dict[str, tuple[Tier, ...]]:
    """Afterwards all of a cascade's models have prices, or none has, so that its costs have one unit."""
    prices = prices or PriceList(fleet)
    return {name: _priced(name, tiers, prices, fleet) for name, tiers in cascades.items()}


def _priced(name: str, given: Sequence[Tier], prices: PriceList, fleet: Fleet) -> tuple[Tier, ...]:
    tiers = tuple(map(prices.filled, given))
    unpriced = [tier for tier in tiers if not (tier.priced or tier.student)]
    if not unpriced or not any(tier.priced for tier in tiers):
        return tiers
    fault = f"The cascade {name!r} has no price for {', '.join(repr(tier.name) for tier in unpriced)}"
    remedy = "Give each `prompt-price` and `completion-price`."
    if any(tier.priced for tier in given):
        raise InputError(f"{fault}, and has prices for its other tiers. {remedy}", "cascade")
    engines = [engine for tier in unpriced for engine in fleet.serving(tier.model)]
    if tiers[-1].priced and all(engine.found and not engine.provider.hosted for engine in engines):
        log.warning("%s. What you host yourself is counted as free. %s", fault, remedy)
        return tuple(replace(t, prompt_price=0, completion_price=0) if t in unpriced else t for t in tiers)
    log.warning("%s, so its costs are in completion tokens. %s", fault, remedy)
    return tuple(given)


def _find(prices: "DataSnapshot", engine: Engine, model: str) -> dict[str, float]:
    """By the upstream's address, or else by its kind. A model's name alone does not say who bills for it."""
    if not engine.provider.hosted:
        return {}
    url = f"https://{engine.address.host}{engine.address.path}"
    for kind, address in ((None, url), (engine.provider.kind, None)):
        try:
            return _prices_of(prices.find_provider_model(model, None, kind, address)[1])
        except LookupError:
            continue
    return {}


def _prices_of(model: "ModelInfo") -> dict[str, float]:
    """Today's, at peak hours, and for prompts below any length at which they rise."""
    today = datetime.now(UTC)
    found: dict[str, float] = {}
    for hour in range(24):
        prices = model.get_prices(today.replace(hour=hour))
        for ours, theirs in LISTED_AS.items():
            if (price := getattr(prices, theirs)) is not None:
                found[ours] = max(found.get(ours, 0), float(getattr(price, "base", price)))
    return found
