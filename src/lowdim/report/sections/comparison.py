"""The methods that were tried, and how the code's length was chosen."""

import math

import numpy as np
import plotly.graph_objects as go

from lowdim.core.errors import counted
from lowdim.core.estimator import explained_share
from lowdim.model.summary import in_words
from lowdim.report import figures
from lowdim.report.blocks import Block, Chart, Grid, Section
from lowdim.report.subject import Subject, title_of
from lowdim.report.wording import series


def verdict(subject: Subject) -> Section:
    summary, title = subject.summary, title_of(subject.method)
    found = summary.verdict() if summary and summary.n_rows else []
    if subject.can_rebuild and not subject.is_from_fit and subject.squared_errors is not None:
        share = explained_share(subject.squared_errors)
        name = "it" if found else title
        found.append(f"On {subject.sample_words}, {name} explains {share:.1%} of the variance.")
    if not subject.is_text:
        found.append(_length(subject))
    found += filter(None, [in_words(subject.estimator.findings())])
    return Section("Verdict", reveals="figures", findings=found)


def _length(subject: Subject) -> str:
    codes, width = subject.n_units, subject.estimator.n_features_in_
    size = subject.summary and subject.summary.kept and subject.summary.kept.code_size
    if size and size < codes:
        ending = f", of which {size:.3g} are not zero"
    else:
        ending = f", which is about {width / codes:,.0f} times shorter" * (width >= 3 * codes)
    return f"Each row of {counted(width, 'value')} becomes a code of {codes:,}{ending}."


def section(subject: Subject) -> Section | None:
    if not (summary := subject.summary) or not summary.trials:
        return None
    trials = summary.ranking() if len(summary.trials) > 2 else summary.trials
    shown = [trial.figures() | {"time to fit": trial.duration} for trial in trials]
    headings = sorted(dict.fromkeys(name for each in shown for name in each), key="time to fit".__eq__)
    names = [title_of(trial.method) for trial in trials]
    rows = [[name, *(each.get(key, "") for key in headings)] for name, each in zip(names, shown, strict=True)]
    kept = next((at for at, trial in enumerate(trials) if trial.method == summary.method), None)
    capitalised = [name[:1].upper() + name[1:] for name in headings]
    blocks: list[Block] = [Grid("figures", ["Method", *capitalised], rows, "figures", kept)]
    note = f"Measured on {summary.judged_on}"
    if not summary.n_folds:
        note += (
            ", which were kept out of these fits." if summary.n_held_out else ". New rows will do less well."
        )
    elif [trial.method for trial in trials] == ["pca"]:
        note += "."
    else:
        note += f" for PCA. Other methods are measured against PCA on {summary.n_held_out:,} held-out rows."

    if len(trials) > 1 and all(math.isfinite(trial.squared_error) for trial in trials):
        errors = {"error": [trial.squared_error for trial in trials]}
        figure = figures.bars(names, errors, "squared error per row", ".4~g")
        colours = [figures.BLUE if at == kept else figures.PALE for at in range(len(trials))]
        figure.update_traces(marker_color=colours)
        if any(spreads := [trial.standard_error or 0 for trial in trials]):
            figure.update_traces(error_x={"array": spreads, "thickness": 1.2, "color": "#1f2430"})
            note += " Whiskers are one standard error of the held-out rows."
        blocks.append(Chart("comparison", figure))
    left_out = [title_of(name) for name in summary.failures]
    if left_out and subject.rows:  # a reason may quote a cell
        reasons = [list(pair) for pair in zip(left_out, summary.failures.values(), strict=True)]
        blocks.append(Grid("failures", ["Not ranked", "Reason"], reasons))
    elif left_out:
        note += f" {series(left_out, 30)} failed or did not run."
    title = "Comparison" if len(trials) > 1 else "Held-out figures" if summary.n_held_out else "Figures"
    return Section(title, note, blocks, "figures")


def code_sizes(subject: Subject) -> Section | None:
    if not subject.summary or (curve := subject.summary.sizes) is None:
        return None
    sizes, errors = np.asarray(curve.sizes), np.asarray(curve.errors)
    error = float(np.interp(curve.chosen, sizes, errors))
    hover = "a code of %{x}: %{y:.2%}<extra></extra>"
    spread = {"array": np.asarray(curve.standard_errors), "thickness": 1, "width": 2}
    traces = [
        go.Scatter(x=sizes, y=errors, error_y=spread, mode="lines+markers", name="each length"),
        go.Scatter(x=[curve.chosen], y=[error], mode="markers", name=f"chosen: {curve.chosen}"),
    ]
    traces[0].update(line_color=figures.BLUE, marker_size=4, hovertemplate=hover)
    traces[1].update(marker={"color": figures.ORANGE, "size": 12}, hovertemplate=hover)
    figure = figures.chart(traces, "length of the code", "error, as a share of the variance")
    figure.update_yaxes(tickformat=".1~%", rangemode="tozero")
    if sizes.min() > 0 and sizes.max() > 30 * sizes.min():
        figure.update_xaxes(type="log", dtick="D2", minorloglabels="complete")
    note = "The error on cells that were hidden from held-out rows. Past the right length, it stops falling."
    return Section(
        "Length of the code",
        note,
        [Chart("code-sizes", figure)],
        "figures",
        [curve.verdict()],
        is_narrow=True,
    )


def variance(subject: Subject) -> Section | None:
    own = getattr(subject.estimator, "explained_variance_ratio_", None)
    trials = subject.summary.trials if subject.summary else []
    found = [(subject.method, own), *((trial.method, trial.component_shares) for trial in trials)]
    method, shares = next((pair for pair in found if pair[1] is not None), ("", None))
    if shares is None:
        return None
    numbers, hover = np.arange(len(shares)), "component %{x}: %{y:.2%}<extra></extra>"
    traces = [
        go.Bar(x=numbers, y=shares, name="each", marker_color=figures.BLUE),
        go.Scatter(x=numbers, y=np.cumsum(shares), name="running total", line_color=figures.ORANGE),
    ]
    figure = figures.chart(traces, "component", "share of the variance").update_traces(hovertemplate=hover)
    figure.update_yaxes(tickformat=".1~%").update_xaxes(dtick=1 if len(shares) <= 12 else None)
    note = f"What each component of {title_of(method)} holds, on the training rows."
    return Section("Variance per component", note, [Chart("variance", figure)], "figures", is_narrow=True)
