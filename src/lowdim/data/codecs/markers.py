"""Deciding whether a missing-value marker in a category column, such as NA, is one of its categories."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow.compute as pc

from lowdim.core.errors import listing, note
from lowdim.data.cells import missing
from lowdim.data.codecs.fields import Field
from lowdim.data.codecs.spelling import Spelling
from lowdim.data.datasets import Table

_MAX_INSPECTED_CATEGORIES = 300
_MIN_RESEMBLING_FRACTION = 0.8
_NONE_MARKERS = ("None", "none", "NONE")
_REGION_CODES = frozenset(
    {"EU", "EMEA", "APAC", "APJ", "LATAM", "MEA", "MENA", "ANZ", "AS", "AF", "OC", "SA"}
)
_GRADES = frozenset({"mild", "moderate", "severe", "low", "medium", "high", "some", "partial", "full"})
_BINARY_WORDS = frozenset({"YES", "NO", "TRUE", "FALSE", "ON", "OFF", "PASS", "FAIL", "POS", "NEG", "MALE"})
# For each marker, the form of the categories among which it is plausible as a category.
_CODE_PATTERNS = {"NA": re.compile("[A-Z]{1,5}"), "Na": re.compile("[A-Z][a-z]?")}


def choose_literal_markers(table: Table, fields: Sequence[Field]) -> list[tuple[Field, str]]:
    """Set `has_native_nulls` and `literal_markers` of the category fields, from the head of `table`.

    Returns the ambiguous markers that stay missing, for `warn_about_markers`.
    """
    spelling = Spelling(table, [index for index, field in enumerate(fields) if field.role == "number"])
    ambiguous = []
    for field, column in zip(fields, table.head.columns, strict=True):
        field.has_native_nulls = table.is_typed
        if field.role != "category" or not missing.is_text(column.type):
            continue
        values = _get_distinct_values(column)
        categories = values - missing.ALWAYS - missing.AMONG_NUMBERS
        for marker, is_certain in _find_plausible_markers(categories):
            if marker in (*table.options.missing, *table.options.not_missing):
                continue
            if marker not in missing.ALWAYS and marker not in spelling.numeric_markers:
                continue  # it is a category by default
            if is_certain or "" in values or marker not in spelling.numeric_markers:
                field.literal_markers.append(marker)
            elif marker in values and not table.is_typed:
                ambiguous.append((field, marker))
    return ambiguous


def find_label_markers(column: Any, *, is_typed: bool) -> set[str]:
    """The markers that mean "unlabelled" in a column of class labels."""
    if not missing.is_text(column.type):
        return set(missing.ALWAYS)
    values = _get_distinct_values(column)
    categories = values - missing.ALWAYS - missing.AMONG_NUMBERS
    if is_typed and not all(re.fullmatch("[-+.,0-9]+", category) for category in categories):
        return {""}
    plausible = _find_plausible_markers(categories)
    return set(missing.ALWAYS) - {marker for marker, is_certain in plausible if is_certain or "" in values}


def _get_distinct_values(column: Any) -> set[str]:
    distinct = pc.unique(missing.plain(column))[:_MAX_INSPECTED_CATEGORIES]
    return {(value or "").strip() for value in distinct.to_pylist()}


def _find_plausible_markers(categories: set[str]) -> list[tuple[str, bool]]:
    """The markers that resemble `categories`, and whether a known vocabulary confirms each."""
    is_graded = bool({category.lower() for category in categories} & _GRADES)
    markers = [(marker, is_graded) for marker in _NONE_MARKERS]
    for marker, pattern in _CODE_PATTERNS.items():
        codes = {category for category in categories - _BINARY_WORDS if pattern.fullmatch(category)}
        if len(codes) >= _MIN_RESEMBLING_FRACTION * len(categories) and any(len(code) > 1 for code in codes):
            markers.append((marker, marker == "Na" or len(codes & _REGION_CODES) > len(codes) / 2))
    return markers


def warn_about_markers(table: Table, fields: Sequence[Field], ambiguous: Sequence[tuple[Field, str]]) -> None:
    """Name each ambiguous marker that occurred in the fit, once the `levels` of `fields` are settled."""
    for field in () if table.is_typed else fields:
        for marker in field.literal_markers:
            if field.levels is not None and marker in field.levels:
                others = listing((level for level in field.levels if level != marker), 3)
                note(
                    f"Column {field.name!r}: {marker!r} is read as a category, like {others}. "
                    f"If it marks a missing value, pass --missing {marker}."
                )
    for field, marker in ambiguous:
        if field.is_fitted:
            note(
                f"Column {field.name!r}: {marker!r} is read as missing, as in the numeric columns. "
                f"If it is a category, pass --not-missing {marker}."
            )
