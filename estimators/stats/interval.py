"""An estimate with its interval. Whatever holds one says at which level it was taken."""

from msgspec import Struct


class Interval(Struct, frozen=True):
    value: float
    low: float
    high: float
