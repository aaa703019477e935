"""The reports of `lowdim denoise`: on image files, and on rows that a model has cleaned."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lowdim.core.errors import InputError, counted, listing
from lowdim.core.estimator import explained_share
from lowdim.data.datasets import FILE_NAME
from lowdim.jobs.restoring.canvas import colours_of
from lowdim.jobs.restoring.files import Preview, Restored
from lowdim.model.pipeline import Pipeline
from lowdim.report import figures
from lowdim.report.blocks import Chart, Grid, Heading, Line, Section, Tiles
from lowdim.report.making import model_report, subject_of
from lowdim.report.page import Report

_LISTED, _SIDE = 60, 340
_GAIN = 3


def images_report(
    results: Sequence[Restored], previews: Sequence[Preview], rows: bool, label_by: Sequence[str]
) -> Report:
    if set(label_by) - {FILE_NAME}:
        raise InputError(f"--label-by names {listing(label_by)}, but images have only {FILE_NAME!r}.")
    names = [
        Path(result.file).name if rows and label_by else f"image {number}"
        for number, result in enumerate(results, 1)
    ]
    findings = []
    if sigmas := [each.sigma for each in results if each.sigma]:
        low, high = f"{min(sigmas):.3g}", f"{max(sigmas):.3g}"
        size = low if low == high else f"{low} to {high}"
        findings.append(f"Removed noise of sigma {size} from {counted(len(sigmas), 'image')}.")
    if n_filled := sum(each.filled_pixels for each in results):
        findings.append(f"Filled {counted(n_filled, 'pixel')}.")
    listed = [
        [
            name,
            " x ".join(map(str, each.shape)),
            "" if each.sigma is None else f"{each.sigma:.4g}",
            f"{each.filled_pixels:,}",
        ]
        for name, each in zip(names, results[:_LISTED], strict=False)
    ]
    grid = Grid("images", ["Image", "Size", "Sigma", "Filled pixels"], listed, "figures")
    note = "Sigma is the noise's standard deviation, in the image's units."
    table = Section(
        "Images", note, [grid], "values" if rows else "figures", findings or ["Found nothing to remove."]
    )
    pictures = [_before_and_after(each, at, names[at]) for at, each in enumerate(previews)]
    note = (
        f"What was removed is shown {_GAIN} times stronger, around grey. Noise alone has no outlines in it."
    )
    heading = Heading("Restored images", counted(len(results), "image"))
    return Report(heading, [Section("Before and after", note, pictures) if pictures else None, table], rows)


def _before_and_after(preview: Preview, number: int, name: str) -> Tiles:
    """Shrinking an image hides its noise, so a large one shows only its middle, at full size."""
    before, after = (colours_of(image).astype(np.float32) for image in preview)
    black, white = float(after.min()), float(after.max())
    images = np.stack([before, after, (black + white) / 2 + _GAIN * (before - after)])
    images = images if images.shape[3] == 3 else images[..., 0]
    captions = ("before", "after", "removed")
    lines = [Line(name, images, captions)]
    if max(images.shape[1:3]) > 2 * _SIDE:
        top, left = (max(0, (side - _SIDE) // 2) for side in images.shape[1:3])
        lines = [
            Line(
                f"{name}, its middle at full size",
                images[:, top : top + _SIDE, left : left + _SIDE],
                captions,
            )
        ]
    return Tiles(f"image-{number}", lines, (black, white), _SIDE)


def rows_report(
    model: Pipeline, data: Any, rows: bool, options: dict[str, Any], label_by: Sequence[str]
) -> Report:
    subject = subject_of(model, data, rows, None, options, label_by)
    assert subject.squared_errors is not None
    errors, spreads = subject.squared_errors.T
    shares = errors / spreads.clip(1e-300)
    edges = np.linspace(0, min(1.0, float(np.quantile(shares, 0.99))) or 1, 31)
    figure = figures.histogram(shares, "share of a row's variance that was removed", edges)
    finding = (
        f"Denoising removed {1 - explained_share(subject.squared_errors):.1%} of the variance of "
        f"{subject.sample_words}: their noise, and whatever else the code does not hold."
    )
    chart = Chart("removed", figure.update_xaxes(tickformat=".1~%"))
    own = Section("What was removed", f"Over {subject.sample_words}.", [chart], "figures", [finding])
    return model_report(subject, [own])
