"""`AnomalyDetector`: a score, a flag and reasons for each row of a raw table."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import OutlierMixin

from lowdim.core.errors import InputError, listing, note
from lowdim.core.estimator import Estimator
from lowdim.core.progress import Progress, Verbose
from lowdim.core.rows import Rows
from lowdim.core.settings import check_count, check_number, seed_from
from lowdim.core.sources import dense
from lowdim.core.threads import for_each
from lowdim.core.types import Array, FilePath, Matrix
from lowdim.data.datasets import Dataset, Table
from lowdim.data.options import ColumnOptions, ReadOptions
from lowdim.data.write.files import check_output
from lowdim.data.writeback.output import write_with_results
from lowdim.jobs.anomalies.cells import Cells, Part
from lowdim.jobs.anomalies.fitting import MIN_ROWS, fit_ensemble, fit_folds, prepare_training_rows
from lowdim.jobs.anomalies.panels import score_of
from lowdim.jobs.anomalies.reasons import Reason, attribute_scores
from lowdim.jobs.anomalies.threshold import threshold_for
from lowdim.jobs.intake import Intake, open_any
from lowdim.jobs.job import Job, about_reading
from lowdim.model.methods import METHODS

_ADDED = ("anomaly_score", "is_anomaly", "reasons")
_MOST_COLUMNS = 2**16
_MOST_NEIGHBOURS = 8192
_NEIGHBOUR_CELLS, _FITTED_CELLS = 2**23, 2**26
_INLIER_QUANTILE = 0.8  # of the training scores; a row that scores below it needs no further reason
_RARE_PER_SAMPLE = 50  # rows past the threshold, for it to be well measured


@dataclass(eq=False, repr=False)
class AnomalyDetector(OutlierMixin, Job):
    """Scores how unusual each row is. The training rows may hold anomalies themselves.

    Parameters
    ----------
    method : str or estimator
        "auto" is an ensemble of nearest neighbours, a kernel and a Gaussian. Any other method's name, or
        a lowdim estimator, is judged by its reconstruction error and by where the row's code lies.
    false_alarm_rate : float
        The share of ordinary rows that is flagged.
    n_components, max_time
        The length of the code, and the seconds for training, of a method other than "auto".
    random_state, device, verbose
        As for every estimator.

    Attributes
    ----------
    threshold_, offset_ : float
        The anomaly score above which a row is flagged, and its negative.
    n_rows_, n_gross_ : int
        The training rows, and those of the fitted ones that were set aside as gross anomalies.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.outer(np.linspace(-1, 1, 50), [1, 2, 3])
    >>> detector = AnomalyDetector().fit(X)
    >>> detector.predict([[0.3, 0.6, 0.9], [0.3, -1.0, 0.9]])
    array([ 1, -1])
    >>> detector.explain([[0.3, -1.0, 0.9]])[0][0].column
    1
    """

    method: Any = "auto"
    _: KW_ONLY
    false_alarm_rate: float = 0.01
    n_components: int | None = None
    max_time: float | None = None
    random_state: Any = 0
    device: str = "auto"
    verbose: Verbose = "auto"

    def fit(self, X: Any, y: object = None, **options: Any) -> Self:
        """Fit to an array, a frame or a file. `options` are those of `lowdim.fit` that describe the data."""
        rate, started = check_number("false_alarm_rate", self.false_alarm_rate, below=1), time.perf_counter()
        self._check_method()
        columns, reading = ColumnOptions.taken_from(options), ReadOptions.only(options)
        data = open_any(X, reading)
        intake, rows = Intake.fit(data, _own_options(columns, data), reading, self.verbose)
        if rows.shape[0] < MIN_ROWS:
            raise InputError(f"Anomalies take at least 3 rows to find, but got n_samples={rows.shape[0]}.")
        if rows.shape[1] > _MOST_COLUMNS:
            raise InputError(
                f"Anomalies are sought in at most {_MOST_COLUMNS:,} columns. Encode the rows first."
            )
        rows.has_missing_cells()  # refuses infinities

        seed = rows.workers.decide(seed_from(self.random_state))
        cells = Cells(intake.codec)
        is_label, is_date = (cells.has_role(role, rows.shape[1]) for role in ("category", "date"))
        n_points = max(256, min(_MOST_NEIGHBOURS, _NEIGHBOUR_CELLS // rows.shape[1]))
        n_wanted = max(n_points, _RARE_PER_SAMPLE / rate) if self.method == "auto" else rows.shape[0]
        values = rows.sample(int(min(n_wanted, max(n_points, _FITTED_CELLS // rows.shape[1]))), seed).matrix()
        raw = cells.unscale(dense(values).astype(rows.dtype, copy=False))
        encoding, values = prepare_training_rows(raw, cells.get_names(rows.shape[1]), is_label, is_date, seed)

        panel, opinions, is_gross = fit_ensemble(values, n_points, is_label)
        n_single, n_paired = panel.roster.n_rows_seen(1), panel.roster.n_rows_seen(2)
        if self.method != "auto":
            panel, opinions = fit_folds(values[~is_gross], panel.views, rows.layout, self, seed, started)
        # A new row that equals a single training row is judged without it, as rows of a pair would be.
        rate /= 1 + min(n_paired / max(n_single, 1), 1)
        self.threshold_ = threshold_for(scores := score_of(opinions), rate)
        self.panel_, self.offset_, self.n_gross_ = panel, -self.threshold_, int(is_gross.sum())
        self.ordinary_score_ = min(self.threshold_, float(np.quantile(scores, _INLIER_QUANTILE)))
        self.index_encoding_ = encoding
        self._remember(data, intake, rows.shape[0])
        return self

    def _check_method(self) -> None:
        self._check_limits()
        if self.n_components is not None:
            check_count("n_components", self.n_components)
            if self.method == "auto" or not isinstance(self.method, str):
                note("n_components (--dim) is ignored without a method's name, such as 'pca'.")
        if not isinstance(self.method, Estimator) and self.method not in ("auto", *METHODS):
            raise InputError(
                f"There is no method {self.method!r}. Give a lowdim estimator, auto, {', '.join(METHODS)}."
            )

    def score_samples(self, X: Any, **options: Any) -> Array:
        """The negative of each row's anomaly score, so that higher is more normal."""
        return -np.concatenate([self._scores(part.rows) for part in self._parts(self._open(X, options))])

    def decision_function(self, X: Any, **options: Any) -> Array:
        """Negative for a flagged row."""
        return self.score_samples(X, **options) - self.offset_

    def predict(self, X: Any, **options: Any) -> Array:
        """-1 for a flagged row, and 1 for any other."""
        return np.where(self.decision_function(X, **options) < 0, -1, 1)

    def fit_predict(self, X: Any, y: object = None, **options: Any) -> Array:
        return self.fit(X, **options).predict(X, **about_reading(options))

    def explain(self, X: Any, n_reasons: int = 3, **options: Any) -> list[list[Reason]]:
        """For each row, the columns most at fault, worst first, as (column, observed, expected).

        Every row gets at least one, flagged or not. Together they are the fewest that explain its score.
        """
        count, parts = check_count("n_reasons", n_reasons), self._parts(self._open(X, options))
        return [each for part in parts for each in self._reasons(part, np.arange(part.rows.shape[0]), count)]

    def write(self, X: Any, output: FilePath, *, raw: bool = False, **options: Any) -> Any:
        """Write the table with `anomaly_score`, `is_anomaly` and `reasons`, and give those as Arrow."""
        tables: list[Any] = []
        self._stream(X, output, tables.append, raw, options)
        return pa.concat_tables(tables)

    def _stream(
        self, X: Any, output: FilePath, take: Callable[[Any], object], raw: bool, options: dict[str, Any]
    ) -> None:
        """`write`, with the added columns handed to `take` a part at a time."""
        check_output(output)
        data = self._open(X, options)

        def added(part: Part) -> Any:
            is_flagged = (scores := self._scores(part.rows)) > self.threshold_
            texts = np.full(len(scores), None)
            texts[is_flagged] = [
                "; ".join(map(str, reasons)) for reasons in self._reasons(part, np.flatnonzero(is_flagged), 3)
            ]
            take(table := pa.table([scores, is_flagged, pa.array(texts, pa.string())], names=_ADDED))
            return table

        write_with_results(data, self.intake_.codec, map(added, self._parts(data)), output, raw)

    @property
    def holds_training_rows(self) -> bool:
        estimators = getattr(self.panel_, "estimators", None)
        return estimators is None or getattr(estimators[0], "holds_training_rows", False)

    def _open(self, X: Any, options: dict[str, Any]) -> Dataset:
        data = super()._open(X, options)
        if not isinstance(data, Table):
            data.rows.has_missing_cells()  # refuses infinities
        return data

    def _parts(self, data: Dataset) -> Iterator[Part]:
        return Cells(self.intake_.codec).parts(data)

    def _encode(self, values: Matrix) -> Matrix:
        """Return stored values as `panel_` takes them. That of a format 1 file takes them unchanged."""
        if (encoding := getattr(self, "index_encoding_", None)) is None or not encoding.columns:
            return values
        return encoding.encode(Cells(self.intake_.codec).unscale(dense(values)))

    def _decode(self, encoded: Array, stored: Array) -> Array:
        """Return raw values for rows that `panel_` predicted from the `stored` ones."""
        cells = Cells(self.intake_.codec)
        if not hasattr(self, "index_encoding_"):
            return cells.unscale(encoded)
        return self.index_encoding_.decode(encoded, cells.unscale(stored))

    def _score_block(self, stored: Matrix) -> tuple[Array, Array | float]:
        """Return the scores, and the trend offsets that were subtracted from the encoded values.

        A trend may continue or stop after the fitted times, so a later row gets the lower of the two scores.
        """
        scores = score_of(self.panel_.opinions_of(encoded := self._encode(stored)))
        if (encoding := getattr(self, "index_encoding_", None)) is None or not encoding.trends:
            return scores, 0.0
        offsets = encoding.compute_trend_offsets(Cells(self.intake_.codec).unscale(dense(stored)))
        if len(rows := np.flatnonzero(offsets.any(axis=1))):
            detrended_scores = score_of(self.panel_.opinions_of(encoded[rows] - offsets[rows]))
            offsets[rows[detrended_scores >= scores[rows]]] = 0
            scores[rows] = np.minimum(scores[rows], detrended_scores)
        return scores, offsets

    def _scores(self, rows: Rows) -> Array:
        n_done = 0
        with Progress("Scoring", self.verbose) as progress:
            parts = []
            for block in rows.blocks(64 * self.panel_.block_rows):
                parts.append(self._score_block(block.values)[0])
                progress.update((n_done := n_done + len(parts[-1])) / rows.shape[0])
        return np.concatenate(parts)

    def _reasons(self, part: Part, ids: Array, count: int) -> list[list[Reason]]:
        cells, step = Cells(self.intake_.codec), self.panel_.block_rows
        found: list[list[Reason]] = []

        def explain(own: Array) -> list[list[Reason]]:
            stored = dense(part.rows.source.take(own))
            _, offsets = self._score_block(stored)
            columns, expected = attribute_scores(
                self.panel_, self._encode(stored) - offsets, count, self.ordinary_score_
            )
            return list(cells.reasons(part, own, columns, self._decode(expected + offsets, stored)))

        chunks = [ids[start : start + step] for start in range(0, len(ids), step)]
        for_each(explain, chunks, len(chunks) if self.panel_.takes_threads else 1, found.extend)
        return found


def _own_options(options: ColumnOptions, data: Dataset) -> ColumnOptions:
    """The detector scales the columns itself, and does not learn from the output of an earlier run."""
    if options.scale != "auto":
        raise InputError("The detector chooses each column's scale itself. Leave scale out.")
    names = data.names if isinstance(data, Table) else []
    earlier = [name for name in names if re.sub("^(new_)*", "", name) in _ADDED] * ({*_ADDED} <= {*names})
    if earlier:
        note(f"Left out of the fit, as the output of an earlier run: {listing(earlier)}.")
    return replace(options, scale="none", exclude=[*options.exclude, *earlier])
