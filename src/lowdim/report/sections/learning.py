"""The learning curve of each network."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from lowdim.report import figures
from lowdim.report.blocks import Chart, Section
from lowdim.report.subject import Subject, title_of

_MOST_CURVES = 4
_ERROR = "squared error per row"
# What each method's `validation_error` is.
_OBJECTIVES = {
    "autoencoder": _ERROR,
    "stacked-autoencoder": _ERROR,
    "denoising-autoencoder": "squared error per corrupted row",
    "sparse-autoencoder": "squared error, adjusted for sparsity",
    "masked-autoencoder": "error at hidden cells, plus the code's",
    "vae": "variational loss, in nats per row",
    "gan": "distance of samples from the data",
    "rica": "sparsity objective",
    "tica": "pooled sparsity objective",
    **dict.fromkeys(("rbm", "dbm"), "estimated loss, in nats per row"),
    "dbn": "loss of the last stage, in nats per row",
}


def section(subject: Subject) -> Section | None:
    trials = subject.summary.trials if subject.summary else []
    histories = {subject.method: getattr(subject.estimator, "history_", None)}
    histories |= {trial.method: trial.history for trial in trials if trial.method != subject.method}
    charts: list[Chart] = []
    for method, history in histories.items():
        if history and len(history) > 1:
            title = _OBJECTIVES.get(method, "objective")
            title = "nats per masked subword" if subject.codec.layout.is_tokens else title
            is_own = method == subject.method
            starts_as_pca = is_own and method == "autoencoder" and subject.estimator.starts_as_pca
            figure = _curve(history, title_of(method), title, starts_as_pca)
            charts.append(Chart(f"learning-{method}" if charts else "learning", figure))
    if not charts:
        return None
    note = "Each method's own objective, on its validation rows. Lower is better."
    return Section("Learning curve", note, charts[:_MOST_CURVES], "figures", is_narrow=len(charts) == 1)


def _curve(history: Sequence[Mapping[str, float]], name: str, title: str, starts_as_pca: bool) -> Any:
    epochs, errors = (np.array([record[key] for record in history]) for key in ("epoch", "validation_error"))
    style = {"mode": "lines+markers", "line_color": figures.BLUE, "marker_size": 4, "showlegend": True}
    hover = "epoch %{x:.1f}: %{y:.4g}<extra></extra>"
    traces = [go.Scatter(x=epochs, y=errors, name=name, hovertemplate=hover, **style)]
    if starts_as_pca:
        line = {"color": figures.GREY, "dash": "dash"}
        traces.append(go.Scatter(x=epochs[[0, -1]], y=errors[[0, 0]], name="PCA", mode="lines", line=line))
    figure, known = figures.chart(traces, "epoch", title), errors[np.isfinite(errors)]
    if not len(known):
        return figure
    # A step that diverged and was undone would flatten the rest.
    is_error = title.startswith("squared error per")
    lowest = 0 if is_error else known.min()
    reach = min(known.max() - lowest, 3 * (known[0] - lowest) or np.inf) or 1
    limits = [lowest - 0.1 * reach * (not is_error), lowest + 1.1 * reach]
    return figure.update_yaxes(range=limits, exponentformat="SI")
