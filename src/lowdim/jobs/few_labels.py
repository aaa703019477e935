"""Learning from few labels: codes from all rows, then classes from the labelled ones."""

import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy.special import softmax
from sklearn.base import ClassifierMixin, clone

from lowdim.core.errors import InputError, counted, listing, note
from lowdim.core.estimator import Estimator
from lowdim.core.fingerprint import register_fit_inputs
from lowdim.core.progress import Verbose
from lowdim.core.rows import Rows
from lowdim.core.settings import check_choice, check_count, seed_from
from lowdim.core.splitting import exclude_rows, get_duplicate_groups
from lowdim.core.threads import own_threads_if
from lowdim.core.types import Array, FilePath
from lowdim.data.codecs.annotated import has_obs_column
from lowdim.data.datasets import Dataset, Table, as_table
from lowdim.data.options import ColumnOptions, ReadOptions
from lowdim.data.write.files import check_output
from lowdim.data.writeback.output import write_with_results
from lowdim.jobs import labels as label_reading
from lowdim.jobs.index_features import find_index_features, mask_columns
from lowdim.jobs.intake import Intake, open_any
from lowdim.jobs.job import Job
from lowdim.jobs.labels import UNLABELLED, Labels, select_distinct_examples
from lowdim.jobs.voting import Voters
from lowdim.linear.pca import PCA

# With fewer of either, labels spread as well over principal components as over a network's codes.
_ROWS_FOR_A_NETWORK, _COLUMNS_FOR_A_NETWORK = 5000, 128
_LABELS_FOR_FINE_TUNING = 5000
_LONGEST_CODE = 32


