"""Tables as lines of text."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """A user's text could hold codes that a terminal would act on."""
    return text if text.isprintable() else repr(text)


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(40, max(map(len, column))) for column in zip(*cells, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
    return ["   ".join(map(format, row, formats, strict=True)).rstrip() for row in cells]
