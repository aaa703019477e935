"""The labels of one category column."""

from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from lowdim.core.errors import counted, listing, note
from lowdim.core.types import Array
from lowdim.data.cells.labels import label_key, loose_key
from lowdim.data.codecs.identifiers import find_private_labels
from lowdim.data.datasets import text_array

MOST_LEVELS = 10_000
_MOST_COUNTED = 500_000


class Vocabulary:
    """Numbers the given `levels`. Without any, it numbers and counts labels as they come."""

    def __init__(self, levels: Array | None) -> None:
        self._grows = levels is None
        self.labels: list[str] = [] if levels is None else list(levels)
        self._numbers = {label_key(label): number for number, label in enumerate(self.labels)}
        self.counts: Array = np.zeros(0)

    @cached_property
    def _loose_numbers(self) -> dict[str, int]:
        uses = Counter(map(loose_key, self._numbers))
        return {loose_key(key): number for key, number in self._numbers.items() if uses[loose_key(key)] == 1}

    def numbers(self, text: Any, missing: Collection[str]) -> tuple[Array, Array]:
        """Each cell's number or NaN, and which cells hold a label that has no number."""
        distinct = text.dictionary_encode()
        known = np.array(
            [*(self._number(label.strip(), missing) for label in distinct.dictionary.to_pylist()), np.nan]
        )
        numbers = known[np.asarray(distinct.indices.fill_null(-1) if text.null_count else distinct.indices)]
        unknown = numbers < 0
        numbers[unknown] = np.nan
        if self._grows:
            counts = np.bincount(numbers[numbers >= 0].astype(np.intp), minlength=len(self.labels))
            self.counts = counts + np.pad(self.counts, (0, len(counts) - len(self.counts)))
        return numbers, unknown

    def _number(self, label: str, missing: Collection[str]) -> float:
        key = label_key(label)
        if key in self._numbers:
            return self._numbers[key]
        if label in missing:
            return np.nan
        if not self._grows:
            return self._loose_numbers.get(loose_key(key), -1)
        if len(self.labels) == _MOST_COUNTED:
            return -1
        self.labels.append(label)
        return self._numbers.setdefault(key, len(self._numbers))

    def take_in(self, other: Vocabulary) -> Array:
        """Count another's labels too, and give the number here, or -1, of each of its own."""
        numbers = np.array([self._number(label, ()) for label in other.labels], np.intp)
        self.counts = np.pad(self.counts, (0, len(self.labels) - len(self.counts)))
        self.counts[numbers[numbers >= 0]] += other.counts[numbers >= 0]
        return numbers

    def settled(self, column: str, *, keep_private: bool) -> tuple[Array, Array]:
        """The commonest labels in sorted order, and the new number, or NaN, for each number so far.

        Labels that are identifiers or rare free text get NaN, unless `keep_private` is true.
        """
        keys = list(self._numbers)
        commonest_first = sorted(range(len(keys)), key=lambda old: (-self.counts[old], keys[old]))
        usual: dict[str, int] = {}
        slips = {}
        for old in commonest_first:
            meant = usual.setdefault(loose_key(keys[old]), old)
            # In short codes, such as the genotypes Aa and aa, case has a meaning.
            if len(keys[meant]) > 2 and self.counts[old] <= self.counts[meant] / 4:
                slips[old] = meant
        if slips:
            written, intended = ([self.labels[old] for old in olds] for olds in (slips, slips.values()))
            note(f"Column {column!r}: read {listing(written, 3)} as {listing(intended, 3)}.")
        kept = [old for old in commonest_first if old not in slips]
        if not keep_private and (is_private := find_private_labels(column, self.labels, self.counts)).any():
            kept = [old for old in kept if not is_private[old]]
            note(
                f"Column {column!r}: {counted(int(is_private.sum()), 'label')} with an identifier or rare "
                "free text read as missing, and not stored in the model. --categorical stores all labels."
            )
        if len(kept) > MOST_LEVELS:
            note(f"Column {column!r} has {len(kept):,} labels; all but {MOST_LEVELS:,} are read as missing.")
        kept = sorted(kept[:MOST_LEVELS], key=keys.__getitem__)
        renumbering = np.full(len(keys), np.nan)
        renumbering[kept] = np.arange(len(kept))
        renumbering[list(slips)] = renumbering[list(slips.values())]
        return text_array([self.labels[old] for old in kept]), renumbering


def commonest_codes(column: Array, most: int) -> Array:
    """Up to `most` of the label numbers in a column, commonest first. NaN and -1 are no labels."""
    codes, counts = np.unique(column[column >= 0], return_counts=True)
    return codes[np.argsort(-counts, kind="stable")[:most]]
