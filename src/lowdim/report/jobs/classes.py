"""The report of a `FewLabelClassifier`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from lowdim.core.types import Array
from lowdim.jobs.few_labels import FewLabelClassifier
from lowdim.model.examples import examples_of
from lowdim.report import figures
from lowdim.report.blocks import Block, Chart, Grid, Heading, Line, Section, Tiles
from lowdim.report.page import Report
from lowdim.report.sections import code_map, columns, health, learning
from lowdim.report.subject import Subject
from lowdim.report.wording import text

_MOST_BARS, _ROWS = 30, 10
_SURE = 0.9
_GUESSED = ("predicted class", "its confidence")


def report(
    classifier: FewLabelClassifier, data: Any, rows: bool, options: dict[str, Any], label_by: Sequence[str]
) -> Report:
    check_is_fitted(classifier)
    codec, estimator = classifier.intake_.codec, classifier.estimator_
    subject = Subject(estimator, codec, rows=rows, guessed=_GUESSED, colour=_GUESSED[0], label_by=label_by)
    sections: list[Section | None] = [_accuracy(classifier)]
    if data is not None:
        subject.examples = examples_of(classifier._open(data, options), codec, len(estimator.mean_))
        chances = classifier._compute_probabilities(subject.taken())
        names = [text(name) for name in classifier.classes_.tolist()]
        guesses = [names[at] for at in chances.argmax(axis=1)], chances.max(axis=1).tolist()
        subject.added = dict(zip(subject.guessed, guesses, strict=True))
        sections += [_confidence(subject, chances), _shares(subject, chances, names)]
        if the_map := code_map.section(subject):
            sections += [the_map, _doubts(subject, chances, names)]
    sections += [health.training(subject), learning.section(subject), columns.as_read(codec, rows)]
    facts = {"accuracy": classifier.accuracy_, "accuracy_interval": classifier.accuracy_interval_}
    title = f"{len(classifier.classes_):,} classes from {classifier.n_labelled_:,} labels"
    return Report(
        Heading(title, f"Fitted on {classifier.n_rows_:,} {codec.describe()}", facts), sections, rows
    )


def _accuracy(classifier: FewLabelClassifier) -> Section:
    how = (
        "spread between rows with similar codes"
        if classifier.method_ == "spread"
        else "used to fine-tune a network"
    )
    findings, (lowest, highest) = [f"The labels were {how}."], classifier.accuracy_interval_
    if math.isnan(classifier.accuracy_):
        warning = "The accuracy is unknown. Label more than one row per class to get an estimate."
        return Section("Accuracy", reveals="figures", findings=findings, warnings=[warning])
    accuracy = (
        f"Of the labels that were held out, {classifier.accuracy_:.1%} were predicted rightly "
        f"(95% interval {lowest:.1%} to {highest:.1%})."
    )
    return Section("Accuracy", reveals="figures", findings=[accuracy, *findings])


def _confidence(subject: Subject, chances: Array) -> Section:
    highest = chances.max(axis=1)
    figure = figures.histogram(highest, "probability of the predicted class", np.linspace(0, 1, 21))
    finding = f"It is at least {_SURE:.0%} sure of {np.mean(highest >= _SURE):.0%} of {subject.sample_words}."
    blocks = [Chart("confidence", figure.update_xaxes(tickformat=".0%"))]
    return Section(
        "Confidence", f"Over {subject.sample_words}.", blocks, "figures", [finding], is_narrow=True
    )


def _shares(subject: Subject, chances: Array, names: list[str]) -> Section:
    shares = np.bincount(chances.argmax(axis=1), minlength=len(names)) / len(chances)
    order = np.argsort(-shares, kind="stable")[:_MOST_BARS]
    figure = figures.bars([names[at] for at in order], {"share": shares[order]}, "share of the rows", ".1~%")
    note = f"Over {subject.sample_words}."
    return Section("Predicted classes", note, [Chart("classes", figure)], "values", is_narrow=True)


def _doubts(subject: Subject, chances: Array, names: list[str]) -> Section:
    chosen = np.argsort(chances.max(axis=1), kind="stable")[:_ROWS]
    guesses = [
        " or ".join(f"{names[at]} ({chances[row, at]:.0%})" for at in np.argsort(-chances[row])[:2])
        for row in chosen
    ]
    pairs = list(zip(chosen, guesses, strict=True))
    block: Block
    if subject.is_images:
        captions = [f"{subject.row_name(row)}\n{guess}" for row, guess in pairs]
        block = Tiles(
            "doubts", [Line("", subject.images(subject.originals(chosen)), captions)], subject.shades
        )
    else:
        rows = [[subject.row_name(row), guess, subject.describe(row)] for row, guess in pairs]
        block = Grid("doubts", ["", "Likeliest classes", "Left-out columns"], rows)
    return Section("The rows that it is least sure of", "These are good ones to label next.", [block])
