"""How a job takes its data: files and frames through a codec, and arrays as they are."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from lowdim.core.anndata_input import is_anndata
from lowdim.core.inputs import as_image_rows, as_rows
from lowdim.core.model_file import Saveable
from lowdim.core.progress import Progress, Verbose
from lowdim.core.rows import Rows
from lowdim.data.codecs.base import Codec
from lowdim.data.codecs.choosing import fit_codec
from lowdim.data.datasets import Dataset, Numbers, Table
from lowdim.data.frames import library_of
from lowdim.data.options import ColumnOptions, ReadOptions
from lowdim.data.read.opening import is_path
from lowdim.data.text.reading import open_numbers


def open_any(data: Any, options: ReadOptions, codec: Codec | None = None) -> Dataset:
    has_marks = options.missing or (codec is not None and codec.form.habits.get("missing"))
    if has_marks or is_path(data) or library_of(data) or is_anndata(data):
        return open_numbers(data, options, codec)
    return Numbers("X", as_rows(as_image_rows(data)))


@dataclass(frozen=True)
class Intake(Saveable):
    codec: Codec

    @classmethod
    def fit(
        cls, data: Dataset, columns: ColumnOptions, reading: ReadOptions, verbose: Verbose
    ) -> tuple[Self, Rows]:
        with Progress("Reading", verbose) as progress:
            codec, rows = fit_codec(data, columns, reading, progress)
        return cls(codec), replace(rows, names=None)

    def open(self, data: Any, options: ReadOptions) -> Dataset:
        dataset = open_any(data, options, self.codec)
        if isinstance(dataset, Table):
            dataset.output_kind = "none"  # a task does not write the codec's passthrough columns
        return dataset

    def parts(self, data: Dataset) -> Iterator[Rows]:
        return (rows for rows, _ in self.codec.rows(data))
