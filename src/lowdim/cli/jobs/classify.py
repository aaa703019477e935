"""`lowdim classify`, and what it prints."""

import math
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
    Scale,
    Settings,
    Time,
    check_outputs,
    parse_settings,
    with_read_options,
)
from lowdim.cli.models import open_job
from lowdim.cli.report import LabelBy, NoRows, ReportFile, write_job_report
from lowdim.core.errors import InputError, counted
from lowdim.core.launch import is_first_process

if TYPE_CHECKING:
    from lowdim.jobs.few_labels import FewLabelClassifier


@with_read_options
def classify(
    data: Data,
    output: Output,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="The column, or file, of labels. Blanks are unlabelled.")
    ] = None,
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
    scale: Scale = "auto",
    raw: Raw = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **read_options: Any,
) -> None:
    """Predict each row's class from the few that have labels."""
    from lowdim.core.settings import check_parameters
    from lowdim.data.write.files import check_output

    if not is_first_process():  # the job is not shared among workers
        return
    if (label is None) == (model is None):
        raise InputError("Give --label COLUMN to learn the classes, or --model MODEL to apply saved ones.")
    label_files = [label] if label and Path(label).is_file() else []
    check_outputs([output, save, report], [data, *label_files, *filter(None, [model])])
    check_output(output)
    if model is None:
        parameters: dict[str, Any] = {"max_time": time, "verbose": not quiet} | parse_settings(settings or ())
        check_parameters(parameters, lowdim.FewLabelClassifier())
        about_columns = {"columns": columns, "exclude": exclude, "categorical": categorical, "scale": scale}
        classifier = lowdim.FewLabelClassifier(**parameters).fit(data, label, **about_columns, **read_options)
    else:
        classifier = open_job(
            model, "classify", time, settings, columns, exclude, categorical, scale != "auto"
        )
    if save:
        classifier.set_params(verbose="auto").save(save)
    n_rows = classifier.write(data, output, raw=raw, **read_options)
    lines = [
        *_lines(classifier),
        f"Wrote the classes of {counted(n_rows, 'row')} to {output}.",
    ]
    lines += [f"Wrote {save}. {_contents(classifier)}"] * bool(save)
    lines += write_job_report(classifier, data, report, no_rows, label_by=label_by, **read_options)
    printing.show(_facts(classifier) | {"output": str(output)}, lines, as_json)


def describe(classifier: FewLabelClassifier) -> printing.Description:
    return printing.Description(_facts(classifier), _lines(classifier), _contents(classifier))


def _facts(classifier: FewLabelClassifier) -> dict[str, Any]:
    return {
        "method": classifier.method_,
        "rows": classifier.n_rows_,
        "labelled_rows": classifier.n_labelled_,
        "classes": classifier.classes_.tolist(),
        "accuracy": None if math.isnan(classifier.accuracy_) else classifier.accuracy_,
        "accuracy_interval": classifier.accuracy_interval_,
    }


def _lines(classifier: FewLabelClassifier) -> list[str]:
    lowest, highest = classifier.accuracy_interval_
    how = "spreading the labels" if classifier.method_ == "spread" else "fine-tuning"
    return [
        f"Learned {len(classifier.classes_):,} classes from {classifier.n_labelled_:,} labels among "
        f"{classifier.n_rows_:,} {classifier.intake_.codec.describe()}, by {how}.",
        "Label more than one row per class to get an estimate of the accuracy."
        if math.isnan(classifier.accuracy_)
        else f"Accuracy on labels that were held out: {classifier.accuracy_:.1%} "
        f"(95% interval {lowest:.1%} to {highest:.1%}).",
    ]


def _contents(classifier: FewLabelClassifier) -> str:
    codes = "the codes of the training rows, and " * (classifier.method_ == "spread")
    return f"The file holds {codes}the names of the classes, columns and categories."