@dataclass(eq=False, repr=False)
class FewLabelClassifier(ClassifierMixin, Job):
    """A classifier that learns the shape of the data from all rows, and the classes from the few with labels.

    Parameters
    ----------
    estimator : a lowdim estimator, or None
        What learns the codes. None is PCA, or a network if the data is large or has many labels.
    method : "auto", "spread" or "fine-tune"
        Spread the labels between rows with similar codes, or train the encoder to predict them.
        "auto" spreads. From 5,000 labels on it does both, and keeps the more accurate.
    n_neighbors : int
        How many rows each one passes labels to.
    max_time : float or None
        Seconds for the fit. It limits the networks' training.
    random_state, device, verbose
        As for every estimator.

    Attributes
    ----------
    accuracy_, accuracy_interval_
        The share of labelled rows that were classified rightly without their own label, and its 95% interval.
        It holds for new rows if the labelled ones were picked at random. With one label per class, it is NaN.
    index_columns_ : array of int
        The fitted columns that are ignored because they are times or counters.
    classes_, n_labelled_, method_, estimator_

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(500, noise=0.05, random_state=0)
    >>> few = np.where(np.arange(500) < 20, y, -1)
    >>> FewLabelClassifier().fit(X, few).score(X, y)
    1.0
    """

    estimator: Any = None
    _: KW_ONLY
    method: str = "auto"
    n_neighbors: int = 10
    max_time: float | None = None
    random_state: Any = 0
    device: str = "auto"
    verbose: Verbose = "auto"

    def fit(self, X: Any, y: Any, **options: Any) -> Self:
        """Fit to an array, a frame or a file. `options` are those of `lowdim.fit` that describe the data.

        `y` is each row's label, with -1 where there is none. It may also be the name of a column whose
        blank cells are unlabelled, or the path of a file of one such column.
        """
        check_choice("method", self.method, ("auto", "spread", "fine-tune"))
        check_count("n_neighbors", self.n_neighbors)
        self._check_limits()
        if not (self.estimator is None or isinstance(self.estimator, Estimator)):
            raise InputError("estimator must be one of lowdim's. A StackedAutoencoder can wrap any other.")
        columns, reading = ColumnOptions.taken_from(options), ReadOptions.only(options)
        data = open_any(X, reading)
        labels, label_name = label_reading.read(data, y, reading)
        columns = _without_answers(columns, data, label_name)
        intake, rows = Intake.fit(data, columns, reading, self.verbose)
        if len(labels.ids) != rows.shape[0]:
            raise InputError(
                f"There are {counted(len(labels.ids), 'label')} for {counted(rows.shape[0], 'row')}."
            )
        distinct_rows, distinct_labels, _ = _drop_duplicate_examples(rows, labels)
        named = _find_named_columns(columns, data)
        index_columns = find_index_features(intake.codec, distinct_rows, distinct_labels.ids, named)
        fitted = self._fit(*_drop_duplicate_examples(mask_columns(rows, index_columns), labels))
        n_labeled = int((labels.ids != UNLABELLED).sum())
        self.__dict__.update(
            fitted, label_name_=label_name, index_columns_=index_columns, n_labelled_=n_labeled
        )
        self._remember(data, intake, rows.shape[0])
        return self

    def _fit(self, rows: Rows, labels: Labels, groups: Array) -> dict[str, Any]:
        n_labelled = int((labels.ids != UNLABELLED).sum())
        is_tuned = self.method == "fine-tune" or (
            self.method == "auto" and n_labelled >= _LABELS_FOR_FINE_TUNING
        )
        is_large = rows.shape[0] >= _ROWS_FOR_A_NETWORK and _width(rows) > _COLUMNS_FOR_A_NETWORK
        if self.estimator is None and not (is_tuned or is_large):
            seed = rows.workers.decide(seed_from(self.random_state))
            estimator = PCA(_code_length(rows), random_state=seed, device=self.device, verbose=self.verbose)
            # Constant columns must not lengthen the code, whose length selects the graph's metric.
            estimator = estimator.fit(rows).truncated(max(1, int(np.count_nonzero(estimator.var_))))
            tried = {"spread": Voters.fit(rows, labels, groups, estimator, self.n_neighbors, seed)}
        else:
            with register_fit_inputs(rows, labels.ids, labels.classes):
                estimator, tried = self._train(rows, labels, groups, is_tuned)
        method = max(tried, key=lambda name: tried[name][1].sum() / max(1, len(tried[name][1])))
        predictor, is_right = tried[method]
        return {
            "estimator_": estimator,
            "predictor_": predictor,
            "method_": method,
            "classes_": labels.classes,
            "accuracy_": float(is_right.mean()) if len(is_right) else np.nan,
            "accuracy_interval_": _wilson_interval(is_right) if len(is_right) else (0.0, 1.0),
        }

    def _train(self, rows: Rows, labels: Labels, groups: Array, is_tuned: bool) -> tuple[Any, dict[str, Any]]:
        """The fitted estimator, and each method's predictor with its hits."""
        # torch is slow to load
        from lowdim.jobs.fine_tuning import Head
        from lowdim.neural.training.fitting import Training

        training = Training.of(self, rows)
        estimator = clone(self.estimator or _default_network(rows, is_tuned, training.seed))
        training.part(0.35 if is_tuned else 0.6).offer_to(estimator).fit(rows)
        tried: dict[str, Any] = {}
        if self.method != "fine-tune":
            tried["spread"] = Voters.fit(rows, labels, groups, estimator, self.n_neighbors, training.seed)
        if is_tuned:
            tried["fine-tune"] = Head.fit(rows, labels, groups, estimator, training)
        return estimator, tried

    def predict_proba(self, X: Any, **options: Any) -> Array:
        """For each row, the probability of each of `classes_`."""
        return np.concatenate(list(self._probabilities(self._open(X, options))))

    def predict(self, X: Any, **options: Any) -> Array:
        """The likeliest class of each row."""
        likeliest = self.predict_proba(X, **options).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def write(self, X: Any, output: FilePath, *, raw: bool = False, **options: Any) -> int:
        """Write the table with `predicted`, `confidence` and each class's probability, and count its rows."""
        check_output(output)
        data, counts = self._open(X, options), []

        def added(probabilities: Array) -> Any:
            counts.append(len(probabilities))
            likeliest = self.classes_[probabilities.argmax(axis=1)]
            columns = {"predicted": likeliest, "confidence": probabilities.max(axis=1)}
            each = zip(self.classes_, probabilities.T, strict=True)
            return pa.table(columns | {f"probability_{name}": column for name, column in each})

        write_with_results(data, self.intake_.codec, map(added, self._probabilities(data)), output, raw)
        return sum(counts)

    def _probabilities(self, data: Dataset) -> Iterator[Array]:
        return map(self._compute_probabilities, self.intake_.parts(data))

    def _compute_probabilities(self, rows: Rows) -> Array:
        with own_threads_if(not self.estimator_.is_linear):  # beside torch's threads
            logits = self.predictor_.logits(mask_columns(rows, self.index_columns_), self.estimator_)
        return np.asarray(softmax(logits, axis=1))

    @classmethod
    def _from_saved_state(cls, state: dict[str, Any]) -> Self:
        fitted = {"index_columns_": np.arange(0)} | state["fitted"]  # absent from older files
        return super()._from_saved_state(state | {"fitted": fitted})


