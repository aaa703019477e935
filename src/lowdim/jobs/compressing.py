"""What compression costs in recall, on queries that the fit never saw."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lowdim.core.errors import InputError
from lowdim.core.estimator import Estimator
from lowdim.core.rows import Rows
from lowdim.core.sources import dense
from lowdim.core.splitting import drop_duplicates
from lowdim.core.types import Array, FilePath
from lowdim.data.datasets import Chunk
from lowdim.linear.pca import PCA
from lowdim.model.holdout import HoldOut
from lowdim.model.intake import Prepared
from lowdim.model.pipeline import Pipeline
from lowdim.model.selection import Contest
from lowdim.model.summary import Summary, Trial
from lowdim.solvers.moments import typical_size
from lowdim.solvers.neighbours import DTYPES, Storage, nearest, share_kept

_MOST_QUERIES, _MOST_STORED_CELLS = 1000, 2**24


class Recall(NamedTuple):
    method: str
    dtype: str
    n_bytes: int  # per vector
    recall: float


def recalls(compressor: Any, queries: Array, stored: Array) -> list[Recall]:
    """Recall@10 of the compressor, of PCA and of keeping the first columns, in each form of storage."""
    count, metric = compressor.n_components_, compressor.metric

    def found(pair: list[Array]) -> Array:
        unit = typical_size(pair[1])
        own, others = ((each / unit).astype(np.float32) for each in pair)
        return nearest(own, others, min(10, len(stored)), metric)[0]

    true, results = found([queries, stored]), []
    maps: dict[str, Callable[[Array], Array]] = {
        "lowdim": lambda rows: compressor._codes(Rows.of(rows)),
        "PCA": PCA(min(count, len(stored)), verbose=False).fit(stored).transform,
        "truncation": lambda rows: rows[:, :count],
    }
    for name, shorten in maps.items():
        pair = [shorten(rows) for rows in (queries, stored)]
        storage = Storage(metric, compressor.int8_scale_) if name == "lowdim" else Storage.of(pair[1], metric)
        for dtype in DTYPES:
            try:
                recall = share_kept(true, found([storage.stored(codes, dtype) for codes in pair]))
            except InputError:  # the codes do not fit in this type
                continue
            results.append(Recall(name, dtype, count * np.dtype(dtype).itemsize, recall))
    return results


class Compression(Contest):
    """A fit that also searches its training rows for the neighbours of its held-out ones."""

    recalls: tuple[Recall, ...] = ()
    n_queries = n_stored = 0

    def run(self, prepared: Prepared, hold_out: HoldOut, deadline: float | None) -> tuple[Estimator, Summary]:
        self._rows, self._hold_out = prepared.rows, hold_out
        return super().run(prepared, hold_out, deadline)

    def code_length(self, rows: Rows, splits: list[tuple[Rows, Rows]]) -> Any:
        if not self._rows.layout.is_numeric or self._rows.has_missing_cells():
            raise InputError(
                "Vectors must be all numbers, with no gaps. Choose their columns with --columns."
            )
        return self.recipe.n_components

    def measured(self, trial: Trial, estimator: Estimator, count: Any) -> Trial:
        training, held = self._hold_out.split(self._rows)
        most = max(1000, _MOST_STORED_CELLS // training.shape[1])
        queries, stored = (
            dense(rows.sample(size, 0).matrix()).astype(rows.dtype)
            for rows, size in ((held, _MOST_QUERIES), (drop_duplicates(training), most))
        )
        self.recalls = tuple(recalls(estimator, queries, stored))
        self.n_queries, self.n_stored = len(queries), len(stored)
        return trial

    def fit(self, model: Pipeline, vectors: Any, **options: Any) -> None:
        """Fit a model of the compressor to vectors in their own units, and measure it."""
        model.fit(vectors, _contest=self, scale="none", **options)


def write_compressed(
    model: Pipeline, data: Any, output: FilePath, dtype: str, *, raw: bool, **options: Any
) -> int:
    """Stream the codes to a file as `Model.encode` does, in their stored form."""
    dataset, names = model._open(data, options), model._code_names()
    compressor: Any = model.estimator
    steps = model._in_steps(dataset, len(names))
    chunks = (Chunk(carried, compressor.compress(rows, dtype), names) for rows, carried in steps)
    return int(model._results(dataset, output, "Compressing", raw).codes(chunks))
