"""A user's values as short text."""

import math
from collections.abc import Sequence


def text(value: object, most: int = 60) -> str:
    """A gap is empty."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list):
        return ", ".join(map(text, value[:3])) + ", …" * (len(value) > 3)
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:z.4g}"
    return shortened(" ".join(str(value)[: 4 * most].split()), most)


def shortened(words: str, most: int) -> str:
    return words if len(words) <= most else words[: most - 1] + "…"


def series(items: Sequence[str], most: int = 4) -> str:
    """As in: a, b and c."""
    shown = [*items[:most], *[f"{len(items) - most:,} more"] * (len(items) > most)]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
