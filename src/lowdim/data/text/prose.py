"""Telling prose from labels and from the rows of a table."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from lowdim.data.cells import missing
from lowdim.data.cells.numbers import looks_like_a_number
from lowdim.data.datasets import Table

# Scripts that put no spaces between words: Thai, Lao, Burmese, Khmer, kana and Han.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\U00020000-\U0003ffff"
)
SAMPLE_SIZE = 200

_WORD = re.compile(f"[{UNSPACED}]{{1,2}}|[^\\s{UNSPACED}]+")
_NOT_A_LETTER = re.compile(r"[\x00-@\[-`{-\x7f]")
_FEW_WORDS = 20


def mean_words(texts: Sequence[str]) -> float:
    return sum(len(_WORD.findall(text[:1000])) for text in texts) / max(1, len(texts))


def is_lettered(texts: Sequence[str]) -> bool:
    """Whether letters outnumber digits and signs."""
    characters = "".join("".join([text[:1000] for text in texts]).split())
    return len(_NOT_A_LETTER.sub("", characters)) > 0.6 * len(characters)


def is_prose(texts: Sequence[str]) -> bool:
    return is_lettered(texts) and mean_words(texts) >= 3


def is_varied(texts: Sequence[str]) -> bool:
    return len(set(texts)) > len(texts) / 2


def is_lines_of_prose(text: str) -> bool:
    """Whether the start of a file is one document a line, and not a table."""
    lines = _some_lines(text)
    if not is_prose(lines) or is_delimited(text) or _has_table_columns(lines, " "):
        return False
    return is_varied(lines) or len({word for line in lines for word in _WORD.findall(line)}) > _FEW_WORDS


def is_delimited(text: str) -> bool:
    return any(_has_table_columns(_some_lines(text), delimiter) for delimiter in "\t,;|")


def _some_lines(text: str) -> list[str]:
    lines = [line.strip(" ") for line in text[: 2**20].splitlines() if line.strip()][:SAMPLE_SIZE]
    return lines[len(lines) // 2 :] if len(lines) > 8 else lines  # a table may stand under notes


def _has_table_columns(lines: Sequence[str], delimiter: str) -> bool:
    """Whether nearly every line splits alike, into cells that are not just stretches of a sentence."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
    if width < 2 or count < max(2, 0.9 * len(rows)):
        return False
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))[:SAMPLE_SIZE]
    if any(sum(map(looks_like_a_number, column)) > 0.8 * count for column in columns):
        return True
    if delimiter != " ":
        return any(len(set(column)) > 1 and not is_prose(column) for column in columns)
    # Sentences of one length draw on one vocabulary throughout, but each column has labels of its own.
    n_words, sizes = len(set().union(*columns)), [len(set(column)) for column in columns]
    return n_words <= _FEW_WORDS or (sum(sizes) < 2 * n_words and min(sizes) <= count / 2)


def first_cells(column: Any) -> list[str]:
    """The first cells of a column that hold text."""
    column = missing.plain(column.drop_null()[: 5 * SAMPLE_SIZE])
    if not missing.is_text(column.type):
        return []
    return list(missing.cleaned(column, missing.ALWAYS).drop_null()[:SAMPLE_SIZE].to_pylist())


def prose_columns(table: Table) -> dict[int, list[str]]:
    """The position and first cells of each column of prose."""
    cells = {at: first_cells(column) for at, column in enumerate(table.head.columns[:SAMPLE_SIZE])}
    return {at: texts for at, texts in cells.items() if is_prose(texts)}
