"""`Imputer`: the missing cells of a table or an array, from the rest of each row."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from lowdim.core.errors import InputError, listing, note
from lowdim.core.progress import Progress, Verbose
from lowdim.core.settings import check_count, seed_from
from lowdim.core.types import FilePath
from lowdim.data.codecs.table import TableCodec
from lowdim.data.datasets import Dataset, Numbers, Table
from lowdim.data.frames import with_index
from lowdim.data.options import ColumnOptions, ReadOptions
from lowdim.data.write.files import check_output, transposed, write
from lowdim.data.write.h5ad import is_annotated_output, write_annotated_matrix
from lowdim.data.writeback.output import restore_empty_rows
from lowdim.data.writeback.passthrough import get_output_kind, is_text_copy
from lowdim.jobs.imputing.filling import Filling, check_dense, fields_of
from lowdim.jobs.imputing.fitting import Clock
from lowdim.jobs.imputing.pipeline import fit_filler
from lowdim.jobs.imputing.scores import column_scores, overall_scores
from lowdim.jobs.intake import Intake, open_any
from lowdim.jobs.job import Job, about_reading

_MOST_CELLS = 2**23  # of a fit. More rows than these hold change nothing.


@dataclass(eq=False, repr=False, kw_only=True)
class Imputer(OneToOneFeatureMixin, TransformerMixin, Job):
    """Fills missing cells, and gives everything else back as it came.

    Each column has its own blend of a network trained by masking, a Gaussian and nearest neighbours.
    A column on which that does not beat the mean or the mode is filled with those.

    Parameters
    ----------
    max_time : float or None
        Seconds for the fit. It limits the search for the Gaussian, and the network's training.
    random_state, device, verbose
        As for every estimator.

    Attributes
    ----------
    scores_ : dict
        On cells that the fit hid from itself: `number_error`, the mean over columns of the root mean square
        error in standard deviations, and `category_accuracy`. `number_error_of_mean` and
        `category_accuracy_of_mode` are the same for the plain fill. A figure with no column is None.
    column_scores_ : list of dict
        The same for each column, with errors in its own units, and what it is filled by.

    Examples
    --------
    >>> X = np.arange(20.0)[:, None] * [1, 2, 3]
    >>> Imputer().fit(X).transform([[5, np.nan, 15]]).tolist()
    [[5.0, 10.0, 15.0]]
    """

    max_time: float | None = None
    random_state: Any = 0
    device: str = "auto"
    verbose: Verbose = "auto"

    def fit(self, X: Any, y: object = None, **options: Any) -> Self:
        """Fit to an array, a frame or a file. `options` are those of `lowdim.fit` that describe the data."""
        self._check_limits()
        clock = Clock(self.max_time)
        if "scale" in options:
            raise InputError("The imputer puts each column on its own scale. Leave out the option 'scale'.")
        columns, reading = ColumnOptions.taken_from(options), ReadOptions.only(options)
        check_dense(data := open_any(X, reading))
        intake, rows = Intake.fit(
            data, replace(columns, scale="none", keeps_counters=True), reading, self.verbose
        )
        rows.has_missing_cells()  # refuses an infinite one
        seed, fields = seed_from(self.random_state), fields_of(intake.codec)
        values = rows.sample(max(2000, _MOST_CELLS // rows.shape[1]), seed).matrix().astype(np.float64)
        roles = {field.role for field in fields}
        if isinstance(intake.codec, TableCodec) and "date" in roles:  # dates are standardised at any scale
            values = intake.codec.plan.tidied(intake.codec.plan.scaling.undo(values))
        filler, errors = fit_filler(values, fields, reading.retained_numbers, self, seed, clock)
        scores = column_scores(fields, filler, errors)
        if empty := [score["name"] for score in scores if score["filled_by"] == "nothing"]:
            note(f"Left empty, for want of any value to learn from: {listing(empty)}.")

        self.filler_, self.column_scores_, self.scores_ = filler, scores, overall_scores(errors)
        self._remember(data, intake, rows.shape[0])
        return self

    def transform(self, X: Any, **options: Any) -> Any:
        """`X` with the best guess in each gap. A file gives a PyArrow table, or an array if it holds one."""
        return self._filled(self._open(X, options), None)

    def fit_transform(self, X: Any, y: object = None, **options: Any) -> Any:
        """Fit to `X`, and fill it."""
        return self.fit(X, **options).transform(X, **about_reading(options))

    def draws(self, X: Any, n_draws: int = 5, **options: Any) -> list[Any]:
        """Copies of `X`, each with other random values in the gaps, for multiple imputation."""
        data = self._open(X, options)
        return [self._filled(data, draw) for draw in range(check_count("n_draws", n_draws))]

    def write(
        self, X: Any, output: FilePath, *, draw: int | None = None, raw: bool = False, **options: Any
    ) -> tuple[int, int]:
        """Stream `X` to a file with its gaps filled, and count the rows and the filled cells.

        `draw` is the number of a random draw, from 0, to write instead of the best guesses.
        """
        check_output(output)
        data = self._open(X, options)
        with Progress("Filling", self.verbose) as progress:
            number = None if draw is None else check_count("draw", draw, least=0)
            filling = Filling(self.intake_.codec, self.filler_, number, progress)
            chunks = with_index(filling.chunks(data, get_output_kind(output)), data)
            if isinstance(data, Numbers) and data.is_transposed:
                chunks = transposed(chunks, output)
            header = data.has_header if isinstance(data, Table) else data.rows.names is not None
            if is_annotated_output(data, output):
                write_annotated_matrix(data, chunks, output)
            else:
                chunks = restore_empty_rows(chunks, data, output)
                write(chunks, output, header=header, raw=raw, bare=is_text_copy(data, output))
        return filling.n_rows, filling.n_filled

    def _open(self, X: Any, options: dict[str, Any]) -> Dataset:
        check_dense(data := super()._open(X, options))
        return data

    def _filled(self, data: Dataset, draw: int | None) -> Any:
        with Progress("Filling", self.verbose) as progress:
            return Filling(self.intake_.codec, self.filler_, draw, progress).in_memory(data)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
