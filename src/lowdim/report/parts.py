"""Each figure of the report on its own. `data` and `options` are those of `make_report`."""

from collections.abc import Callable
from typing import Any

from lowdim.core.errors import InputError
from lowdim.data.options import as_list
from lowdim.report import figures
from lowdim.report.blocks import Chart, Section
from lowdim.report.making import make_report, subject_of
from lowdim.report.sections import code_map, comparison, learning, patterns, rebuilding, samples, units
from lowdim.report.subject import Subject

_ROWS = "some rows, as `data`"
_DECODER = f"{_ROWS}, and a model that can decode them"


def plot_codes(
    model: Any, data: Any = None, colour: str | None = None, *, layout: str | None = None, **options: Any
) -> Any:
    """The map of the codes, coloured by a column. `layout` is "neighbours" or "principal axes".

    Examples
    --------
    >>> import lowdim
    >>> X = [[0, 0, 1], [1, 2, 0], [2, 4, 1], [3, 5, 0]]
    >>> [trace.name for trace in plot_codes(lowdim.PCA(2).fit(X), X, "label", labels=list("aabb")).data]
    ['a', 'b']
    """
    return _blocks(code_map.section, model, data, options, _ROWS, colour)[0].figure(colour, layout)


def plot_comparison(model: Any) -> Any:
    """The held-out error of each method that was tried, or the table of figures if there was only one."""
    blocks = _blocks(comparison.section, model, None, {}, "a Model that was judged on some rows")
    return next((block for block in blocks if isinstance(block, Chart)), blocks[0]).figure()


def plot_code_sizes(model: Any) -> Any:
    """The error on hidden cells against the length of the code."""
    return _figure(comparison.code_sizes, model, None, {}, "a comparison that chose the code's length")


def plot_variance(model: Any) -> Any:
    """The share of the variance that each component holds."""
    return _figure(comparison.variance, model, None, {}, "a method that ranks its components, such as PCA")


def plot_learning_curve(model: Any) -> Any:
    """The objective on the validation rows, as training went on."""
    return _figure(learning.section, model, None, {}, "a network that was trained")


def plot_loadings(model: Any, data: Any = None, **options: Any) -> Any:
    """The weight of each named column in each unit. For a model without such weights, the correlation."""
    return _figure(
        patterns.loadings, model, data, options, f"few or named columns, and for a network {_ROWS}"
    )


def plot_top_stimuli(model: Any, data: Any = None, **options: Any) -> Any:
    """The rows, images or documents that take each leading unit highest and lowest."""
    return _figure(units.stimuli, model, data, options, f"{_ROWS}, whose codes differ")


def plot_unit_effects(model: Any, data: Any = None, **options: Any) -> Any:
    """How a decoded image or row changes as each leading unit alone moves over its range in the data."""
    return _figure(units.traversals, model, data, options, f"images or a table, {_DECODER}")


def plot_interpolations(model: Any, data: Any = None, **options: Any) -> Any:
    """The decoded steps from one row's code to another's."""
    return _figure(units.interpolations, model, data, options, f"images, text or a table, {_DECODER}")


def plot_reconstructions(model: Any, data: Any = None, **options: Any) -> Any:
    """Originals beside reconstructions, from the best fitted to the worst."""
    needs = f"{_DECODER}, or for masked text `label_by` with the column of documents"
    first, *others = _blocks(rebuilding.reconstructions, model, data, options, needs)
    return figures.stacked([each.figure() for each in (first, *others)]) if others else first.figure()


def plot_worst_rows(model: Any, data: Any = None, **options: Any) -> Any:
    """The rows with the largest errors, and where those errors lie."""
    return _figure(rebuilding.worst_rows, model, data, options, f"{_DECODER} with some error")


def plot_samples(model: Any) -> Any:
    """New rows or images that the model draws."""
    return _figure(samples.section, model, None, {}, "a method that can draw rows, such as a VAE")


def plot_sources(separation: Any, signals: Any, **options: Any) -> Any:
    """Each source over time, for what `lowdim.separate` gave and a recording."""
    if type(separation).__name__ != "Separation" or signals is None:
        raise InputError("This figure needs the result of `lowdim.separate`, and a recording.")
    return make_report(separation, signals, **options).figures["sources"]


Maker = Callable[[Subject], Section | None]


def _blocks(
    section: Maker, model: Any, data: Any, options: dict[str, Any], needs: str, color: str | None = None
) -> Any:
    labels, label_by = options.pop("labels", None), as_list(options.pop("label_by", None) or ())
    subject = subject_of(model, data, True, labels, options, label_by)
    if color is not None:
        (subject.overview or subject).colour = color
    if (found := section(subject)) is None or not found.blocks:
        raise InputError(f"This figure needs {needs}.")
    return found.blocks


def _figure(section: Maker, model: Any, data: Any, options: dict[str, Any], needs: str) -> Any:
    return _blocks(section, model, data, options, needs)[0].figure()
