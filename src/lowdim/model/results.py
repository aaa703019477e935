"""Handing results over: as the user's own kind of table, or streamed to a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lowdim.core.files import replacing
from lowdim.core.progress import Progress, Verbose
from lowdim.core.sources import stack
from lowdim.core.types import FilePath
from lowdim.data.codecs.base import Codec
from lowdim.data.datasets import Chunk, Dataset, Numbers, Table
from lowdim.data.frames import library_of, pandas_columns, to_frame, with_index
from lowdim.data.read.opening import is_path
from lowdim.data.text.codec import TextCodec
from lowdim.data.text.reading import Documents
from lowdim.data.write import h5ad
from lowdim.data.write.files import is_lines, transposed, write, write_lines
from lowdim.data.write.h5ad import is_annotated_output, is_h5ad
from lowdim.data.writeback.output import with_sheet_format
from lowdim.data.writeback.passthrough import is_text_copy


@dataclass(frozen=True)
class Results:
    """Where the results of one call go. With an `output` they are written, and their count is given."""

    codec: Codec
    source: Dataset | None  # what they were made from
    output: FilePath | None
    label: str  # of the progress bar
    verbose: Verbose
    raw: bool
    target: Dataset | None = None  # the AnnData matrix that restored rows replace in an .h5ad output

    def codes(self, chunks: Iterator[Chunk], given: Any = None) -> Any:
        """`given` is the source as the user passed it."""
        source = self.source
        if self.output is not None:
            pieces = (piece for chunk in chunks for piece in chunk.pieces())
            return self._written(pieces, self.output, restores=False)
        if isinstance(source, Table) and not (isinstance(source, Documents) and source.is_bare):
            return self._frame(chunks, pandas_columns(source))
        if (
            isinstance(source, Numbers)
            and source.labels is not None
            and (is_path(given) or library_of(given))
        ):
            table = pa.concat_tables(chunk.table() for chunk in chunks)
            return to_frame(table, library_of(given) or "pyarrow", None, {})
        return stack([chunk.matrix for chunk in chunks])

    def rows(self, chunks: Iterator[Chunk]) -> Any:
        """In the form of the data that was fitted."""
        if self.output is not None:
            return self._written(chunks, self.output, restores=True)
        is_text, is_table = isinstance(self.codec, TextCodec), isinstance(self.source, Table)
        if is_text and not is_table:
            return [text for chunk in chunks for text in chunk.columns.columns[-1].to_pylist()]
        if self.codec.is_table or (is_table and (is_text or self.codec.column_names)):
            return self._frame(chunks, self.codec.form.pandas_columns)
        return stack([chunk.numbers() for chunk in chunks])

    def _frame(self, chunks: Iterator[Chunk], columns: dict[str, Any]) -> Any:
        table, source = pa.concat_tables(chunk.table() for chunk in chunks), self.source
        if not isinstance(source, Table):
            return to_frame(table, self.codec.form.library, None, columns)
        index = source.frame.index if source.library == "pandas" else None
        return to_frame(table, source.library, index, columns)

    def _written(self, chunks: Iterator[Chunk], output: FilePath, *, restores: bool) -> int:
        n_rows, form = 0, self.codec.form

        def counted(progress: Progress) -> Iterator[Chunk]:
            nonlocal n_rows
            for chunk in with_index(chunks, self.source):
                n_rows += len(chunk)
                progress.update(None, f"{n_rows:,} rows")
                yield chunk

        with Progress(self.label, self.verbose) as progress:
            as_saved = counted(progress)
            if restores and form.is_transposed:
                as_saved = transposed(as_saved, output)
            if is_h5ad(output):
                self._write_h5ad(as_saved, output, restores=restores)
            elif is_lines(output):
                write_lines(as_saved, output)
            else:
                has_header = not restores or form.has_header or isinstance(self.codec, TextCodec)
                write(
                    with_sheet_format(as_saved, self.source, output),
                    output,
                    header=has_header,
                    raw=self.raw,
                    bare=is_text_copy(self.source, output),
                )
        return n_rows

    def _write_h5ad(self, chunks: Iterator[Chunk], output: FilePath, *, restores: bool) -> None:
        source = self.source
        if restores and is_annotated_output(self.target, output):
            h5ad.write_annotated_matrix(self.target, chunks, output)
        elif not restores and is_annotated_output(source, output):
            h5ad.write_annotated_codes(source, chunks, output, self.codec.size_column)
        else:
            with replacing(output) as temporary:
                obs = source.annotations.obs if isinstance(source, Numbers) and source.annotations else {}
                h5ad.write_h5ad(chunks, temporary, is_codes=not restores, obs=obs)
