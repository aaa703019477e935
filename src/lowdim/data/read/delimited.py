"""CSV and its relatives, as text. What the cells mean is left to the codec."""

import codecs
import csv
import io
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from lowdim.core.errors import InputError, counted, listing, note
from lowdim.core.files import reading
from lowdim.core.threads import read_ahead
from lowdim.data import limits
from lowdim.data.datasets import Table, default_names
from lowdim.data.options import ReadOptions
from lowdim.data.read.encodings import detect_encoding
from lowdim.data.read.footers import BatchOrRow, IrregularRow
from lowdim.data.read.grid import Grid, find_grid
from lowdim.data.read.packing import format_of, open_bytes
from lowdim.data.read.quoting import contains_quote, has_quoted_fields

_SAMPLE_BYTES = 2**23
_SAMPLE_ROWS = 200
_BLOCK_BYTES = 2**22
_MAX_REREAD_ROWS = 100_000  # to find the line number for an error
_MAX_QUEUED_ROWS = 10_000
_END = "\x00end\x00"  # read as a record of its own, unless a quote is still open


class _ArrowParseError(Exception):
    """The remaining rows need Python's reader."""


def sample_text(path: Path, options: ReadOptions) -> tuple[str, str]:
    """The start of a text file, and its encoding."""
    with open_bytes(path) as stream:
        sample = stream.read(_SAMPLE_BYTES)
    encoding = options.encoding or detect_encoding(sample, options.habits.get("encoding"))
    if encoding is None:
        raise InputError(
            f"{path} is neither text nor a format that lowdim reads. Save it as CSV, Parquet or .npy."
        )
    encoding = "utf-8" if codecs.lookup(encoding).name in ("ascii", "utf-8", "utf-8-sig") else encoding
    return codecs.getincrementaldecoder(encoding)().decode(sample), encoding


def wrong_encoding(path: Path, encoding: str) -> InputError:
    return InputError(f"{path} is not all {encoding}. Name its encoding with --encoding, such as cp1252.")


@contextmanager
def open_text(path: Path, encoding: str, form: str, newline: str | None = None) -> Iterator[io.TextIOWrapper]:
    """`form` names the format in an error."""
    with reading(path, form), open_bytes(path) as raw:
        try:
            yield io.TextIOWrapper(raw, encoding, newline=newline)
        except UnicodeError as error:
            raise wrong_encoding(path, encoding) from error


