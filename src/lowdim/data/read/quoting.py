"""Decides whether a tab-separated file quotes its fields.

IANA's text/tab-separated-values has no quoting, but pandas, R and Excel quote fields as in RFC 4180.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

from lowdim.data import limits
from lowdim.data.read.packing import open_bytes

_BLOCK_CHARACTERS = 2**20
_MAX_INSPECTED_FIELDS = 2000
_MAX_LINES_PER_FIELD = 10  # in a file of one column
_QUOTED_FIELD = re.compile(r'"((?:[^"]++|"")*+)"(?=[ ]*(?:[\t\n]|\Z))')
_FIELD_END = re.compile(r"[\t\n]|\Z")


def contains_quote(path: Path) -> bool:
    """Scans the bytes, which is several times as fast as decoding them."""
    with open_bytes(path) as stream:
        return any(b'"' in block for block in iter(lambda: stream.read(2**18), b""))


def has_quoted_fields(file: TextIO, first_lines: Sequence[str]) -> bool:
    """Whether quotes in `file` delimit fields. It is read, with universal newlines, until it shows which."""
    unquoted_lines = [line for line in first_lines if '"' not in line and "\t" in line] or first_lines
    tab_count = max((line.count("\t") for line in unquoted_lines), default=0)
    lookahead = _read_lines(file)
    while block := lookahead:
        lookahead = _read_lines(file)
        if '"' not in block:
            continue
        counts = Counter(islice(_classify_fields(block, lookahead, tab_count), _MAX_INSPECTED_FIELDS))
        # A writer that quotes every string does so in most rows.
        is_systematic = 2 * counts["enclosed"] > min(block.count("\n"), _MAX_INSPECTED_FIELDS)
        quoted_count = counts["escaped"] + counts["enclosed"] * is_systematic
        if quoted_count or counts["unpaired"] or counts["inner"]:
            return quoted_count >= max(1, counts["unpaired"])
    return True


def _read_lines(file: TextIO) -> str:
    return file.read(_BLOCK_CHARACTERS) + file.readline(limits.CELL_BYTES)


def _classify_fields(block: str, lookahead: str, tab_count: int) -> Iterator[str]:
    """The kind of each field of `block` that contains a quote. A row has `tab_count` tabs."""
    text, position = block + lookahead, 0
    while (position := block.find('"', position)) >= 0:
        is_first = not text[max(0, position - 8) : position].rstrip(" \ufeff")[-1:].strip("\t\n")
        match = _QUOTED_FIELD.match(text, position) if is_first else None
        if match and not _spans_complete_rows(match, tab_count):
            yield "escaped" if re.search('["\t\n]', match[1]) else "enclosed"
            position = match.end()
        else:
            yield "unpaired" if is_first else "inner"
            position = _FIELD_END.search(text, position).start()  # type: ignore[union-attr]


def _spans_complete_rows(match: re.Match[str], tab_count: int) -> bool:
    """Whether each line that `match` touches is a row as it stands, so that its quotes are unrelated."""
    if not re.search("[\t\n]", match[1]):
        return False
    text = match.string
    start, stop = text.rfind("\n", 0, match.start()) + 1, text.find("\n", match.end())
    lines = text[start : stop if stop >= 0 else None].split("\n")
    if not tab_count:  # any line is a row of one column
        return len(lines) > _MAX_LINES_PER_FIELD
    return lines[0].count("\t") == lines[-1].count("\t") == tab_count and all(
        line.count("\t") == tab_count for line in lines if line
    )
