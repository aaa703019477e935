"""`lowdim units`, and what it prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from lowdim.cli import printing
from lowdim.cli.arguments import Data, Json, ModelFile, Quiet, Raw, Text, check_outputs, with_read_options
from lowdim.cli.models import open_model
from lowdim.cli.report import LabelBy
from lowdim.core.errors import counted
from lowdim.core.files import user_path
from lowdim.core.launch import is_first_process

if TYPE_CHECKING:
    from lowdim.jobs.units.study import Study

_FIGURES = ("label", "sign", "threshold", "accuracy", "base_rate", "balanced_accuracy", "n_tested")


@with_read_options
def units(
    model: ModelFile,
    data: Data,
    output: Annotated[
        Path,
        Option(
            "--output", "-o", metavar="FILE", help="An .html page, a picture, or a table of the top rows."
        ),
    ],
    label: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Find the best unit for each label in this column, or file."),
    ] = None,
    value: Annotated[list[str] | None, Option(metavar="LABEL", help="Only for this label.")] = None,
    unit: Annotated[list[int] | None, Option(metavar="N", help="A unit to show, counting from 0.")] = None,
    lowest: Annotated[bool, Option("--lowest", help="Show the lowest responses, not the highest.")] = False,
    count: Annotated[int, Option(metavar="N", help="The top rows of each unit.")] = 8,
    label_by: LabelBy = None,
    text: Text = None,
    raw: Raw = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **read_options: Any,
) -> None:
    """Show what the units of a code have learned."""
    from lowdim.data.datasets import Chunk
    from lowdim.data.read.image_search import is_image
    from lowdim.data.write.files import check_output, write
    from lowdim.jobs.units.study import study_units

    if not is_first_process():  # the job is not shared among workers
        return
    output = user_path(output)
    check_outputs([output], [model, data, *([label] if label and Path(label).is_file() else [])])
    is_page, is_picture = output.suffix.lower() in (".html", ".htm"), is_image(output)
    if not (is_page or is_picture):
        check_output(output)
    study = study_units(
        open_model(model, quiet),
        data,
        read_options | {"text": text},
        y=label,
        labels=value or None,
        units=unit,
        sign=-1 if lowest else 1,
        count=count,
        climbs=is_page or is_picture,
        moves=is_page,
    )
    if is_page or is_picture:
        from lowdim.report.units import write_page, write_picture

        if is_page:
            write_page(study, output, label_by or ())
        else:
            write_picture(study, output)
    else:
        write(iter([Chunk(study.top.table())]), output, raw=raw)
    lines = [*_lines(study), f"Wrote the stimuli of {counted(len(study.top.units), 'unit')} to {output}."]
    printing.show({"units": _facts(study), "output": str(output)}, lines, as_json)


def _facts(study: Study) -> list[dict[str, Any]]:
    top = study.top
    return [
        {
            "unit": int(unit),
            "top_rows": top.rows[line].tolist(),
            "top_responses": top.responses[line].tolist(),
        }
        | {name: getattr(found, name) for found in study.best[line : line + 1] for name in _FIGURES}
        | ({"optimal_response": study.optimal[line].response} if study.optimal else {})
        for line, unit in enumerate(top.units)
    ]


def _lines(study: Study) -> list[str]:
    if not study.best:
        return []
    rows = [
        (
            str(found.label),
            f"unit {found.unit} {'>' if found.sign > 0 else '<'} {found.threshold:.4g}",
            *(f"{share:.1%}" for share in (found.balanced_accuracy, found.accuracy, found.base_rate)),
        )
        for found in study.best
    ]
    heading = ("label", "rule", "balanced accuracy", "accuracy", "base rate")
    note = f"The figures are of {counted(study.best[0].n_tested, 'row')} that took no part in the choice."
    return [*printing.aligned([heading, *rows], "<<>>>"), "", note]
