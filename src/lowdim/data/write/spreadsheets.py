"""Writing CSV and TSV, in which users' text must not become a formula."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lowdim.core.errors import counted, note
from lowdim.data.cells import formulas, missing, numbers
from lowdim.data.cells.serializing import flatten_column, to_text


def write_delimited(
    tables: Iterable[Any], stream: Any, delimiter: str, *, header: bool, raw: bool, bare: bool = False
) -> None:
    """Write `tables` to `stream`. Strings are quoted always, or with `bare` only where they must be."""
    import pyarrow.csv

    n_guarded = 0

    def prepare_column(column: Any) -> Any:
        nonlocal n_guarded
        column = flatten_column(column)
        if pa.types.is_duration(column.type):  # Arrow would write a count without its unit
            return to_text(column)
        if raw or not missing.is_text(column.type):
            return column
        column, count = formulas.guard(column)
        n_guarded += count
        return column

    def write_rows(columns: list[Any]) -> None:
        may_have_blank_lines = len(columns) == 1 and (bare or columns[0].null_count)
        if may_have_blank_lines or (bare and any(_may_need_quotes(column, delimiter) for column in columns)):
            stream.write(_join_lines(columns, delimiter))
            return
        quoting_style = "none" if bare else "needed"
        options = pyarrow.csv.WriteOptions(
            include_header=False, delimiter=delimiter, quoting_style=quoting_style
        )
        pyarrow.csv.write_csv(pa.table(columns, names=[""] * len(columns)), stream, options)

    for table in tables:
        if header:
            names = prepare_column(pa.array(table.column_names))
            write_rows([names.slice(index, 1) for index in range(len(names))])
        write_rows([prepare_column(column) for column in table.columns])
        header = False
    if n_guarded:
        note(
            f"Put a leading ' on {counted(n_guarded, 'text cell')} that a spreadsheet would run as a "
            "formula. Pass --raw to write them unchanged."
        )


def _may_need_quotes(column: Any, delimiter: str) -> bool:
    return missing.is_text(column.type) and any(
        numbers.contains(column, mark) for mark in f'"\r\n{delimiter}'
    )


def _join_lines(columns: list[Any], delimiter: str) -> Any:
    """Return lines with minimal quoting. Arrow's writer quotes either all strings or none."""

    def quote_column(column: Any) -> Any:
        text = column.cast(pa.string()).fill_null("")
        if len(columns) > 1 and not _may_need_quotes(column, delimiter):
            return text
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        # Readers skip a blank line, so an empty value that is alone in its row is quoted.
        pattern = f'["\r\n{delimiter}]' + r"|^\s*$" * (len(columns) == 1)
        return pc.if_else(pc.match_substring_regex(text, pattern), quoted, text)

    rows = pc.binary_join_element_wise(*map(quote_column, columns), delimiter)
    lines = pc.binary_join_element_wise(rows, "", "\n")
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines), min_count=0).as_py()]
