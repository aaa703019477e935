"""`lowdim impute`, and what it prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import lowdim
from lowdim.cli import printing
from lowdim.cli.arguments import (
    Categorical,
    Columns,
    Data,
    Exclude,
    Json,
    Output,
    Quiet,
    Raw,
    Save,
    Saved,
    Settings,
    Time,
    check_outputs,
    parse_settings,
    with_read_options,
)
from lowdim.cli.models import open_job
from lowdim.cli.report import LabelBy, NoRows, ReportFile, write_job_report
from lowdim.core.errors import counted
from lowdim.core.launch import is_first_process

if TYPE_CHECKING:
    from lowdim.jobs.imputing.imputer import Imputer

_MOST_COLUMNS = 40
_MOST_DRAWS = 1000
_DAY = 86_400


@with_read_options
def impute(
    data: Data,
    output: Output,
    draws: Annotated[
        int,
        Option(metavar="N", min=0, max=_MOST_DRAWS, help="Also write N random fills, as FILE-1 to FILE-N."),
    ] = 0,
    time: Time = None,
    settings: Settings = None,
    save: Save = None,
    model: Saved = None,
    report: ReportFile = None,
    label_by: LabelBy = None,
    no_rows: NoRows = False,
    columns: Columns = None,
    exclude: Exclude = None,
    categorical: Categorical = None,
    raw: Raw = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **read_options: Any,
) -> None:
    """Fill the missing cells of a table."""
    from lowdim.core.settings import check_parameters
    from lowdim.data.write.files import check_output

    if not is_first_process():  # the job is not shared among workers
        return
    if model is not None:
        imputer = open_job(model, "impute", time, settings, columns, exclude, categorical)
    check_output(output)
    drawn = [_numbered(output, number + 1) for number in range(draws)]
    check_outputs([output, *drawn, save, report], [data, *filter(None, [model])])
    if model is None:
        parameters: dict[str, Any] = {"max_time": time, "verbose": not quiet} | parse_settings(settings or ())
        check_parameters(parameters, lowdim.Imputer())
        about_columns = {"columns": columns, "exclude": exclude, "categorical": categorical}
        imputer = lowdim.Imputer(**parameters).fit(data, **about_columns, **read_options)
    if save:
        imputer.set_params(verbose="auto").save(save)
    n_rows, n_filled = imputer.set_params(verbose=not quiet).write(data, output, raw=raw, **read_options)
    for number, path in enumerate(drawn):
        imputer.write(data, path, draw=number, raw=raw, **read_options)

    done = f"Filled {counted(n_filled, 'cell')}" if n_filled else "Found no cell to fill"
    lines = [*_lines(imputer), "", f"{done} in {counted(n_rows, 'row')}, and wrote {output}."]
    if drawn:
        lines.append(f"Wrote {counted(draws, 'random draw')}: {drawn[0]}{f' to {drawn[-1]}' * (draws > 1)}.")
    lines += [f"Wrote {save}. {_contents(imputer)}"] * bool(save)
    lines += write_job_report(imputer, data, report, no_rows, label_by=label_by, **read_options)
    written = {"filled_cells": n_filled, "output": str(output), "draws": list(map(str, drawn))}
    printing.show(_facts(imputer) | written, lines, as_json)


def _numbered(path: Path, number: int) -> Path:
    extension = "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :])
    return path.with_name(f"{path.name.removesuffix(extension)}-{number}{extension}")


def describe(imputer: Imputer) -> printing.Description:
    return printing.Description(_facts(imputer), _lines(imputer), _contents(imputer))


def _facts(imputer: Imputer) -> dict[str, Any]:
    return {
        "rows": imputer.n_rows_,
        **imputer.scores_,
        "columns": imputer.column_scores_,
        "holds_training_rows": imputer.filler_.holds_training_rows,
    }


def _lines(imputer: Imputer) -> list[str]:
    scores, columns = imputer.scores_, imputer.column_scores_
    lines = [f"Learned from {counted(imputer.n_rows_, 'row')} of {counted(len(columns), 'column')}."]
    if not scores["hidden_cells"]:
        return lines
    heading = (f"On {scores['hidden_cells']:,} hidden cells", "measure", "blend", "mean or mode", "filled by")
    rows = [(column["name"], *_figures(column), column["filled_by"]) for column in columns[:_MOST_COLUMNS]]
    lines += ["", *printing.aligned([heading, *rows], "<<>><")]
    lines += [f"and {len(columns) - len(rows):,} more, which --json lists"] * (len(columns) > len(rows))
    lines.append("")
    if scores["number_error"] is not None:
        lines.append(
            f"Numbers: a root mean square error of {scores['number_error']:.3f} standard deviations, "
            f"against {scores['number_error_of_mean']:.3f} for the mean."
        )
    if scores["category_accuracy"] is not None:
        lines.append(
            f"Categories: {scores['category_accuracy']:.1%} right, "
            f"against {scores['category_accuracy_of_mode']:.1%} for the mode."
        )
    return lines


def _figures(column: dict[str, Any]) -> tuple[str, str, str]:
    if "accuracy" in column:
        return "right", f"{column['accuracy']:.1%}", f"{column['accuracy_of_mode']:.1%}"
    if "error" not in column:
        return "", "", ""
    measure, unit = ("error in days", _DAY) if column["kind"] == "date" else ("error", 1)
    return measure, f"{column['error'] / unit:,.4g}", f"{column['error_of_mean'] / unit:,.4g}"


def _contents(imputer: Imputer) -> str:
    held = "training rows" if imputer.filler_.holds_training_rows else "cells of the training rows"
    return f"The file holds {held}. Share it only as you would share the data."
