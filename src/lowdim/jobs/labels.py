"""Class labels, some of them missing, from a sequence or from a column."""

from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.utils.validation import column_or_1d

from lowdim.core.errors import InputError, counted, listing, note
from lowdim.core.types import Array
from lowdim.data.cells import missing
from lowdim.data.cells.labels import as_text, label_key, natural_type
from lowdim.data.codecs.annotated import get_label_table
from lowdim.data.codecs.markers import find_label_markers
from lowdim.data.datasets import Dataset, Table, as_table
from lowdim.data.options import ReadOptions
from lowdim.data.read.opening import open_data

UNLABELLED = -1
MOST_CLASSES = 2000


class Labels(NamedTuple):
    classes: Array
    ids: Array  # each row's position in `classes`, or UNLABELLED


def read(data: Dataset, y: Any, options: ReadOptions) -> tuple[Labels, str | None]:
    """The labels that `y` gives, and the name of their column if they are one of the data's."""
    if y is None:
        raise InputError("A classifier requires y to be passed, but the target y is None.")
    if not isinstance(y, str | PathLike):
        return _from_sequence(y), None
    own = data if isinstance(data, Table) else get_label_table(data)
    is_own = isinstance(y, str) and own is not None and (own.find([y]) != [None] or not Path(y).is_file())
    if is_own:
        assert own
        table, (position, *others) = own, own.positions([str(y)], "label")
    elif Path(y).is_file():
        opened = open_data(y, ReadOptions())
        table = opened if isinstance(opened, Table) else as_table(opened)
        position, *others = range(len(table.names))
    else:
        raise InputError(f"{data.origin} has no column {y!r}, and there is no file of labels of that name.")
    if others:
        raise InputError(f"The labels must be one column, but {str(y)!r} has {1 + len(others):,}.")
    parts = [missing.plain(batch.column(position)) for batch in table.read()]
    cells = pa.concat_arrays(parts if len({part.type for part in parts}) == 1 else list(map(as_text, parts)))
    marks = (find_label_markers(cells, is_typed=table.is_typed) | set(options.missing)) - set(
        options.not_missing
    )
    return _from_column(cells, marks, table.is_typed), table.names[position] if is_own else None


def select_distinct_examples(groups: Array, class_ids: Array) -> Array:
    """Return the ascending index of one row per duplicate group: the first with its most frequent label.

    A group keeps one row for each label that ties, and an unlabeled row only if it has no label.
    """
    if (groups == np.arange(len(groups))).all():
        return np.arange(len(groups))
    pairs = groups * (class_ids.max() + 2) + class_ids + 1
    _, indices, counts = np.unique(pairs, return_index=True, return_counts=True)
    counts[class_ids[indices] == UNLABELLED] = 0
    max_counts = np.zeros(len(groups), counts.dtype)
    np.maximum.at(max_counts, groups[indices], counts)
    selected: Array = indices[counts == max_counts[groups[indices]]]
    return np.sort(selected)


def _from_sequence(y: Any) -> Labels:
    """-1, NaN, None and blank text mark the unlabelled rows."""
    # NumPy would turn a list's NaN into text.
    is_listed = isinstance(y, list | tuple) and any(isinstance(cell, str) for cell in y)
    values = column_or_1d(np.array(y, dtype=object) if is_listed else y, warn=True)
    values = values.astype(str) if values.dtype.kind == "S" else values
    if values.dtype.kind in "OU":
        is_known = np.array([not _is_blank(cell) for cell in values.tolist()])
        known = values[is_known]
        if values.dtype.kind == "O":
            is_text = any(isinstance(cell, str) for cell in known)
            known = known.astype(str).astype(object) if is_text else np.array(known.tolist())
    else:
        # In an unsigned type, -1 wraps round to the largest value.
        is_wrapped = values.dtype.kind == "u" and not (values == np.iinfo(values.dtype).max - 1).any()
        is_known = (values == values) & (values != (np.iinfo(values.dtype).max if is_wrapped else UNLABELLED))
        known = values[is_known]
    return _numbered(known, is_known, " -1 marks a row as unlabelled, so it cannot be a class.")


def _is_blank(cell: object) -> bool:
    return cell is None or str(cell).strip() in ("", "-1", "-1.0", "nan", "NaN", "NaT", "<NA>")


def _from_column(cells: Any, marks: Collection[str], is_typed: bool) -> Labels:
    """Blank cells are unlabelled. So is -1, if no cell is blank and two other labels remain."""
    if missing.is_text(cells.type):
        cells = _one_spelling(missing.cleaned(cells, marks))
        cells = cells if is_typed else cells.cast(natural_type(cells))
    is_known = ~cells.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    known = cells.filter(is_known).to_numpy(zero_copy_only=False)
    is_minus_one = known == ("-1" if known.dtype == object else UNLABELLED)
    if is_known.all() and is_minus_one.any() and len(np.unique(known)) > 2:
        note("No label is blank, so the rows labelled -1 are taken to be the unlabelled ones.")
        is_known, known = ~is_minus_one, known[~is_minus_one]
    return _numbered(known, is_known, "")


def _one_spelling(text: Any) -> Any:
    """Labels that were typed by hand differ in case and spacing. Each takes its commonest spelling."""
    encoded = text.dictionary_encode()
    spellings = [
        label_key(label) if label[-1:].isdecimal() else label for label in encoded.dictionary.to_pylist()
    ]
    counts = np.bincount(encoded.indices.drop_null().to_numpy(), minlength=len(spellings))
    # Single letters such as "a" and "A" are more often two classes than one.
    keys = [label_key(label).casefold() if len(label) > 1 else label for label in spellings]
    commonest = {keys[at]: spellings[at] for at in np.argsort(-counts, kind="stable")[::-1]}
    if merged := [label for label, key in zip(spellings, keys, strict=True) if label != commonest[key]]:
        note(f"Labels that differ only in case or spacing are one class: {listing(merged)}.")
    return pa.array([commonest[key] for key in keys], pa.string()).take(encoded.indices)


def _numbered(known: Array, is_known: Array, hint: str) -> Labels:
    if known.dtype.kind in "OMm":  # such as dates, which a model file holds as text
        known = known.astype(str).astype(object)
    if known.dtype.kind == "f" and np.isinf(known).any():
        raise InputError("A label is infinite.")
    if known.dtype.kind == "f" and (known % 1).any():
        raise InputError("Unknown label type: the labels are continuous numbers, not classes.")
    classes, known_ids = np.unique(known, return_inverse=True)
    if len(classes) < 2:
        found = "1 class" if len(classes) else "no labels"
        raise InputError(f"Label rows of at least 2 classes. The data has {found}.{hint}")
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"There are {counted(len(classes), 'different label')}, and the limit is {MOST_CLASSES:,}."
        )
    ids = np.full(len(is_known), UNLABELLED)
    ids[is_known] = known_ids
    return Labels(classes, ids)
