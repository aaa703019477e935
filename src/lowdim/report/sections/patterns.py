"""What the model has learned, as weights: loadings by column name, top words, atoms and filters."""

import numpy as np

from lowdim.core.sources import dense
from lowdim.core.types import Array
from lowdim.model.text import top_words
from lowdim.report import figures, plots
from lowdim.report.blocks import Chart, Grid, Section
from lowdim.report.subject import Subject
from lowdim.report.wording import series, shortened

_MOST_LINES, _MOST_UNITS, _MOST_TOPICS = 30, 12, 20
_ROWS_PER_UNIT = 20  # with fewer, a component may be little more than one row


def loadings(subject: Subject) -> Section | None:
    columns, units = subject.columns, subject.units[:_MOST_UNITS]
    if subject.is_text or not columns.are_telling or not (subject.rows or _is_many_rows_worth(subject)):
        return None
    if subject.patterns is not None:
        values = dense(subject.patterns[units]).astype(np.float64)
        note = "What each unit of the code adds to each column, as a share of its largest weight."
    elif subject.count > 2:
        values = _correlations(subject.codes[:, :_MOST_UNITS], subject.originals())
        note = f"The correlation of each unit of the code with each column, over {subject.sample_words}."
    else:
        return None
    note += " Red is positive, and blue negative."
    name_of = columns.viewed_name if subject.rows else columns.names.__getitem__
    if not subject.rows and len(columns.names) < columns.width:
        is_wide = np.diff([*columns.starts, columns.width]) > 1
        values = np.where(is_wide, np.sqrt(columns.totals(values**2)), columns.totals(values))
        note += " A column of labels has the size of all their weights."
    if subject.patterns is not None:
        values /= np.abs(values).max(axis=1, keepdims=True).clip(1e-300)
    strongest = np.sort(np.argsort(-np.abs(values).max(axis=0), kind="stable")[:_MOST_LINES])
    if len(strongest) < values.shape[1]:
        note += f" These are the {len(strongest)} strongest of {values.shape[1]:,}."
    names = [name_of(int(at)) for at in strongest]
    figure = figures.weights(
        values[np.argsort(units)][:, strongest].T, names, list(map(str, sorted(units))), "unit"
    )

    sizes = np.abs(values[0])
    leading = [at for at in np.argsort(-sizes)[:3] if sizes[at] > sizes.max() / 2]
    words = series([repr(shortened(name_of(int(at)), 50)) for at in leading])
    findings = [f"The leading unit, {subject.unit_name(units[0])}, is tied most closely to {words}."] * bool(
        leading
    )
    return Section(
        "Loadings", note, [Chart("loadings", figure)], "values" if subject.rows else "figures", findings
    )


def _is_many_rows_worth(subject: Subject) -> bool:
    """A dictionary's atom can be a copy of one row, so only a linear model's weights are safe to show."""
    n_rows = subject.summary.n_rows if subject.summary else 0
    if subject.patterns is None:
        return subject.count >= 5 * _ROWS_PER_UNIT
    return bool(subject.estimator.is_linear and n_rows >= _ROWS_PER_UNIT * max(5, subject.n_units))


def _correlations(codes: Array, view: Array) -> Array:
    def standard(values: Array) -> Array:
        means = np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0).clip(1)
        centred = np.nan_to_num(values - means)
        return np.asarray(centred / np.linalg.norm(centred, axis=0).clip(1e-300))

    return np.asarray(standard(codes).T @ standard(view))


def topics(subject: Subject) -> Section | None:
    if not subject.rows or not (words := top_words(subject.estimator, subject.codec, first=_MOST_TOPICS)):
        return None
    rows = [[subject.unit_name(unit), ", ".join(own)] for unit, own in enumerate(words[: subject.n_units])]
    note = "The words with the largest weights in each component."
    note += f" These are the first {len(rows)} of {subject.n_units:,}." * (subject.n_units > len(rows))
    return Section("Top words", note, [Grid("top-words", ["Unit", "Words"], rows)], "values")


def atoms(subject: Subject) -> Section | None:
    estimator = subject.estimator
    has_atoms = hasattr(estimator, "components_")
    is_wide = has_atoms and not subject.is_text and not subject.columns.are_telling
    is_wanted = subject.codec.layout.picture or is_wide or subject.method == "sparse-autoencoder"
    if not subject.rows or not is_wanted or plots.atoms_of(estimator) is None:
        return None
    if not has_atoms:
        note = "What the units of the first layer respond to."
    elif getattr(estimator, "map_shape_", None):
        note = "The patterns that a code adds up, each in its place on the map."
    else:
        order = ", the most used first" * hasattr(estimator, "firing_rates_")
        note = f"The patterns that a code adds up{order}."
    # A heat map of many wide rows is large, and shows nothing more.
    figure = plots.plot_atoms(estimator, None if subject.is_images else 24)
    note += " Each is scaled to its own largest value."
    return Section("Atoms" if has_atoms else "Filters", note, [Chart("atoms", figure)], "values")