def read_delimited(path: Path, options: ReadOptions, known: Sequence[str]) -> Table:
    with reading(path, "CSV"):
        text, encoding = sample_text(path, options)
        n_lines = 4 * _SAMPLE_ROWS + (options.skip_rows or 0)
        start = text[: 2**18] if text.count("\n", 0, 2**18) > n_lines else text
        lines = list(islice(io.StringIO(start, newline=""), n_lines))
        if len(text) > _SAMPLE_BYTES // 4 and len(lines) > 1 and not lines[-1].endswith(("\n", "\r")):
            lines.pop()  # the sample may end inside it
        delimiter = options.delimiter or _find_delimiter(lines[options.skip_rows or 0 :], path)
        is_quoted = True
        if delimiter == "\t" and contains_quote(path):
            with open_text(path, encoding, "TSV") as stream:
                is_quoted = has_quoted_fields(stream, lines)
        records = _records(lines, delimiter, path, is_quoted=is_quoted)
        most = (options.skip_rows or 0) + max(8, min(_SAMPLE_ROWS, 2**20 // (len("".join(lines[:8])) + 1)))
        rows, ends = zip(*islice(records, most), strict=True) if lines else ((), ())
        grid = find_grid(rows, replace(options, delimiter=delimiter), known, str(path))
    preamble = "".join(lines[: ends[grid.first_data_row - 1] if grid.first_data_row else 0])
    is_spaced = is_quoted and _is_spaced(text[: 2**20], delimiter)
    file = _File(path, encoding, delimiter, is_quoted, is_spaced, preamble, grid, max(map(len, lines)))
    options = replace(options, delimiter=delimiter)
    return Table(
        str(path),
        grid.names,
        file.read_tables,
        options,
        grid.has_header,
        False,
        grid.index_names,
        empty_rows=grid.empty_rows,
    )


def _is_spaced(text: str, delimiter: str) -> bool:
    """PyArrow cannot skip the spaces before a quote or between aligned columns."""
    if delimiter == " " or ' "' not in text:
        return delimiter == " "
    opening = f"(?m)(?:^\ufeff?|(?<={re.escape(delimiter)}))"
    return bool(re.search(opening + ' +"', re.sub(opening + '"(?:[^"]|"")*+(?:"|$)', "", text)))


def _find_delimiter(lines: Sequence[str], path: Path) -> str:
    sample = "\n".join(line.strip("\ufeff\r\n")[:1000] for line in lines[:60])
    # Spaces separate the cells of many a .txt or .dat, but in a .csv they are part of the text.
    delimiters = [*",;\t|", *" " * (".csv" not in path.name.lower())]
    present = [mark for mark in delimiters if mark in sample] or [","]
    has_tab = ["\t" in line for line in sample.split("\n") if line]
    is_one_column = not re.search("[,;| ]", "".join(lines[:1]).strip())
    if format_of(path) == ".tsv" and (sum(has_tab) > 1 or is_one_column):
        return "\t"
    if present == [","] or (present[0] == "\t" and all(has_tab)):
        return str(present[0])
    import clevercsv  # slow to load and to run

    dialect = clevercsv.Detector().detect(sample, delimiters=delimiters)
    if dialect is None:
        raise InputError(f"It is not clear what separates the cells of {path}. Say so with --delimiter.")
    return str(dialect.delimiter or ",")


def _records(
    lines: Any, delimiter: str, origin: Path, first_line: int = 0, *, is_quoted: bool
) -> Iterator[tuple[list[str], int]]:
    """Each record, and the number of the line that it ends on."""
    lines = (
        line.lstrip("\ufeff").strip(" \r\n") + "\n" if delimiter == " " else line.lstrip("\ufeff")
        for line in lines
    )
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quoting=quoting)
    while True:
        usual_limit = csv.field_size_limit(limits.CELL_BYTES)
        try:
            record = next(reader, None)
        except csv.Error as error:
            raise limits.long_cell(origin, f"near line {first_line + reader.line_num:,}") from error
        finally:
            csv.field_size_limit(usual_limit)
        if record is None:
            return
        yield record, first_line + reader.line_num


@dataclass(frozen=True)
class _File:
    path: Path
    encoding: str
    delimiter: str
    is_quoted: bool
    is_spaced: bool
    preamble: str
    grid: Grid
    longest_line: int

    def read_tables(self) -> Iterator[Any]:
        if self.is_spaced:
            return self.grid.read_tables(self._parse_with_python)
        return read_ahead(self.grid.read_tables(self._parse))

    def _parse(self) -> Iterator[BatchOrRow]:
        parsed_count = 0
        with suppress(_ArrowParseError):
            for part in self._parse_with_arrow():
                yield part
                parsed_count += 1 if isinstance(part, IrregularRow) else len(part)
            return
        # Python's reader is slower, but accepts spare delimiters and finds the line of an unclosed quote.
        for part in self._parse_with_python():
            row_count = 1 if isinstance(part, IrregularRow) else len(part)
            if parsed_count < row_count:
                yield part[parsed_count:] if parsed_count else part  # type: ignore[index]
            parsed_count = max(0, parsed_count - row_count)

    def _parse_with_arrow(self) -> Iterator[BatchOrRow]:
        irregular_rows: deque[tuple[int, IrregularRow]] = deque()  # each after that many regular rows
        skipped_count = 0

        def handle_invalid_row(row: Any) -> str:
            nonlocal skipped_count
            if (
                "\n" in row.text
                or len(row.text) > limits.CELL_BYTES
                or len(irregular_rows) > _MAX_QUEUED_ROWS
            ):
                return "error"
            record = next(_records([row.text], self.delimiter, self.path, is_quoted=self.is_quoted))[0]
            if not self._is_ignored(record):
                if self._has_spare_delimiters(record):
                    return "error"
                number = row.number
                irregular = IrregularRow(record, lambda: self._make_width_error(record, self._locate(number)))
                irregular_rows.append((number - 1 - skipped_count, irregular))
            skipped_count += 1
            return "skip"

        with reading(self.path, "CSV"), open_bytes(self.path) as raw:
            try:
                row_count = 0
                batches: Any = chain(filter(len, self._open_arrow_reader(raw, handle_invalid_row)), [None])
                for batch, following in pairwise(batches):
                    # A quote that is never closed takes in the rest of the file.
                    if following is None and re.search("[\r\n]", batch.columns[-1][-1].as_py() or ""):
                        break
                    while irregular_rows and (count := irregular_rows[0][0] - row_count) < len(batch):
                        yield from (batch[:count], irregular_rows.popleft()[1])
                        batch, row_count = batch[count:], row_count + count
                    yield batch
                    row_count += len(batch)
                else:
                    yield from (row for _, row in irregular_rows)
                    return
            except (pa.ArrowInvalid, UnicodeError) as error:
                if isinstance(error, UnicodeError) or "UTF8" in str(error):
                    raise wrong_encoding(self.path, self.encoding) from error
        raise _ArrowParseError

    def _open_arrow_reader(self, raw: Any, handle_invalid_row: Callable[[Any], str]) -> Any:
        names = default_names(self.grid.width)
        block_size = min(max(_BLOCK_BYTES, 64 * self.longest_line), 2**25)
        stream = pa.transcoding_input_stream(raw, self.encoding, "utf-8")
        stream.read(len(self.preamble.encode()))
        return pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=block_size),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char='"' if self.is_quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=self.grid.width > 1,
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )

    def _parse_with_python(self) -> Iterator[BatchOrRow]:
        width, rows = self.grid.width, []
        for record, line_number in self._read_records():
            if len(record) == width:
                rows.append(record)
            elif self._is_ignored(record):
                continue
            elif self._has_spare_delimiters(record):
                rows.append((record + [""] * width)[:width])
            else:
                yield from self._drain_rows(rows)
                yield IrregularRow(record, partial(self._make_width_error, record, f"line {line_number:,}"))
            if len(rows) * width >= 2**20 and len(rows) > 16:
                yield from self._drain_rows(rows)
        yield from self._drain_rows(rows)

    def _read_records(self) -> Iterator[tuple[list[str], int]]:
        """Each record below the header, and its first line number. Skips empty lines if `width` > 1."""
        with open_text(self.path, self.encoding, "CSV", newline="") as text:
            text.read(len(self.preamble))
            line = len(io.StringIO(self.preamble, newline="").readlines())
            lines = chain(text, ["\n", _END])
            for record, end in _records(lines, self.delimiter, self.path, line, is_quoted=self.is_quoted):
                if record[-1:] != [_END] and _END in "".join(record[-1:]):
                    raise InputError(
                        f"{self.path}: the quote that opens on line {line + 1:,} is never closed."
                    )
                if record != [_END] and (record or self.grid.width == 1):
                    yield record or [""], line + 1
                line = end

    def _drain_rows(self, rows: list[list[str]]) -> Iterator[Any]:
        """A batch of `rows`, if there are any. `rows` is emptied."""
        if rows:
            columns = [
                pa.array([cell or None for cell in cells], pa.string()) for cells in zip(*rows, strict=True)
            ]
            rows.clear()
            yield pa.record_batch(columns, names=default_names(self.grid.width))

    def _is_ignored(self, record: list[str]) -> bool:
        """Whether a record of the wrong length is blank or a comment."""
        if record and self.grid.has_comments and record[0].startswith("#"):
            note(f"{self.path}: skipped the lines of comments, which start with #.")
            return True
        return not any(map(str.strip, record))

    def _has_spare_delimiters(self, record: list[str]) -> bool:
        """Whether `record` differs from the other rows only in empty cells past the last column."""
        return len(record) >= self.grid.used.stop and not any(map(str.strip, record[self.grid.width :]))

    def _locate(self, record_number: int) -> str:
        if record_number > _MAX_REREAD_ROWS:
            return f"row {record_number:,} of the data"
        return f"line {next(islice(self._read_records(), record_number - 1, None))[1]:,}"

    def _make_width_error(self, record: list[str], location: str) -> InputError:
        return InputError(
            f"{self.path}: {location} has {counted(len(record), 'cell')}, but the table has "
            f"{counted(len(self.grid.used), 'column')}: {listing([self.delimiter.join(record)])}. "
            "Fix or remove that row."
        )
