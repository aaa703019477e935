"""How each column was read, and how much of it the code keeps."""

from lowdim.data.codecs.base import Codec
from lowdim.report.blocks import Grid, Section
from lowdim.report.cells import MOST_COLUMNS
from lowdim.report.subject import Subject
from lowdim.report.wording import series

_FEWEST_ROWS = 30
_LOST = 0.25


def section(subject: Subject) -> Section | None:
    if not subject.codec.is_table or subject.count < _FEWEST_ROWS or not subject.can_rebuild:
        return as_read(subject.codec, subject.rows)
    columns, view = subject.columns, subject.originals()
    errors, spreads = (
        columns.totals((view - guess) ** 2).sum(axis=0)
        for guess in (subject.rebuilt(), subject.estimator.mean_)
    )
    found = zip(columns.names, errors, spreads, strict=True)
    kept = {name: 1 - error / spread for name, error, spread in found if spread > 1e-12 * spreads.max()}
    result = as_read(
        subject.codec, subject.rows, "Variance kept", {name: f"{kept[name]:z.0%}" for name in kept}
    )
    assert result is not None
    result.note += f" The variance that the code keeps is measured on {subject.sample_words}."
    if len(kept) <= MOST_COLUMNS and (
        lost := sorted((name for name in kept if kept[name] < _LOST), key=kept.__getitem__)
    ):
        result.findings = [
            f"The code keeps less than {_LOST:.0%} of the variance of {series(list(map(repr, lost)))}."
        ]
    return result


def as_read(
    codec: Codec, rows: bool, heading: str = "", figures: dict[str, str] | None = None
) -> Section | None:
    """Without `rows` there are no ranges or labels, since each is some row's cell."""
    if not (notes := codec.column_notes()):
        return None
    has_details = rows and any(each.detail for each in notes)
    headings = ["Name", "Read as", *[heading] * bool(figures), *["Values"] * has_details]
    lines = [
        [name, kind, *([figures.get(name, "")] if figures else []), *[detail] * has_details]
        for name, kind, detail in notes[:MOST_COLUMNS]
    ]
    note = "How each column was read."
    note += f" These are the first {MOST_COLUMNS} of {len(notes):,}." * (len(notes) > MOST_COLUMNS)
    return Section(
        "Columns", note, [Grid("columns", headings, lines, "cells")], "values" if rows else "figures"
    )
