"""`make_report`: the report of a model, an estimator or a job."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from os import PathLike
from typing import Any

import numpy as np

from lowdim.core.errors import InputError, counted
from lowdim.core.estimator import Estimator
from lowdim.core.files import user_path, writable_file
from lowdim.core.types import FilePath
from lowdim.data.datasets import Table, as_table
from lowdim.data.options import ReadOptions, as_list
from lowdim.data.read.opening import open_data
from lowdim.model.examples import Examples, examples_of, rows_at
from lowdim.model.intake import bare_codec, open_later
from lowdim.model.pipeline import Pipeline
from lowdim.report.blocks import Heading, Section
from lowdim.report.page import Report
from lowdim.report.sections import (
    code_map,
    columns,
    comparison,
    health,
    learning,
    patterns,
    rebuilding,
    samples,
    units,
)
from lowdim.report.subject import Subject, title_of, typed_values

_SECTIONS = (
    comparison.verdict,
    health.section,
    code_map.section,
    comparison.section,
    comparison.code_sizes,
    patterns.loadings,
    patterns.topics,
    patterns.atoms,
    units.stimuli,
    units.traversals,
    units.interpolations,
    rebuilding.reconstructions,
    rebuilding.worst_rows,
    samples.section,
    comparison.variance,
    learning.section,
    columns.section,
)
# By class name, since `isinstance` would import every job.
_JOBS = {
    "AnomalyDetector": "anomalies",
    "FewLabelClassifier": "classes",
    "Imputer": "gaps",
    "Separation": "sources",
}


def make_report(
    model: Any,
    data: Any = None,
    path: FilePath | None = None,
    *,
    rows: bool = True,
    labels: Any = None,
    label_by: str | Sequence[str] | None = None,
    **options: Any,
) -> Report:
    """The report of a `Model`, an estimator or a job, for a notebook to show or to be written to `path`.

    Parameters
    ----------
    data
        Rows to show, in any form that the model takes. Left out, they are those that a `Model` set aside
        when it was fitted in this process, if it was.
    path : path
        A name that ends in .json gets JSON, and any other the page.
    rows : bool
        False leaves out every row, and all that could give one away.
    labels : sequence, dict of sequences, path, or column name
        More columns to colour the map by, with a value for each row of the data, or one of its own.
    label_by : str or sequence of str
        Columns of the data, or its pandas index, to label the rows with. Identifiers, file names and
        documents are shown only if they are named here.
    **options
        Those of `lowdim.fit` that say how a file was saved.

    Examples
    --------
    >>> import lowdim
    >>> X = np.outer(np.arange(30.0), [1, 2, 3])
    >>> make_report(lowdim.PCA(1).fit(X), X, rows=False).findings[0]
    'On 30 rows of the data, PCA explains 100.0% of the variance.'
    """
    if path is not None:
        writable_file(path)
    label_names = as_list(label_by or ())
    if label_names and not rows:
        raise InputError(
            "--label-by labels the rows that --no-rows (rows=False) omits. Pass only one of them."
        )
    if job := _JOBS.get(type(model).__name__):
        if labels is not None:
            raise InputError("Labels colour the map of a model or an estimator. Leave them out for a job.")
        if label_names and data is None:
            raise InputError("Labels belong to rows. Give the data too.")
        module = import_module(f"lowdim.report.jobs.{job}")
        report: Report = module.report(model, data, rows, options, label_names)
    else:
        report = model_report(subject_of(model, data, rows, labels, options, label_names))
    if path is not None:
        report.save(path)
    return report


def model_report(subject: Subject, first: Iterable[Section] = ()) -> Report:
    summary, title = subject.summary, title_of(subject.method)
    count = f"{summary.n_rows:,} " if summary and summary.n_rows else ""
    trials = [trial.numbers() for trial in summary.trials] if summary else []
    facts = {"method": subject.method, "n_components": subject.n_units, "trials": trials}
    facts |= summary.get_headline_figures() if summary else {}
    heading = Heading(
        f"{title} with a code of {subject.n_units:,}", f"Fitted on {count}{subject.codec.describe()}", facts
    )
    return Report(heading, [*first, *(section(subject) for section in _SECTIONS)], subject.rows)


def subject_of(
    model: Any, data: Any, rows: bool, labels: Any, options: dict[str, Any], label_by: Sequence[str] = ()
) -> Subject:
    if isinstance(model, Pipeline):
        examples = model.examples(data, **options)
        subject = Subject(
            model.estimator, model.codec, model.summary, examples, rows, is_from_fit=data is None
        )
    elif isinstance(model, Estimator):
        codec = bare_codec(model)
        dataset = None if data is None else open_later(data, codec, (), ReadOptions.only(options))
        examples = None if dataset is None else examples_of(dataset, codec, len(model.mean_))
        subject = Subject(model, codec, None, examples, rows)
    else:
        raise InputError(f"There is no report for a {type(model).__name__}. Give a fitted model of lowdim's.")
    if (labels is not None or label_by) and examples is None:
        raise InputError("Labels belong to rows. Give the data too.")
    if isinstance(labels, str) and not user_path(labels).exists():
        subject.colour, labels = labels, None
    subject.label_by = label_by

    def of(rows: Examples) -> Subject:
        return replace(subject, examples=rows, added={} if labels is None else _labels_of(rows, labels))

    if examples is None:
        return subject
    return replace(of(examples), overview=of(examples.overview) if examples.overview else None)


def _labels_of(examples: Examples, labels: Any) -> dict[str, list[Any]]:
    def check(count: int) -> None:
        if count != examples.n_rows:
            raise InputError(
                f"There are {counted(count, 'label')} for {counted(examples.n_rows, 'row')}. "
                "Give one for each."
            )

    if isinstance(labels, str | PathLike):
        opened = open_data(labels, ReadOptions())
        table = opened if isinstance(opened, Table) else as_table(opened)
        check(sum(map(len, table.read())))
        cells = rows_at(table.read(), examples.ids)
        names = table.names if table.has_header or len(table.names) > 1 else ["label"]
        return dict(zip(names, map(typed_values, cells.columns), strict=True))
    found = {}
    for name, values in (labels if isinstance(labels, Mapping) else {"label": labels}).items():
        check(len(values := np.atleast_1d(np.asarray(values))))
        found[str(name)] = values[examples.ids].tolist()
    return found
