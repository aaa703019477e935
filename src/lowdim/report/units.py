"""Figures of what a unit has learned, and the page or picture that holds them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import plotly.graph_objects as go
import plotly.offline
from plotly.subplots import make_subplots

from lowdim.core.errors import InputError
from lowdim.core.files import replacing
from lowdim.core.sources import dense
from lowdim.core.types import Array
from lowdim.data.options import as_list
from lowdim.jobs.units.best import BestUnit
from lowdim.jobs.units.invariance import Invariance
from lowdim.jobs.units.optimal import OptimalStimulus
from lowdim.jobs.units.study import Study
from lowdim.jobs.units.top import TopStimuli
from lowdim.report import pictures
from lowdim.report.figures import BLUE, GREY, ORANGE, chart, curves, escaped, sheet

_MOST_COLUMNS, _LONGEST_TEXT = 12, 160
_CHANGES = {"right": "pixels to the right", "down": "pixels down", "scale": "scale", "rotation": "degrees"}


def plot_unit(finding: Any, *, label_by: str | Sequence[str] | None = None) -> Any:
    """A Plotly figure of what `top_stimuli`, `optimal_stimulus`, `unit_invariance` or `best_units` found.

    A table of top rows shows identifiers and documents only if `label_by` names their column.

    Examples
    --------
    >>> import lowdim, numpy as np
    >>> X = np.random.default_rng(0).random((50, 4))
    >>> plot_unit(lowdim.top_stimuli(lowdim.PCA(2).fit(X), X)).data[0].type
    'table'
    """
    match finding:
        case TopStimuli():
            return _top(finding, as_list(label_by or ()))
        case OptimalStimulus():
            return _optimal(finding)
        case BestUnit():
            return _histograms(finding)
        case Invariance():
            return _curves(finding)
    hint = " Pick one label's from it." * isinstance(finding, dict)
    raise InputError(f"plot_unit takes one finding about a unit, not a {type(finding).__name__}.{hint}")


def _top_images(top: TopStimuli) -> Array | None:
    """From 0 to 1."""
    images = None if top.values is None else pictures.as_images(dense(top.values), top.layout)
    return None if images is None else _stretched(images, np.nanmin(images), np.nanmax(images))


def _optimal_image(found: OptimalStimulus) -> Array | None:
    if (images := pictures.as_images(found.values[None], found.layout)) is None:
        return None
    return _stretched(images, *np.quantile(images, [0.005, 0.995]))


def _stretched(images: Array, lowest: float, highest: float) -> Array:
    return np.asarray((images.astype(np.float64) - lowest) / (float(highest) - float(lowest) or 1))


def _top(top: TopStimuli, label_by: Sequence[str]) -> Any:
    top = top.redact(label_by)
    if (images := _top_images(top)) is None:
        return _table(top.table())
    return sheet(images, top.rows.shape[1], 0, 1, [f"unit {unit}" for unit in top.units])


def _optimal(found: OptimalStimulus) -> Any:
    if (image := _optimal_image(found)) is not None:
        return sheet(image, 1, 0, 1).update_layout(height=160)
    if found.columns is not None:
        return _table(found.columns)
    return curves({"mean": found.centre, "optimal": found.values}, "value")


def _table(table: Any) -> Any:
    columns = table.select(range(min(table.num_columns, _MOST_COLUMNS))).to_pydict()
    texts = [[_text(cell) for cell in cells] for cells in columns.values()]
    widths = [min(60, max(6, *map(len, [name, *cells]))) for name, cells in zip(columns, texts, strict=True)]
    style = {"align": "left", "line_color": "#e8eaee", "fill_color": "white"}
    trace = go.Table(
        header={"values": [f"<b>{_text(name)}</b>" for name in columns], **style},
        cells={"values": texts, "height": 26, **style},
        columnwidth=widths,
    )
    figure = chart([trace], "", "", height=min(640, 70 + len(table) * (26 if max(widths) < 60 else 56)))
    return figure.update_layout(margin=dict.fromkeys("lrtb", 4))


def _text(cell: object) -> str:
    text = "" if cell is None else f"{cell:.5g}" if isinstance(cell, float) else str(cell)[:_LONGEST_TEXT]
    return escaped(text)


def _histograms(found: BestUnit) -> Any:
    middles = (found.edges[1:] + found.edges[:-1]) / 2
    kinds = ("the rest", found.counts_without, GREY), (_text(found.label), found.counts_with, ORANGE)
    bars = [
        go.Bar(x=middles, y=counts / counts.sum(), name=name, marker_color=colour, opacity=0.65)
        for name, counts, colour in kinds
    ]
    figure = chart(bars, f"response of unit {found.unit}", "share of the test rows", height=260)
    figure.add_vline(found.threshold, line={"color": BLUE, "dash": "dash"})
    return figure.update_layout(barmode="overlay", bargap=0).update_yaxes(tickformat=".0%")


def _curves(found: Invariance) -> Any:
    figure = make_subplots(1, len(found.amounts), shared_yaxes=True)
    for column, (change, amounts) in enumerate(found.amounts.items(), 1):
        lines = [
            ("top images", found.responses[change].mean(axis=1), {"color": BLUE}),
            ("usual response", np.full(len(amounts), found.usual_response), {"color": GREY, "dash": "dash"}),
        ]
        for name, heights, line in lines:
            shown = {"name": name, "mode": "lines", "line": line, "showlegend": column == 1}
            figure.add_scatter(x=amounts, y=heights, row=1, col=column, **shown)
    figure.update_layout(
        chart([], "", f"response of unit {found.unit}", height=260).layout, plot_bgcolor="white"
    )
    for column, change in enumerate(found.amounts, 1):
        figure.update_xaxes(title=_CHANGES[change], gridcolor="#e8eaee", zeroline=False, col=column)
    return figure.update_yaxes(gridcolor="#e8eaee", zeroline=False)


def write_page(study: Study, path: Path, label_by: Sequence[str] = ()) -> None:
    """One HTML file that needs no network."""
    charts = [("Top stimuli", plot_unit(study.top, label_by=label_by))]
    if label_by and _top_images(study.top) is not None:
        charts.append(("Their rows", _table(study.top.redact(label_by).table())))
    for line, unit in enumerate(study.top.units):
        for found in study.best[line : line + 1]:
            figures = f"balanced accuracy {found.balanced_accuracy:.1%} on {found.n_tested:,} test rows"
            charts.append((f"Unit {unit} for {found.label}: {figures}", plot_unit(found)))
        for title, findings in (
            ("optimal stimulus", study.optimal),
            ("shift, scale and rotation", study.invariance),
        ):
            charts += [(f"Unit {unit}: {title}", plot_unit(each)) for each in findings[line : line + 1]]
    environment = jinja2.Environment(loader=jinja2.PackageLoader("lowdim.report"), autoescape=True)
    page = environment.get_template("units.html").render(
        charts=[(title, json.loads(figure.to_json())) for title, figure in charts],
        plotly=plotly.offline.get_plotlyjs(),
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def write_picture(study: Study, path: Path) -> None:
    """A line for each unit: its top images, and then its optimal one."""
    from lowdim.data.read.photos import Photo
    from lowdim.data.write.photos import write_photo

    if (images := _top_images(study.top)) is None:
        raise InputError(f"Cannot write {path}: the rows are not pictures. Name an .html or .csv file.")
    lines = images.reshape(*study.top.rows.shape, *images.shape[1:])
    optimal = [image for image in map(_optimal_image, study.optimal) if image is not None]
    lines = np.concatenate([lines, np.stack(optimal)], axis=1) if optimal else lines
    write_photo(Photo(pictures.sheet(np.concatenate(lines), lines.shape[1], 0, 1)), path)
