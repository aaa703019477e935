"""Detects identifiers: columns, and single labels, whose values must not be stored or shown.

Frequency alone cannot separate 100 cities from 100 customers, so the rules also use the format of the values
and the name of the column.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.core.splitting import hash_rows
from lowdim.core.types import Array
from lowdim.data.cells import identifier_patterns as patterns
from lowdim.data.codecs import column_names

IDENTIFIER, FREE_TEXT = "identifier", "free text"  # values of `Field.reason`
MAX_FEW_LABELS = 20
_MAX_ROWS_PER_ENTITY = 12  # mean rows per label, up to which a label may stand for one person or record
_MAX_RARE_LABEL_ROWS = 3
_MIN_KEY_DIGITS, _MIN_REPEATING_KEY_DIGITS = 9, 6
_MAX_MATCHED_CHARACTERS = 300  # of a label, since some patterns take quadratic time


def is_near_unique(label_count: int, row_count: float, max_distinct_fraction: float = 0.9) -> bool:
    """A sample of a category with thousands of labels has few repeats, so a large one gets more tolerance."""
    fraction = 0.5 if row_count < 2000 else max_distinct_fraction
    return label_count > max(MAX_FEW_LABELS, fraction * row_count) or label_count == row_count >= 5


def is_key_of_duplicated_rows(column_name: str, text: Any, label_count: int, numeric_values: Array) -> bool:
    """Whether the labels in `text` repeat only because whole rows do. `numeric_values` is columns x rows."""
    if label_count <= MAX_FEW_LABELS or len(text) > _MAX_ROWS_PER_ENTITY * label_count:
        return False
    if column_names.CATEGORY.search(column_names.normalize_name(column_name)):
        return False
    rows = pa.table({"label": text, "hash": hash_rows(numeric_values[:64].T)})
    pair_count = len(rows.group_by(["label", "hash"], use_threads=False).aggregate([]))
    return bool(min(label_count, len(rows["hash"].unique())) >= 0.9 * pair_count)


def classify_labels(column_name: str, labels: Sequence[str], counts: Array) -> str:
    """`IDENTIFIER` or `FREE_TEXT` if the column with these distinct `labels` must be left out, else ""."""
    name = column_names.normalize_name(column_name)
    is_category = bool(column_names.CATEGORY.search(name))
    row_count = counts.sum()
    is_prose = np.average(_count_words(labels), weights=counts) >= 3
    if is_near_unique(len(labels), row_count, 0.9 if is_category else 0.5):
        return FREE_TEXT if is_prose else IDENTIFIER
    if column_names.IDENTIFIER.search(name) and len(labels) > 2:
        return IDENTIFIER
    if not is_category and _has_entity_labels(name, labels, row_count):
        return IDENTIFIER
    if counts[find_private_labels(column_name, labels, counts)].sum() > row_count / 2:
        return FREE_TEXT if is_prose else IDENTIFIER
    return ""


def _has_entity_labels(name: str, labels: Sequence[str], row_count: float) -> bool:
    """Whether each label stands for one person or record."""
    if _match(labels, patterns.FULL_NAME).mean() >= 0.3 or _match(labels, patterns.GIVEN_NAME).mean() > 0.5:
        return True
    has_few_repeats, has_many_labels = (
        row_count <= _MAX_ROWS_PER_ENTITY * len(labels),
        len(labels) > MAX_FEW_LABELS,
    )
    if column_names.POSSIBLE_IDENTIFIER.search(name) or column_names.PERSON_PREFIX.match(
        column_names.normalize_name(labels[0])
    ):
        has_full_names = len(labels) > 2 and (_count_words(labels) > 1).all()
        has_key_format = _match(labels, patterns.ENTITY + r"|\d" * (len(labels) >= 8)).mean() >= 0.7
        if has_many_labels or (has_key_format and len(labels) > 2):
            return True
        return bool(has_few_repeats and (len(labels) >= 8 or has_full_names))
    if not (has_few_repeats and has_many_labels) or column_names.CODE.search(name):
        return False
    if any(pattern.search(name) for pattern in (column_names.ID, column_names.KEY, column_names.RECORD)):
        return True
    return bool((_match(labels, patterns.ENTITY) | (_count_words(labels) >= 2)).mean() >= 0.7)


def find_private_labels(column_name: str, labels: Sequence[str], counts: Array) -> Array:
    """A mask of the `labels` that contain an identifier, or are rare free text among ordinary labels."""
    name = column_names.normalize_name(column_name)
    is_category = bool(column_names.CATEGORY.search(name))
    is_private = _match(labels, "@" if name.endswith("version") else patterns.PERSONAL)
    is_opaque = _match(labels, patterns.OPAQUE)
    if not (is_category and counts[is_opaque].sum() > counts.sum() / 2):
        is_private |= is_opaque
    is_rare = counts <= np.clip(counts.sum() // 100, 1, _MAX_RARE_LABEL_ROWS)
    if not is_rare.any():
        return is_private

    word_counts, has_number = _count_words(labels), _match(labels, r"\d{4}")
    is_proper_noun = _match(labels, patterns.CAPITALIZED_WORDS)
    is_catalog = is_category and len(labels) > MAX_FEW_LABELS  # such as car models, with a few long names
    is_free_text = word_counts > np.clip(word_counts[~is_rare].max(initial=0), 4 if is_catalog else 2, 4)
    if len(labels) > MAX_FEW_LABELS or is_category:  # a list of proper nouns has rare ones with several words
        is_free_text &= ~is_proper_noun
    if not column_names.PLACE.search(name):
        is_free_text |= _match(labels, patterns.FULL_NAME)
        if len(labels) <= MAX_FEW_LABELS and not is_rare.all() and (word_counts[~is_rare] == 1).all():
            is_free_text |= _match(labels, patterns.LATER_CAPITALIZED_WORD)
    if not is_catalog and counts[has_number].sum() < 0.1 * counts.sum():
        is_free_text |= has_number & ~_match(labels, r"^-?\d{1,6}(?:\.\d+)?$")
    return np.asarray(is_private | (is_rare & is_free_text))


def is_private_new_label(column_name: str, levels: Iterable[str], label: str) -> bool:
    """Whether a fit would have declined to store `label`, had it occurred once beside the stored `levels`."""
    if label in (labels := list(levels)):
        return False
    counts = np.append(np.full(len(labels), 100), 1)
    return bool(find_private_labels(column_name, [*labels, label], counts)[-1])


def is_integer_identifier(name: str, values: Array, distinct_count: int, *, is_exact: bool) -> bool:
    """Whether the integers `values` are keys of people or records, however often they repeat.

    `name` is normalized. `is_exact` is false if the values may be integers only through rounding.
    """
    if distinct_count <= 2:
        return False
    if column_names.IDENTIFIER.search(name):
        return True
    minimum, maximum = values.min(), values.max()
    if column_names.RECORD_KEY.search(name) and distinct_count > MAX_FEW_LABELS:
        return bool(len(values) <= _MAX_ROWS_PER_ENTITY * distinct_count and maximum >= 1000)
    if minimum < 1000 or np.mean(values % 10 == 0) > 0.5 or not is_exact:
        return False
    digit_count = len(str(int(maximum)))
    has_fixed_length = len(str(int(minimum))) == digit_count
    if column_names.POSSIBLE_IDENTIFIER.search(name):
        return bool(has_fixed_length or minimum >= 10**6)
    if digit_count < _MIN_REPEATING_KEY_DIGITS or not has_fixed_length or len(values) < 10:
        return False
    if column_names.QUANTITY.search(name) or column_names.CATEGORY.search(name):
        return False
    # Unix times from 2001 to 2039 in any unit, and times written as YYYYMMDDhhmm[ss].
    if digit_count in (10, 12, 13, 14, 16, 19) and maximum < 2.2 * 10.0 ** (digit_count - 1):
        return False
    is_widely_spread = maximum - minimum > 0.5 * 10.0**digit_count
    is_repeating = distinct_count <= len(values) / 2
    if digit_count < _MIN_KEY_DIGITS:  # a measurement that spans most of a power of ten also leaves it
        return bool(is_repeating and is_widely_spread and distinct_count >= 10 and minimum < maximum / 4)
    return bool(is_repeating or is_widely_spread or digit_count >= 15)


def _match(labels: Sequence[str], pattern: str) -> Array:
    """Arrow would compile `pattern` at each call, which takes longer than matching a column's labels."""
    search = re.compile(pattern).search
    return np.array([bool(search(label, 0, _MAX_MATCHED_CHARACTERS)) for label in labels], bool)


def _count_words(labels: Sequence[str]) -> Array:
    """The words of each label that contain a letter, and at least 1."""
    has_letter = re.compile(patterns.LETTER).search
    return np.array([sum(1 for word in label.split() if has_letter(word)) or 1 for label in labels])
