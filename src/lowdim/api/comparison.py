"""The public `compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lowdim.api.model import Model, about_the_data
from lowdim.core.errors import InputError, listing
from lowdim.core.interrupts import warning_if_cut_short
from lowdim.core.types import FilePath
from lowdim.data.options import ReadOptions, as_list
from lowdim.jobs.comparing.tournament import Tournament

if TYPE_CHECKING:
    from lowdim.report.page import Report

_SETTINGS = {"random_state", "device", "verbose", "vocabulary_size"}


class Comparison:
    """What `compare` found. Printing it gives the table, and a notebook shows the report.

    Attributes
    ----------
    model : Model
        The winner, whose `summary` holds the whole comparison.
    method, n_components
        The winner's name, and the size of code at which the methods were compared.
    table : list of dict
        Each method's figures, from the lowest held-out error to the highest.
    """

    def __init__(self, model: Model, labels: Any = None) -> None:
        self.labels = labels  # any that are not a column of the data
        self.model, self.method = model, model.method
        self.table = [each.numbers() for each in model.summary.ranking()]
        self.n_components = round(max(trial.code_size or 0 for trial in model.summary.trials))

    def save(self, path: FilePath) -> None:
        """Write the winner's model file."""
        self.model.save(path)

    def report(
        self, path: FilePath | None = None, *, rows: bool = True, label_by: str | Sequence[str] | None = None
    ) -> Report:
        labels = None if self.model.examples() is None else self.labels  # an unpickled model has no rows
        return self.model.report(path=path, rows=rows, labels=labels, label_by=label_by)

    def __repr__(self) -> str:
        return "\n".join(self.model.summary.lines())

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


def compare(
    data: Any,
    n_components: int | None = None,
    *,
    max_time: float | None = None,
    label: Any = None,
    methods: str | Sequence[str] | None = None,
    **options: Any,
) -> Comparison:
    """Fit the methods that suit the data on one split, and keep the simplest of the best.

    Parameters
    ----------
    n_components : int or None
        The length of every code, or a sparse code's count of non-zeros. None chooses it from hidden cells.
    max_time : float or None
        Seconds for the whole comparison. None gives each method its usual length of training.
    label : column name, path or sequence
        Classes for a linear probe on the codes. They are kept out of the fits, and do not decide the winner.
    methods : list of str
        Compare these instead.
    **options
        `random_state`, `device`, `verbose`, and those of `lowdim.fit` that describe the data.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 3)) @ rng.normal(size=(3, 20)) + 0.1 * rng.normal(size=(500, 20))
    >>> found = compare(X, methods=["pca", "random-projection", "autoencoder"])
    >>> found.method, found.n_components
    ('pca', 3)
    """
    about_data = about_the_data(options)
    if others := (options.keys() - _SETTINGS) | (about_data.keys() & {"distributed"}):
        raise InputError(f"compare has no option {listing(sorted(others))}. Use fit for that.")
    if is_column := isinstance(label, str) and not Path(label).is_file():
        about_data["exclude"] = [*as_list(about_data.get("exclude") or ()), label]
    tournament = Tournament(n_components, methods, label, ReadOptions.taken_from(dict(about_data)))
    model = Model("pca", n_components, max_time=max_time, **options)
    try:
        with warning_if_cut_short():
            model.fit(data, _contest=tournament, **about_data)
    except InputError as error:  # it was not the user who excluded the label
        raise InputError(
            str(error).replace(f"--exclude names {label!r}", f"--label names {label!r}")
        ) from error
    return Comparison(model, None if is_column else label)
