"""The report of a `Separation`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from scipy import signal

from lowdim.core.errors import InputError, counted
from lowdim.core.rows import Rows
from lowdim.core.types import Array
from lowdim.data.options import ReadOptions
from lowdim.data.signals.files import read_recording
from lowdim.data.signals.tracks import side_by_side
from lowdim.jobs.separation import Separation
from lowdim.report import figures
from lowdim.report.blocks import Chart, Grid, Heading, Section
from lowdim.report.page import Report
from lowdim.report.wording import series

_MOST_SOURCES, _MOST_PATTERNS, _MOST_CHANNELS, _MOST_SPECTRA = 32, 16, 64, 8
_POINTS, _SPECTRUM_SAMPLES = 1200, 2**18
_SPIKY, _UNSTABLE = 10, 0.8


def report(
    separation: Separation, signals: Any, rows: bool, options: dict[str, Any], label_by: Sequence[str]
) -> Report:
    if label_by:
        raise InputError("label_by labels the rows of a table, and a recording has none. Leave it out.")
    sections = [_patterns(separation), _table(separation)]
    if signals is not None:
        rate = options.pop("rate", None)
        read_options = ReadOptions.only(options).with_habits(separation.habits)
        recording = read_recording(signals, read_options, rate, separation.rate)
        found = separation._sources(recording, separation._matched(recording)).signals[:_MOST_SOURCES]
        sources = side_by_side([each.stored for each in found])
        sections = [
            *(_over_time(sources, found[0].rate) if rows else ()),
            _spectra(sources, found[0].rate),
            *sections,
        ]
    hertz = f" at {separation.rate:,g} Hz" if separation.rate else ""
    heading = Heading(
        counted(separation.ica.n_components_, "independent source"),
        f"Fitted on {separation.n_samples:,} samples of {len(separation.channels):,} channels{hertz}",
        {"sources": [source._asdict() for source in separation.summary()]},
    )
    return Report(heading, sections, rows)


def _table(separation: Separation) -> Section:
    sources = separation.summary()
    size = 4 if sources[0].stability is None else 5
    rows = [
        [str(number), f"{share:.2%}", f"{kurtosis:z.1f}", channel, f"{stability or 0:.2f}"][:size]
        for number, share, kurtosis, channel, stability in sources[:_MOST_CHANNELS]
    ]
    first = max(sources, key=lambda each: each.share_of_power)
    findings = [
        f"Source {first.source} holds the most power, {first.share_of_power:.0%}, and is strongest in "
        f"{first.strongest_channel!r}."
    ]
    if spiky := sorted((each for each in sources if each.kurtosis > _SPIKY), key=lambda each: -each.kurtosis):
        names = [f"source {each.source} (strongest in {each.strongest_channel!r})" for each in spiky]
        findings.append(f"Rare large bursts, as of blinks, beats or clicks, make up {series(names, 3)}.")
    warnings = []
    # Twice the standard error of a Gaussian's kurtosis.
    plain = [
        str(each.source) for each in sources if abs(each.kurtosis) < 2 * np.sqrt(24 / separation.n_samples)
    ]
    if len(plain) > 1:
        warnings.append(
            f"Sources {series(plain, 8)} have a Gaussian's kurtosis, so they may still be mixtures."
        )
    if unstable := [str(each.source) for each in sources if size == 5 and (each.stability or 0) < _UNSTABLE]:
        warnings.append(f"Other starts of the fit did not find these sources again: {series(unstable, 8)}.")
    headings = ["Source", "Share of power", "Kurtosis", "Strongest channel", "Stability"][:size]
    note = "Kurtosis is 0 for Gaussian noise, high for bursts and below 0 for steady waves."
    return Section(
        "Sources", note, [Grid("summary", headings, rows, "figures")], "figures", findings, warnings
    )


def _patterns(separation: Separation) -> Section:
    mixing = separation.ica.mixing_[:, :_MOST_PATTERNS]
    mixing = mixing / np.abs(mixing).max(axis=0).clip(1e-300)
    shown = np.sort(np.argsort(-np.abs(mixing).max(axis=1), kind="stable")[:_MOST_CHANNELS])
    names, numbers = [separation.channels[at] for at in shown], list(map(str, range(mixing.shape[1])))
    note = "How strongly each of the first sources shows in each channel, as a share of its largest weight."
    return Section(
        "Loadings",
        note,
        [Chart("loadings", figures.weights(mixing[shown], names, numbers, "source"))],
        "figures",
    )


def _over_time(sources: Rows, rate: float | None) -> list[Section]:
    title, note = "Sources over time", "Each is scaled to its own largest value."
    if sources.shape[0] <= 2 * _POINTS:
        return [Section(title, note, [Chart("sources", _traces([sources.matrix()], 1, rate))])]
    # Taking every so many samples would miss the spikes.
    step, lows, highs = -(-2 * sources.shape[0] // _POINTS), [], []
    for block in sources.blocks(step * max(1, 2**16 // step)):
        starts = np.arange(0, len(block.values), step)
        lows.append(np.fmin.reduceat(block.values, starts))
        highs.append(np.fmax.reduceat(block.values, starts))
    whole = _traces([np.concatenate(lows), np.concatenate(highs)], step, rate)
    start = _traces([next(sources.blocks(_POINTS)).values], 1, rate)
    note += " A band spans the lowest and the highest sample at each moment."
    return [
        Section(title, note, [Chart("sources", whole)]),
        Section("The start, close up", f"The first {_POINTS:,} samples.", [Chart("start", start)]),
    ]


def _traces(edges: list[Array], step: int, rate: float | None) -> Any:
    """`edges` is the samples, or the two edges of bands, with a column for each source."""
    values = np.nan_to_num(np.array(edges, np.float64))
    count, traces = values.shape[2], []
    heights = np.round(np.arange(count) - 0.6 * values / np.abs(values).max(axis=(0, 1)).clip(1e-300), 3)
    for number in range(count):
        colour = (figures.BLUE, "#2e7d6b")[number % 2]
        style = {"mode": "lines", "line": {"color": colour, "width": 0.8}, "fillcolor": colour}
        style["hovertemplate"] = f"source {number}, at %{{x:,.4~r}}<extra></extra>"
        for edge, fill in zip(heights[:, :, number], ("none", "tonexty"), strict=False):
            traces.append(go.Scatter(y=edge, dx=step / (rate or 1), fill=fill, **style))
    height = 80 + int(np.clip(800 / count, 26, 90)) * count
    figure = figures.chart(traces, "seconds" if rate else "sample", "source", height)
    figures.named_lines(figure.update_layout(showlegend=False), list(map(str, range(count))))
    return figure.update_yaxes(autorange=False, range=[count - 0.3, -0.7])


def _spectra(sources: Rows, rate: float | None) -> Section:
    values = np.nan_to_num(next(sources.blocks(_SPECTRUM_SAMPLES)).values[:, :_MOST_SPECTRA])
    # Short segments are many, so that no one stretch of the recording shows in their mean.
    frequencies, powers = signal.welch(values.T, rate or 1, nperseg=int(np.clip(len(values) // 16, 2, 512)))
    traces = [
        go.Scatter(x=frequencies[1:], y=power[1:], name=str(number), mode="lines", line_width=1.3)
        for number, power in enumerate(powers)
    ]
    figure = figures.chart(traces, "Hz" if rate else "cycles per sample", "power", 380)
    figure.update_yaxes(type="log", dtick=1, exponentformat="e")
    note = "The first sources' power at each frequency. A peak is a rhythm, or mains hum."
    note += f" It is measured on the first {len(values):,} samples." * (len(values) < sources.shape[0])
    return Section("Spectra", note, [Chart("spectra", figure)], "figures")
