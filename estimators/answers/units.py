"""The unit that an answer ends in. Keys drop units, so this keeps 5 hours apart from 5 minutes."""

import re

_SPELLINGS = {
    "mm": "mm|millimet(?:er|re)",
    "cm": "cm|centimet(?:er|re)",
    "m": "m|met(?:er|re)",
    "km": "km|kilomet(?:er|re)",
    "inch": "in|inch|inches",
    "foot": "ft|foot|feet",
    "yard": "yd|yard",
    "mile": "mi|mile",
    "mg": "mg|milligram",
    "g": "g|gram",
    "kg": "kg|kilogram",
    "ounce": "oz|ounce",
    "pound": "lb|pound",
    "ml": "ml|millilit(?:er|re)",
    "l": "l|lit(?:er|re)",
    "second": "sec|second",
    "minute": "min|minute",
    "hour": "h|hr|hour",
    "day": "day",
    "week": "week",
    "month": "month",
    "year": "yr|year",
    "cent": "cent",
    "dollar": "dollar|usd",
}
_UNITS = "|".join(f"(?P<{name}>{spellings})" for name, spellings in _SPELLINGS.items())
_ENDING = re.compile(
    rf"[\d}}](?:\\(?:text|mathrm|mbox|[,; ])|[ {{~])*(?:{_UNITS})s?[ }}.*$]*$", re.IGNORECASE
)
_READ = 48


def unit_of(answer: str) -> str | None:
    """None where there is no unit, or none of the common ones."""
    found = _ENDING.search(answer[-_READ:])
    return found.lastgroup if found else None
