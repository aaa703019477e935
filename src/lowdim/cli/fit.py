"""`lowdim fit`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import lowdim
from lowdim.cli import printing
from lowdim.cli.arguments import (
    Categorical,
    Columns,
    Data,
    Dim,
    Exclude,
    Group,
    Json,
    Ordered,
    Quiet,
    Scale,
    Settings,
    Text,
    Time,
    check_shared_outputs,
    model_name,
    parse_settings,
    with_read_options,
)
from lowdim.cli.report import LabelBy, NoRows, ReportFile, write_report
from lowdim.cli.resuming import resumable
from lowdim.core.launch import is_first_process
from lowdim.model.methods import METHODS

_METHOD_HELP = f"auto keeps the better of PCA and an autoencoder. The methods are {', '.join(METHODS)}."


@with_read_options
def fit(
    data: Data,
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", callback=model_name, help="The model file to write.")
    ],
    method: Annotated[str, Option(metavar="NAME", help=_METHOD_HELP)] = "auto",
    dim: Dim = None,
    time: Time = None,
    settings: Settings = None,
    report: ReportFile = None,
    label_by: LabelBy = None,
    no_rows: NoRows = False,
    columns: Columns = None,
    exclude: Exclude = None,
    categorical: Categorical = None,
    scale: Scale = "auto",
    text: Text = None,
    group: Group = None,
    ordered: Ordered = False,
    checkpoint_every: Annotated[
        float, Option(metavar="SECONDS", min=0, help="How often training saves its state. 0 is never.")
    ] = 30,
    as_json: Json = False,
    quiet: Quiet = False,
    **read_options: Any,
) -> None:
    """Fit a model, and judge it on held-out rows."""
    is_shared = check_shared_outputs([output, report], [data])
    parameters: dict[str, Any] = {
        "n_components": dim,
        "max_time": time,
        "verbose": not quiet and is_first_process(),
        "method": method,
    }
    model = lowdim.Model(**parameters | parse_settings(settings or ()))
    with resumable(model, output, checkpoint_every):
        model.fit(
            data,
            columns=columns,
            exclude=exclude,
            categorical=categorical,
            scale=scale,
            text=text,
            group=group,
            ordered=ordered,
            distributed=is_shared,
            **read_options,
        )
        if is_first_process():
            model.save(output)
    if is_first_process():
        lines = [*printing.fit_lines(model), printing.saved_line(model, output)]
        lines += [write_report(model, report, no_rows, label_by)] if report else []
        printing.show(printing.facts(model), lines, as_json)
