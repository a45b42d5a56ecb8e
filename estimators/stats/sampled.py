"""The share of a finite set that has some outcome, which is known of a part and sampled of the rest."""

from math import ceil, hypot, log

from msgspec import Struct

from thinkrate.estimators.stats.interval import Interval
from thinkrate.estimators.stats.running import Z, wilson

SPREAD = 4
"""The chances within one stratum differ by less than this factor."""


class Stratum(Struct, omit_defaults=True):
    size: int = 0
    drawn: int = 0
    total: float = 0.0
    unknown: int = 0
    """Of those drawn, the ones whose outcome could not be found."""
    weight: float = 0.0
    weight_squares: float = 0.0
    weighted_total: float = 0.0
    weighted_unknown: float = 0.0

    def rest(self) -> tuple[float, float, float, float]:
        """The undrawn members' total: its lower bound, least and greatest estimates, and upper bound."""
        size = max(0, self.size - self.drawn)
        if not (size and self.drawn):
            return 0, 0, size, size
        least = self.weighted_total / self.weight
        most = min(1.0, least + self.weighted_unknown / self.weight)
        # Kish's effective count, and less since the undrawn members vary about their own rate.
        count = 1 / (self.weight_squares / self.weight**2 + 1 / size)
        # Wilson's lower bound is too high after one or two events, so half an event is taken off.
        low = wilson(max(0.0, least - 0.5 / count), count, -Z)
        return size * low, size * least, size * most, size * wilson(most, count, Z)


class SampledShare(Struct, omit_defaults=True):
    """Outcomes run from 0 to 1. All its numbers are sums, so that two of these can be added."""

    known: int = 0
    total: float = 0.0
    strata: dict[str, Stratum] = {}
    """By the chance of being drawn. One mean would let often drawn members vouch for seldom drawn ones."""

    def add(self, outcome: float | None, chance: float | None) -> None:
        """A member. If its outcome is not known, it may later be `drawn`."""
        if outcome is None:
            self._stratum(chance).size += 1
        else:
            self.known += 1
            self.total += outcome

    def drawn(self, outcome: float | None, chance: float | None) -> None:
        """Members with no stated chance are taken to have had equal ones."""
        stratum, weight = self._stratum(chance), undrawn(chance) or 1.0
        stratum.drawn += 1
        stratum.weight += weight
        stratum.weight_squares += weight * weight
        if outcome is None:
            stratum.unknown += 1
            stratum.weighted_unknown += weight
        else:
            stratum.total += outcome
            stratum.weighted_total += weight * outcome

    @property
    def sampled(self) -> int:
        """The members whose outcome was not known at once."""
        return sum(max(own.size, own.drawn) for own in self.strata.values())

    @property
    def found(self) -> int:
        """Those of them whose outcome a draw has shown."""
        return sum(own.drawn - own.unknown for own in self.strata.values())

    def interval(self) -> Interval | None:
        """At 95%, whatever the outcomes that could not be found. None if no outcome is known."""
        if not (self.known or self.found):
            return None
        strata = self.strata.values()
        seen, unknown = self.total + sum(own.total for own in strata), sum(own.unknown for own in strata)
        rests = [own.rest() for own in strata]
        # Zou's method: the strata's errors are independent, so their distances add as squares.
        low = seen + sum(least for _, least, _, _ in rests) - hypot(*(b - a for a, b, _, _ in rests))
        high = seen + unknown + sum(most for _, _, most, _ in rests) + hypot(*(d - c for _, _, c, d in rests))
        value = seen + unknown / 2 + sum(self._expected(own) for own in strata)
        return Interval(
            *(min(1.0, max(0.0, each / (self.known + self.sampled))) for each in (value, low, high))
        )

    def _expected(self, stratum: Stratum) -> float:
        """Of its undrawn members. With no draw of its own, it goes by the other strata's."""
        like = [stratum] if stratum.drawn else [own for own in self.strata.values() if own.drawn]
        total = sum(own.weighted_total + own.weighted_unknown / 2 for own in like)
        rate = total / sum(own.weight for own in like) if like else 0.5
        return rate * max(0, stratum.size - stratum.drawn)

    def _stratum(self, chance: float | None) -> Stratum:
        name = str(ceil(-log(chance, SPREAD))) if chance else "none"
        return self.strata.get(name) or self.strata.setdefault(name, Stratum())


def undrawn(chance: float | None) -> float:
    """How many members that were not drawn a drawn one stands for."""
    return 1 / chance - 1 if chance else 1.0
