"""`lowdim info`."""

from typing import TYPE_CHECKING

from lowdim.cli import printing
from lowdim.cli.arguments import AnyModelFile, Json
from lowdim.cli.models import as_model, job_of, load
from lowdim.cli.printing import MOST_COLUMNS

if TYPE_CHECKING:
    from lowdim.api.model import Model


def info(model: AnyModelFile, as_json: Json = False) -> None:
    """Show what a model file holds."""
    if job := job_of(opened := load(model)):
        facts, lines, contents = job.describe(opened)
        printing.show(facts, [*lines, "", contents], as_json)
    else:
        opened = as_model(opened)
        printing.show(printing.facts(opened), _lines(opened), as_json)


def _lines(model: Model) -> list[str]:
    lines = [f"Model: {' '.join(repr(model.estimator).split())}", *printing.fit_lines(model)]
    lines = lines if lines[-1] else lines[:-1]
    if columns := model.codec.column_notes():
        lines += ["", *printing.aligned([("column", "read as", "values"), *columns[:MOST_COLUMNS]], "<<<")]
        lines += [f"and {len(columns) - MOST_COLUMNS:,} more, which --json lists"] * (
            len(columns) > MOST_COLUMNS
        )
    if printing.holds_training_rows(model):
        return [*lines, "", "The file holds training rows. Share it only as you would share the data."]
    if hasattr(model.codec, "vocabulary_size"):
        return [*lines, "", "The file holds words of the data, which may include names, but no documents."]
    labels = ", but has the names of columns and categories" * bool(columns)
    return [*lines, "", f"The file holds no training rows{labels}."]
