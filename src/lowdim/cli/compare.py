"""`lowdim compare`."""

import time as clock
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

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
    Text,
    check_outputs,
    files_among,
    model_name,
    with_read_options,
)
from lowdim.cli.report import LabelBy, NoRows, ReportFile, write_report
from lowdim.cli.resuming import INTERRUPTED, free_name, name_for_unfinished
from lowdim.core.interrupts import FitInterrupted, interruptible
from lowdim.core.launch import is_first_process

_SECONDS_FOR_A_REPORT = 2.5


@with_read_options
def compare(
    data: Data,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="MODEL",
            callback=model_name,
            help="Where to save the winner. Left out, in a new file here.",
        ),
    ] = None,
    dim: Dim = None,
    time: Annotated[float | None, Option(metavar="SECONDS", help="Time for the whole comparison.")] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="Classes for a linear probe: a column, or a file of one.")
    ] = None,
    methods: Annotated[
        list[str] | None, Option(metavar="A,B", help="Compare these, not those that suit the data.")
    ] = None,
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
    as_json: Json = False,
    quiet: Quiet = False,
    **read_options: Any,
) -> None:
    """Find which method suits the data, and how long a code."""
    if not is_first_process():  # the job is not shared among workers
        return
    started, output = clock.perf_counter(), output or free_name(_named_after(data))
    check_outputs([output, report], [data, *files_among(label)])
    run = lowdim.compare  # its imports count too
    if time is not None and time > 0:
        time = max(time - (clock.perf_counter() - started) - _SECONDS_FOR_A_REPORT * bool(report), time / 2)
    about_columns = {
        "columns": columns,
        "exclude": exclude,
        "categorical": categorical,
        "scale": scale,
        "text": text,
    }
    about_rows = {"label": label, "group": group, "ordered": ordered}
    options, is_cut_short = about_columns | about_rows | read_options, False
    try:
        with interruptible():
            found = run(data, dim, max_time=time, methods=methods, verbose=not quiet, **options)
    except FitInterrupted:
        output, is_cut_short = name_for_unfinished(output), True
    found.save(output)
    lines = [*printing.fit_lines(found.model), printing.saved_line(found.model, output)]
    lines += [write_report(found.model, report, no_rows, label_by, found.labels)] if report else []
    printing.show(
        printing.facts(found.model) | {"code_size": found.n_components, "output": str(output)}, lines, as_json
    )
    if is_cut_short:
        raise Exit(INTERRUPTED)


def _named_after(data: str) -> Path:
    stem = Path(data).name.partition(".")[0].translate(dict.fromkeys(b"*?[]")).strip("-_ ")
    return Path(f"{stem or 'model'}.lowdim")
