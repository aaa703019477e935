"""`lowdim anomalies`, and what it prints."""

from dataclasses import dataclass, field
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
from lowdim.model.methods import METHODS

if TYPE_CHECKING:
    from lowdim.jobs.anomalies.detector import AnomalyDetector

_MOST_SHOWN = 5


@dataclass
class _Tally:
    n_rows: int = 0
    n_flagged: int = 0
    top: list[dict[str, Any]] = field(default_factory=list)

    def add(self, added: Any) -> None:
        scores, flags = (added.column(place).to_numpy() for place in (0, 1))
        self.top += [
            {"row": self.n_rows + row + 1, "score": float(scores[row]), "reasons": added[2][row].as_py()}
            for row in (-scores).argsort(kind="stable")[: min(_MOST_SHOWN, flags.sum())].tolist()
        ]
        self.top = sorted(self.top, key=lambda each: -each["score"])[:_MOST_SHOWN]
        self.n_rows, self.n_flagged = self.n_rows + len(flags), self.n_flagged + int(flags.sum())


@with_read_options
def anomalies(
    data: Data,
    output: Output,
    false_alarm_rate: Annotated[
        float | None, Option(metavar="SHARE", help="The share of ordinary rows to flag. Left out, 0.01.")
    ] = None,
    method: Annotated[str | None, Option(metavar="NAME", help="auto, or any method of `lowdim fit`.")] = None,
    dim: Annotated[int | None, Option(metavar="N", min=1, help="The length of that method's code.")] = None,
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
    """Score and flag unusual rows, and give the columns at fault."""
    from lowdim.data.write.files import check_output

    if not is_first_process():  # the job is not shared among workers
        return
    check_outputs([output, save, report], [data, *filter(None, [model])])
    check_output(output)
    given = {"false_alarm_rate": false_alarm_rate, "method": method, "n_components": dim, "max_time": time}
    parameters = {name: value for name, value in given.items() if value is not None}
    parameters |= parse_settings(settings or ())
    if model is None:
        about_columns = {"columns": columns, "exclude": exclude, "categorical": categorical}
        detector = _detector({"verbose": not quiet} | parameters).fit(data, **about_columns, **read_options)
    else:
        detector = open_job(model, "anomalies", parameters, columns, exclude, categorical)

    tally = _Tally()
    detector.set_params(verbose=not quiet)._stream(data, output, tally.add, raw, read_options)
    n_rows, n_flagged, top = tally.n_rows, tally.n_flagged, tally.top
    facts, lines, contents = describe(detector)
    lines.append(f"Flagged {n_flagged:,} of {counted(n_rows, 'row')} ({n_flagged / n_rows:.1%}).")
    if top:
        rows = [(f"{each['row']:,}", f"{each['score']:.1f}", each["reasons"]) for each in top]
        lines += ["", *printing.aligned([("row", "score", "reasons"), *rows], ">><"), ""]
    lines.append(f"Wrote {output}.")
    if save:
        detector.set_params(verbose="auto").save(save)
        lines.append(f"Wrote {save}. {contents}")
    lines += write_job_report(detector, data, report, no_rows, label_by=label_by, **read_options)
    figures = {"scored_rows": n_rows, "flagged_rows": n_flagged, "top": top, "output": str(output)}
    printing.show(facts | figures, lines, as_json)


def _detector(parameters: dict[str, Any]) -> AnomalyDetector:
    """A parameter that the detector does not have goes to its method."""
    from lowdim.core.settings import check_parameters
    from lowdim.model.recipe import Recipe

    blank = lowdim.AnomalyDetector()
    others = {name: value for name, value in parameters.items() if name not in blank.get_params()}
    if others and (name := parameters.get("method")) in METHODS:
        parameters = {key: value for key, value in parameters.items() if key not in others}
        count, shared = (
            parameters.pop("n_components", None),
            {"random_state": parameters.get("random_state", 0)},
        )
        (recipe := Recipe(name, count, shared, others)).check()
        parameters["method"] = recipe.build(name, count, None)
    check_parameters(parameters, blank)
    return lowdim.AnomalyDetector(**parameters)


def describe(detector: AnomalyDetector) -> printing.Description:
    method = detector.method if isinstance(detector.method, str) else type(detector.method).__name__
    facts = {
        "method": method,
        "rows": detector.n_rows_,
        "gross_anomalies": detector.n_gross_,
        "false_alarm_rate": detector.false_alarm_rate,
        "threshold": detector.threshold_,
        "holds_training_rows": detector.holds_training_rows,
    }
    gross = f", after setting aside {detector.n_gross_:,} as gross anomalies" * bool(detector.n_gross_)
    lines = [
        f"Learned from {detector.n_rows_:,} {detector.intake_.codec.describe()}{gross}.",
        f"A score above {detector.threshold_:.2f} is flagged, as about "
        f"{100 * detector.false_alarm_rate:.3g}% of ordinary rows will be.",
    ]
    held = "training rows" if detector.holds_training_rows else "hashes of the training rows"
    return printing.Description(
        facts, lines, f"The file holds {held}, and the names of columns and categories."
    )
