"""`lowdim report`, and the options of every command that can write one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import lowdim
from lowdim.cli import printing
from lowdim.cli.arguments import AnyModelFile, Json, Text, check_outputs, files_among, with_read_options
from lowdim.cli.models import load
from lowdim.core.errors import InputError
from lowdim.core.launch import is_first_process

if TYPE_CHECKING:
    from lowdim.api.model import Model
    from lowdim.report.page import Report


def _report_name(path: Path | None) -> Path | None:
    if path is not None and path.suffix.lower() not in ("", ".html", ".htm", ".json"):
        raise InputError(f"A report is a web page or JSON. Name it {path.with_suffix('.html')}, not {path}.")
    return path


ReportFile = Annotated[
    Path | None,
    Option(
        "--report",
        metavar="FILE.html",
        callback=_report_name,
        help="Also write a report. FILE.json gives JSON.",
    ),
]
NoRows = Annotated[bool, Option("--no-rows", help="Leave every row of the data out of the report.")]
LabelBy = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Label the report's rows with this column, even if it is an identifier."),
]


def write_report(
    model: Model, path: Path, no_rows: bool, label_by: list[str] | None, labels: Any = None
) -> str:
    """Report on a model that was just fitted, and give the sentence to print."""
    return saved(model.report(rows=not no_rows, labels=labels, label_by=label_by), path)


def write_job_report(job: Any, data: Any, path: Path | None, no_rows: bool, **options: Any) -> list[str]:
    """The lines to print, which are none if no report was asked for."""
    return [] if path is None else [saved(lowdim.make_report(job, data, rows=not no_rows, **options), path)]


def saved(page: Report, path: Path) -> str:
    page.save(path)
    return f"Wrote {path}, which {page.contents}." + " --no-rows leaves them out." * (
        page.reveals != "figures"
    )


@with_read_options
def report(
    model: AnyModelFile,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", callback=_report_name, help="FILE.html, or FILE.json.")
    ],
    data: Annotated[
        list[str] | None, Argument(metavar="DATA", help="Rows to show. Left out, only the model is shown.")
    ] = None,
    label: Annotated[
        str | None,
        Option(
            metavar="COLUMN", help="What to colour the map by: a column, or a file with a line for each row."
        ),
    ] = None,
    label_by: LabelBy = None,
    no_rows: NoRows = False,
    text: Text = None,
    as_json: Json = False,
    **read_options: Any,
) -> None:
    """Write one offline page on what a model has learned."""
    if not is_first_process():  # the job is not shared among workers
        return
    check_outputs([output], [model, *(data or ()), *files_among(label)])
    given = data[0] if data and len(data) == 1 else data or None
    options: dict[str, Any] = read_options | ({"text": text} if text else {})
    page = lowdim.make_report(
        load(model), given, rows=not no_rows, labels=label, label_by=label_by, **options
    )
    line = saved(page, output)
    facts = {"findings": page.findings, "warnings": page.warnings, "holds_rows": page.holds_rows}
    lines = [*page.findings, *(f"Warning: {warning}" for warning in page.warnings)]
    printing.show(facts | {"output": str(output)}, [*map(printing.printable, lines), line], as_json)
