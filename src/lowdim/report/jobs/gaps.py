"""The report of an `Imputer`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from lowdim.core.sources import dense
from lowdim.data.codecs.table import TableCodec
from lowdim.jobs.imputing.imputer import Imputer
from lowdim.model.examples import Examples, examples_of
from lowdim.model.redaction import redact_columns
from lowdim.report import figures
from lowdim.report.blocks import Cell, Chart, Grid, Heading, Marked, Section
from lowdim.report.cells import MOST_COLUMNS, Columns
from lowdim.report.page import Report
from lowdim.report.sections import columns
from lowdim.report.subject import to_typed_lists
from lowdim.report.wording import series, text

_MOST_BARS, _ROWS = 30, 5


def report(
    imputer: Imputer, data: Any, rows: bool, options: dict[str, Any], label_by: Sequence[str]
) -> Report:
    check_is_fitted(imputer)
    codec, sections = imputer.intake_.codec, [_accuracy(imputer)]
    if data is not None:
        examples = examples_of(imputer._open(data, options), codec, len(imputer.column_scores_))
        sections = [
            _gaps(imputer, examples),
            *sections,
            _fills(imputer, examples, label_by) if rows else None,
        ]
    filled_by = {column["name"]: column["filled_by"] for column in imputer.column_scores_}
    heading = Heading(
        "Filling the gaps", f"Fitted on {imputer.n_rows_:,} {codec.describe()}", imputer.scores_
    )
    return Report(heading, [*sections, columns.as_read(codec, rows, "Filled by", filled_by)], rows)


def _accuracy(imputer: Imputer) -> Section | None:
    scores, findings, gains = imputer.scores_, [], {}
    if scores["number_error"] is not None:
        findings.append(
            f"Hidden numbers were filled to within {scores['number_error']:.2f} standard deviations "
            f"(root mean square), against {scores['number_error_of_mean']:.2f} for the mean."
        )
    if scores["category_accuracy"] is not None:
        findings.append(
            f"Hidden labels were filled rightly {scores['category_accuracy']:.1%} of the time, against "
            f"{scores['category_accuracy_of_mode']:.1%} for the commonest label."
        )
    for column in imputer.column_scores_:
        if column.get("error_of_mean"):
            gains[column["name"]] = 1 - column["error"] / column["error_of_mean"]
        elif column.get("accuracy_of_mode", 1) < 1:
            gains[column["name"]] = 1 - (1 - column["accuracy"]) / (1 - column["accuracy_of_mode"])
    plain = [repr(each["name"]) for each in imputer.column_scores_ if each["filled_by"] in ("mean", "mode")]
    warnings = [f"The other columns say too little of {series(plain)}, so the mean or the mode is used."]
    names = sorted(gains, key=lambda name: -gains[name])[:_MOST_BARS]
    figure = figures.bars(names, {"gain": [gains[name] for name in names]}, "error saved", ".0%")
    note = (
        f"On {scores['hidden_cells']:,} cells that the fit hid from itself: the share of the error of "
        "the mean or the mode that is saved."
    )
    blocks = [Chart("accuracy", figure)] * bool(names)
    return Section(
        "How well it fills", note, blocks, "figures", findings, warnings * bool(plain), is_narrow=True
    )


def _gaps(imputer: Imputer, examples: Examples) -> Section:
    is_gap, count = np.isnan(dense(examples.values)), len(examples.ids)
    rows = f"the {count:,} rows" if count == examples.n_rows else f"a sample of {count:,} of the rows"
    if not is_gap.any():
        return Section("Gaps", reveals="figures", findings=[f"There is no gap in {rows}."])
    shares = is_gap.mean(axis=0)
    order = np.argsort(-shares, kind="stable")[: min(_MOST_BARS, np.count_nonzero(shares))]
    names = [imputer.column_scores_[at]["name"] for at in order]
    finding = (
        f"Of {rows}, {is_gap.any(axis=1).mean():.1%} have a gap. "
        f"The column with the most is {names[0]!r} ({shares.max():.1%})."
    )
    chart = Chart("gaps", figures.bars(names, {"gaps": shares[order]}, "cells that are missing", ".1~%"))
    return Section("Where the gaps are", f"In {rows}.", [chart], "figures", [finding], is_narrow=True)


def _fills(imputer: Imputer, examples: Examples, label_by: Sequence[str]) -> Section | None:
    codec, values = imputer.intake_.codec, dense(examples.values).astype(np.float64)
    if not len(chosen := np.flatnonzero(np.isnan(values).any(axis=1))[:_ROWS]):
        return None
    if isinstance(codec, TableCodec):  # the filler takes dates in their own units
        scaling = codec.plan.scaling
        filled = scaling.apply(
            imputer.filler_.filled(codec.plan.tidied(scaling.undo(values[chosen])), None, 0)
        )
    else:
        filled = imputer.filler_.filled(values[chosen], None, 0)
    before, after = (dense(codec.layout.numeric_view(each)) for each in (values[chosen], filled))
    own = Columns(codec, before.shape[1])
    shown = np.sort(np.argsort(~np.isnan(before[:, own.starts]).any(axis=0), kind="stable")[:MOST_COLUMNS])
    labels = to_typed_lists(redact_columns(examples.extras().columns, label_by)) if label_by else {}
    rows: list[list[Cell]] = [
        [name, *(text(column[row]) for row in chosen)] for name, column in labels.items()
    ]
    for at, old, new in zip(shown, own.values(before, shown), own.values(after, shown), strict=True):
        cells = (
            text(seen) or [Marked(f"→ {text(fill)}", "changed")] for seen, fill in zip(old, new, strict=True)
        )
        rows.append([own.names[at], *cells])
    grid = Grid("fills", ["", *(f"row {row + 1:,}" for row in examples.ids[chosen])], rows, "cells")
    return Section("Some filled rows", "An arrow marks a cell that was filled. Rows count from 1.", [grid])
