"""Pictures of what an estimator or a `Model` has learned, as Plotly figures."""

import math
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from lowdim.core.errors import InputError
from lowdim.core.inputs import as_matrix
from lowdim.core.layout import Layout
from lowdim.core.rows import Rows
from lowdim.core.settings import check_count
from lowdim.core.sources import dense
from lowdim.core.types import Array
from lowdim.report import pictures
from lowdim.report.figures import BLUE, GREY, ORANGE, chart, sheet

_MOST_CURVES = 12
_MOST_POINTS = 1000
_USUAL_ATOMS = 64


def atoms_of(estimator: Any, filters: bool = False) -> Array | None:
    """The rows that a code adds up, or else the weights of the first layer."""
    if not filters and (mixing := getattr(estimator, "mixing_", None)) is not None:
        return np.asarray(mixing.T)
    names = ("filters_", "components_") if filters else ("components_", "filters_")
    found = next((atoms for name in names if (atoms := getattr(estimator, name, None)) is not None), None)
    if (
        found is not None
        and len(rates := np.asarray(getattr(estimator, "firing_rates_", []))) == found.shape[0]
    ):
        found = found[np.argsort(-rates, kind="stable")]
    if found is not None and getattr(getattr(estimator, "blueprint_", None), "reads_components", False):
        # Weights on whitened inputs are largest where the data hardly varies. This is what excites each unit.
        pca = estimator.linear_.pca
        found = (found @ pca.components_.T * pca.explained_variance_) @ pca.components_
    return found