def _drop_duplicate_examples(rows: Rows, labels: Labels) -> tuple[Rows, Labels, Array]:
    """Return the distinct rows, their labels, and their groups, which equal rows of tied labels share."""
    groups = get_duplicate_groups(rows)
    is_dropped = np.ones(len(groups), bool)
    is_dropped[kept := select_distinct_examples(groups, labels.ids)] = False
    return exclude_rows(rows, np.flatnonzero(is_dropped)), labels._replace(ids=labels.ids[kept]), groups[kept]


def _find_named_columns(options: ColumnOptions, data: Dataset) -> set[int]:
    """Return the positions of the columns that `options` asks to fit."""
    if not (names := [*options.columns, *options.categorical]):
        return set()
    return set((data if isinstance(data, Table) else as_table(data)).positions(names, "columns"))


def _width(rows: Rows) -> int:
    return rows.layout.width or rows.shape[1]


def _code_length(rows: Rows) -> int:
    return min(_width(rows), _LONGEST_CODE, max(1, rows.shape[0] - 1))


def _default_network(rows: Rows, is_tuned: bool, seed: int) -> Estimator:
    from lowdim.neural.autoencoder import Autoencoder
    from lowdim.neural.stacked import StackedAutoencoder
    from lowdim.neural.vae import VAE

    if not is_tuned:
        return VAE(_code_length(rows), random_state=seed)
    # A shorter code could lose the very column that decides the class.
    if _width(rows) > _COLUMNS_FOR_A_NETWORK:
        return StackedAutoencoder(_COLUMNS_FOR_A_NETWORK, random_state=seed)
    return Autoencoder(_width(rows), random_state=seed)


def _without_answers(options: ColumnOptions, data: Dataset, label: str | None) -> ColumnOptions:
    """Keep the label out of the fit, and with it any predictions that were made from it."""
    if not isinstance(data, Table) and (
        label is None or not options.needs_a_table or has_obs_column(data, label)
    ):
        return options
    table = data if isinstance(data, Table) else as_table(data)
    insisted = _find_named_columns(options, table)
    if label is not None and table.positions([label], "label") & insisted:
        raise InputError(f"{label!r} is the label, so it cannot also be one of the columns that predict it.")
    prefixes = [found[1] for name in table.names if (found := re.fullmatch("((?:new_)*)predicted", name))]
    earlier = [
        name
        for prefix in prefixes
        if prefix + "confidence" in table.names
        for at, name in enumerate(table.names)
        if re.fullmatch(prefix + "(predicted|confidence|probability_.*)", name) and at not in insisted
    ]
    if earlier:
        note(f"Left out of the fit, as the output of an earlier run: {listing(earlier)}.")
    return replace(options, exclude=[*options.exclude, *earlier, *[label] * (label is not None)])  # type: ignore[list-item]


def _wilson_interval(is_right: Array) -> tuple[float, float]:
    count, share, z = len(is_right), float(is_right.mean()), 1.96
    centre, reach = (
        share + z**2 / (2 * count),
        z * np.sqrt(share * (1 - share) / count + (z / count) ** 2 / 4),
    )
    return float((centre - reach) / (1 + z**2 / count)), float((centre + reach) / (1 + z**2 / count))
