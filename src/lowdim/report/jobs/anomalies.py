"""The report of an `AnomalyDetector`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from sklearn.utils.validation import check_is_fitted

from lowdim.core.errors import counted
from lowdim.core.types import Array
from lowdim.data.codecs.base import Codec
from lowdim.data.codecs.identifiers import is_private_new_label
from lowdim.data.datasets import Dataset
from lowdim.jobs.anomalies.detector import AnomalyDetector
from lowdim.jobs.anomalies.reasons import Reason
from lowdim.model.examples import Examples
from lowdim.model.redaction import redact_columns
from lowdim.report import figures
from lowdim.report.blocks import Cell, Chart, Grid, Heading, Marked, Section
from lowdim.report.page import Report
from lowdim.report.sections import columns
from lowdim.report.subject import described, to_typed_lists
from lowdim.report.wording import shortened

_EXPLAINED, _LISTED, _BLAMED, _STRETCHES = 200, 20, 12, 200


def report(
    detector: AnomalyDetector, data: Any, rows: bool, options: dict[str, Any], label_by: Sequence[str]
) -> Report:
    check_is_fitted(detector)
    codec, threshold, rate = detector.intake_.codec, detector.threshold_, detector.false_alarm_rate
    facts: dict[str, Any] = {"threshold": threshold, "false_alarm_rate": rate}
    rule = [f"A score above {threshold:.2f} is flagged, as about {100 * rate:.3g}% of ordinary rows will be."]
    if detector.n_gross_:
        rule.append(f"The fit set aside {counted(detector.n_gross_, 'training row')} as gross anomalies.")
    sections = []
    if data is not None:
        scores, top = _scored(detector, dataset := detector._open(data, options))
        facts |= {"scored_rows": len(scores), "flagged_rows": int((scores > threshold).sum())}
        sections = [
            _scores(scores, threshold, rate),
            _blame(top),
            _places(scores, threshold),
            _top(scores, top, dataset, codec, label_by) if rows and top else None,
        ]
    heading = Heading("Unusual rows", f"Fitted on {detector.n_rows_:,} {codec.describe()}", facts)
    the_rule = Section("Threshold", reveals="figures", findings=rule)
    return Report(heading, [*sections, the_rule, columns.as_read(codec, rows)], rows)


def _scored(detector: AnomalyDetector, data: Dataset) -> tuple[Array, dict[int, list[Reason]]]:
    """Every row's score, and the reasons of the highest flagged rows, the highest first."""
    parts, first, least = [], 0, detector.threshold_
    top: list[tuple[float, int, list[Reason]]] = []
    for part in detector._parts(data):
        parts.append(scores := detector._scores(part.rows))
        highest = np.argsort(-scores, kind="stable")[:_EXPLAINED]
        ids = np.sort(highest[scores[highest] > least])
        top += zip(scores[ids].tolist(), (first + ids).tolist(), detector._reasons(part, ids, 3), strict=True)
        top, first = sorted(top, key=lambda each: -each[0])[:_EXPLAINED], first + len(scores)
        least = top[-1][0] if len(top) == _EXPLAINED else least
    return np.concatenate(parts), {row: reasons for _, row, reasons in top}


def _scores(scores: Array, threshold: float, rate: float) -> Section:
    n_flagged, lowest = (
        int((scores > threshold).sum()),
        min(float(np.quantile(scores, 0.001)), threshold - 0.1),
    )
    edges = threshold + (threshold - lowest) * np.arange(-25, 26) / 25
    figure = figures.histogram(scores, "anomaly score", edges, threshold).update_yaxes(type="log", dtick=1)
    finding = (
        f"Flagged {n_flagged:,} of {counted(len(scores), 'row')} ({n_flagged / len(scores):.1%}). "
        f"If all were ordinary, about {rate * len(scores):,.0f} would be."
    )
    note = "Flagged rows are orange. The last bar includes all higher scores."
    return Section("Scores", note, [Chart("scores", figure)], "figures", [finding], is_narrow=True)


def _blame(top: dict[int, list[Reason]]) -> Section | None:
    blamed = Counter(reasons[0].column for reasons in top.values() if reasons).most_common(_BLAMED)
    if not blamed:
        return None
    names = [name if isinstance(name, str) else f"column {name}" for name, _ in blamed]
    figure = figures.bars(names, {"rows": [count for _, count in blamed]}, "rows")
    among = f"the {counted(len(top), 'flagged row')} with the highest scores"
    finding = f"The column most often at fault is {names[0]!r}: in {blamed[0][1]:,} of {among}."
    note = f"The first reason of each of {among}."
    return Section("Columns at fault", note, [Chart("blame", figure)], "figures", [finding], is_narrow=True)


def _places(scores: Array, threshold: float) -> Section:
    starts = np.arange(0, len(scores), step := -(-len(scores) // _STRETCHES))
    counts = np.add.reduceat((scores > threshold).astype(int), starts)
    hover = "from row %{x:,}: %{y:,} flagged<extra></extra>"
    bars = go.Bar(x=starts + 1, y=counts, marker_color=figures.ORANGE, hovertemplate=hover)
    note = f"Flagged rows in each stretch of {counted(step, 'row')}. A cluster points to one cause."
    return Section(
        "Where they are", note, [Chart("places", figures.chart([bars], "row", "flagged rows", 220))]
    )


def _top(
    scores: Array, top: dict[int, list[Reason]], data: Dataset, codec: Codec, label_by: Sequence[str]
) -> Section:
    ids = np.sort(listed := list(top)[:_LISTED])
    carried = to_typed_lists(redact_columns(Examples(None, ids).of(data, codec).extras().columns, label_by))
    rows: list[list[Cell]] = []
    for row in listed:
        reasons = [
            Marked(shortened(_format_reason(reason, codec, label_by), 200) + "\n") for reason in top[row]
        ]
        who = Marked(described(carried, int(np.searchsorted(ids, row))), "quiet")
        rows.append([f"row {row + 1:,}", f"{scores[row]:.1f}", [*reasons, who]])
    note = "An expected value is what the rest of the row points to. Rows count from 1."
    return Section("The most unusual rows", note, [Grid("top-rows", ["", "Score", "Why"], rows)])


def _format_reason(reason: Reason, codec: Codec, label_by: Sequence[str]) -> str:
    """`str(reason)`, without an observed label that is an identifier or free text."""
    if not isinstance(reason.observed, str) or reason.column in label_by:
        return str(reason)
    field = next(field for field in getattr(codec, "fields", ()) if field.name == reason.column)
    is_private = is_private_new_label(field.name, field.levels, reason.observed)
    return str(reason._replace(observed="(hidden text)") if is_private else reason)