def plot_atoms(
    model: Any, count: int | None = None, *, filters: bool = False, image_shape: Any = None
) -> Any:
    """The first `count` (64) atoms or components, as tiles for images and otherwise as a heat map.

    A sparse model's come in the order of how often they fire. With `filters`, or for a network that has no
    atoms, it shows what the units of the first layer respond to. `image_shape` says that flat rows
    are images. Without a `count`, atoms that lie on a map are all shown, each in its place.
    """
    estimator = _fitted(model)
    if (atoms := atoms_of(estimator, filters)) is None:
        raise InputError(f"This {type(estimator).__name__} has no atoms or filters to show.")
    map_shape = getattr(estimator, "map_shape_", None) if count is None else None
    if map_shape is None:
        atoms = dense(atoms[: _USUAL_ATOMS if count is None else check_count("count", count)])
    rows = atoms.reshape(len(atoms), -1)
    rows = rows / np.abs(rows).max(axis=1, keepdims=True).clip(1e-300)
    shape = atoms.shape[1:] if atoms.ndim > 2 else image_shape or estimator.layout_.image_shape
    if (images := _images(rows, shape)) is not None:
        n_across = min(len(images), math.ceil(math.sqrt(4 * len(images))))
        if map_shape is not None and map_shape[1] <= max(2 * n_across, 32):  # a longer strip is folded
            n_across = map_shape[1]
        return sheet(images, n_across, -1, 1)
    step = -(-rows.shape[1] // _MOST_POINTS)
    cells = go.Heatmap(
        z=rows[:, ::step],
        dx=step,
        zmin=-1,
        zmax=1,
        colorscale="RdBu_r",
        colorbar={"thickness": 10, "outlinewidth": 0},
    )
    figure = chart([cells], "column", "atom", height=min(560, 160 + 14 * len(rows)))
    figure.update_xaxes(dtick=1 if rows.shape[1] <= 20 else None)
    return figure.update_yaxes(autorange="reversed", dtick=1 if len(rows) <= 20 else None)


def plot_traversals(model: Any, row: Any = None, *, image_shape: Any = None, **options: Any) -> Any:
    """One line for each active unit of a VAE, as it alone moves. `options` are those of `VAE.traverse`."""
    estimator = _fitted(model)
    if not hasattr(estimator, "traverse"):
        raise InputError(f"Traversals need a VAE, not a {type(estimator).__name__}.")
    usual = estimator.active_units_[:_MOST_CURVES] if estimator.n_active_units_ else [0]
    units = np.ravel(options.pop("units", usual))
    if row is not None and hasattr(model, "codec"):
        row = model.examples(row[None] if isinstance(row, np.ndarray) else row).values
    steps = estimator.traverse(row, units, **options)
    steps, names = steps.reshape(*steps.shape[:2], -1), [f"unit {unit}" for unit in units]
    images = _images(np.concatenate(steps), image_shape or estimator.layout_.image_shape)
    if images is not None:
        return sheet(images, steps.shape[1], images.min(), images.max(), names)
    figure = make_subplots(len(units), 1, shared_xaxes=True, row_titles=names)
    for at, rows in enumerate(steps[:, :, :: -(-steps.shape[2] // _MOST_POINTS)]):
        for index, values in enumerate(rows):
            colour = BLUE if index == 0 else ORANGE if index == len(rows) - 1 else GREY
            line = {"color": colour, "width": 0.5 if colour == GREY else 2}
            figure.add_scatter(y=values, mode="lines", line=line, row=at + 1, col=1)
    figure.update_layout(chart([], "", "", height=80 + 110 * len(units)).layout, showlegend=False)
    return figure.update_xaxes(title="column", row=len(units)).update_layout(margin_r=36)


def plot_vector_field(model: Any, X: Any, n_arrows: int = 28) -> Any:
    """Rows of two columns, under arrows that show which way a denoising autoencoder moves each point."""
    estimator, titles = _fitted(model), ["column 0", "column 1"]
    if hasattr(model, "codec"):
        X, titles = model.examples(X).values, [f"{title}, as the model scales it" for title in titles]
    points = dense(as_matrix(X))
    if not hasattr(estimator, "vector_field") or len(estimator.mean_) != 2 or points.shape[1] != 2:
        raise InputError("A vector field needs a DenoisingAutoencoder of two columns, and rows of those two.")
    lowest, highest = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    spans = np.where(highest > lowest, highest - lowest, 1)
    marks = np.linspace(lowest - spans / 10, highest + spans / 10, check_count("n_arrows", n_arrows, least=2))
    tails = np.stack(np.meshgrid(*marks.T), axis=-1).reshape(-1, 2)
    steps = estimator.vector_field(Rows.of(tails))
    # A long arrow is cut to its grid cell, so that none crosses another.
    steps /= np.linalg.norm(steps / (marks[1] - marks[0]), axis=1, keepdims=True).clip(0.8) / 0.8
    path = np.stack([tails, tails + steps, tails * np.nan], axis=1).reshape(-1, 2)
    heads = {"symbol": "arrow", "angleref": "previous", "size": np.tile([0, 7, 0], len(tails)), "opacity": 1}
    shown = points[:: -(-len(points) // 3000)]
    traces = [
        go.Scatter(
            x=shown[:, 0], y=shown[:, 1], name="rows", mode="markers", marker={"color": ORANGE, "size": 3}
        ),
        go.Scatter(
            x=path[:, 0],
            y=path[:, 1],
            name="towards the denoised point",
            mode="lines+markers",
            line={"color": BLUE, "width": 1},
            marker=heads | {"line_width": 0},
        ),
    ]
    figure = chart(traces, titles[0], titles[1], height=620)
    return figure.update_yaxes(scaleanchor="x" if spans.max() < 3 * spans.min() else None)


def _fitted(model: Any) -> Any:
    estimator = getattr(model, "estimator_", None) or getattr(model, "estimator", None) or model
    estimator._require_fitted()
    return estimator


def _images(rows: Array, shape: Any) -> Array | None:
    if shape is not None and math.prod(shape) != rows.shape[1]:
        raise InputError(f"image_shape={tuple(shape)} does not match rows of {rows.shape[1]:,} numbers.")
    return pictures.as_images(rows, Layout(image_shape=shape and tuple(shape)))
