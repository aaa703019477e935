"""`lowdim compress`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import lowdim
from lowdim.cli import printing
from lowdim.cli.arguments import (
    Columns,
    Exclude,
    Group,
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
from lowdim.cli.models import open_model
from lowdim.cli.report import LabelBy, NoRows, ReportFile, write_job_report, write_report
from lowdim.core.errors import InputError, counted, note
from lowdim.core.launch import is_first_process
from lowdim.jobs.applying import refuse_fit_options

if TYPE_CHECKING:
    from lowdim.jobs.compressing import Compression


@with_read_options
def compress(
    vectors: Annotated[
        str, Argument(metavar="VECTORS", help="An array or a table of vectors, or a quoted glob.")
    ],
    output: Output,
    dim: Annotated[int | None, Option(metavar="N", min=1, help="The length of the short vectors.")] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="cosine (the default), dot or l2.")] = None,
    dtype: Annotated[
        str | None,
        Option(metavar="TYPE", help="float32, float16 or int8. Left out, the model's, or float32."),
    ] = None,
    linear: Annotated[
        bool, Option("--linear", help="Use no network, so that faiss can apply the map.")
    ] = False,
    time: Time = None,
    settings: Settings = None,
    save: Save = None,
    model: Saved = None,
    report: ReportFile = None,
    label_by: LabelBy = None,
    no_rows: NoRows = False,
    columns: Columns = None,
    exclude: Exclude = None,
    group: Group = None,
    raw: Raw = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **read_options: Any,
) -> None:
    """Shorten embedding vectors, and keep their nearest neighbours."""
    if not is_first_process():  # the job is not shared among workers
        return
    from lowdim.core.settings import check_choice
    from lowdim.data.write.files import check_output
    from lowdim.jobs.compressing import Compression, write_compressed
    from lowdim.solvers.neighbours import DTYPES

    check_outputs([output, save, report], [vectors, *([model] if model else [])])
    check_output(output)
    if dtype is not None:
        check_choice("--dtype", dtype, DTYPES)
    contest = Compression()
    if model:
        refuse_fit_options(dim, metric, linear, time, settings, save, columns, exclude, group)
        if (fitted := open_model(model, quiet)).method != "compressor":
            raise InputError(f"{model} is not a compressor. Make one with `lowdim compress --save`.")
    else:
        asked: dict[str, Any] = {"metric": metric or "cosine", "hidden": 0 if linear else None}
        asked |= {"dtype": dtype or "float32", "n_components": dim, "max_time": time, "verbose": not quiet}
        fitted = lowdim.Model("compressor", **asked | parse_settings(settings or ()))
        contest.fit(fitted, vectors, columns=columns, exclude=exclude, group=group, **read_options)
        if save:
            fitted.save(save)
    estimator: Any = fitted.estimator
    dtype = dtype or estimator.dtype or "float32"
    if dtype == "int8" and estimator.dtype in ("float32", "float16") and estimator.metric != "cosine":
        note(
            f"The model was saved with --dtype {estimator.dtype}. These int8 vectors are "
            f"{estimator.int8_scale_:.4g} times as large, so compare them only with other int8 vectors."
        )
    n_rows = write_compressed(fitted, vectors, output, dtype, raw=raw, **read_options)

    lines = _table(contest, estimator) if contest.recalls else []
    lines.append(f"Wrote {counted(n_rows, 'vector')} of {fitted.n_components} {dtype} to {output}.")
    if save:
        lines.append(
            f"Wrote {save}. Shorten queries with `compress --model`, and compare by {estimator.metric}."
        )
    elif not model:
        lines.append("To shorten queries or more vectors in the same way, keep the map with --save.")
    if report:
        lines += (
            write_job_report(fitted, vectors, report, no_rows, label_by=label_by, **read_options)
            if model
            else [write_report(fitted, report, no_rows, label_by)]
        )
    facts = {"rows": n_rows, "n_components": fitted.n_components, "metric": estimator.metric, "dtype": dtype}
    recalls = [each._asdict() for each in contest.recalls]
    printing.show(facts | {"recall_at_10": recalls, "output": str(output)}, lines, as_json)


def _table(found: Compression, estimator: Any) -> list[str]:
    names = list(dict.fromkeys(each.method for each in found.recalls))
    cells = {(each.method, each.dtype): f"{each.recall:.3f}" for each in found.recalls}
    sizes = {each.dtype: each.n_bytes for each in found.recalls}
    rows = [
        (dtype, f"{size:,}", *(cells.get((name, dtype), "") for name in names))
        for dtype, size in sizes.items()
    ]
    return [
        f"Recall@10 by {estimator.metric}, of {found.n_queries:,} held-out queries among "
        f"{found.n_stored:,} vectors. Each took {4 * estimator.n_features_in_:,} bytes in float32.",
        "",
        *printing.aligned([("", "bytes per vector", *names), *rows], "<" + ">" * (len(names) + 1)),
        "",
    ]
