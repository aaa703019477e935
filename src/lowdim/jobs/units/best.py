"""The one unit that best tells a label from the rest, by a threshold on its response."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lowdim.core.errors import InputError, listing, note
from lowdim.core.settings import generator_for, seed_from
from lowdim.core.splitting import find_duplicate_groups, hash_rows
from lowdim.core.types import Array
from lowdim.data.options import ReadOptions
from lowdim.jobs import labels as labelling
from lowdim.jobs.units.subject import Subject

_MOST_CODES = 2**26  # held while the units are compared
_MOST_LABELS = 100
_N_BINS = 40


@dataclass(frozen=True)
class BestUnit:
    """A row is taken to have `label` if sign * response > sign * threshold. Figures are of the test rows."""

    label: Any
    unit: int
    sign: int
    threshold: float
    accuracy: float
    base_rate: float  # the accuracy of always giving the commoner answer
    balanced_accuracy: float  # the mean over rows with the label and without it, where guessing gets 0.5
    n_tested: int
    edges: Array
    counts_with: Array  # the histogram of the responses to rows with the label
    counts_without: Array


def best_units(
    model: Any,
    data: Any,
    y: Any,
    *,
    labels: Any = None,
    is_test: Any = None,
    random_state: Any = 0,
    **options: Any,
) -> dict[Any, BestUnit]:
    """For each label, the unit, sign and threshold of the best balanced accuracy, judged on other rows.

    Parameters
    ----------
    y : sequence, or the name of a column or file
        Each row's label. Rows without one are passed over.
    labels : sequence
        The labels to find units for. By default all.
    is_test : array of bool
        The rows that judge the choice, and take no part in it. By default a random half of each label's.

    Examples
    --------
    >>> import lowdim, numpy as np
    >>> y = np.arange(200) % 2
    >>> X = np.random.default_rng(0).normal(size=(200, 3)) + 10 * y[:, None]
    >>> found = best_units(lowdim.PCA(2).fit(X), X, y)[1]
    >>> found.unit, found.sign, found.accuracy, found.base_rate
    (0, 1, 1.0, 0.5)
    """
    return find_best(Subject.of(model, data, options), y, labels, is_test, random_state, options)


def find_best(
    subject: Subject, y: Any, labels: Any, is_test: Any, random_state: Any, options: dict[str, Any]
) -> dict[Any, BestUnit]:
    reading = ReadOptions.only({name: value for name, value in options.items() if name != "text"})
    (classes, ids), column = labelling.read(subject.data, y, reading)
    if column in subject.codec.column_names and column not in subject.codec.carried_names:
        note(f"The model reads {column!r} itself, so a unit may just copy it. Fit with --exclude.")
    names, generator = classes.tolist(), generator_for(seed_from(random_state))
    is_test = _split_in_halves(subject, ids, generator) if is_test is None else np.asarray(is_test)
    if is_test.dtype != bool or is_test.shape != ids.shape:
        raise InputError(f"is_test must be True or False for each of the {len(ids):,} labels.")
    is_known = ids != labelling.UNLABELLED
    choosing = _thinned(
        np.flatnonzero(is_known & ~is_test), ids, max(200, _MOST_CODES // subject.n_units), generator
    )
    testing = np.flatnonzero(is_known & is_test)
    wanted = _wanted(names, labels, ids[choosing], ids[testing])

    is_one_pass = len(ids) * subject.n_units <= _MOST_CODES
    codes = _codes_at(subject, np.arange(len(ids)) if is_one_pass else choosing, slice(None), len(ids))
    rules = _best_rules(codes[choosing] if is_one_pass else codes, ids[choosing], wanted)
    units = np.array([unit for unit, _, _ in rules])
    responses = codes[np.ix_(testing, units)] if is_one_pass else _codes_at(subject, testing, units, len(ids))
    return {
        names[at]: _judged(names[at], rule, own, ids[testing] == at)
        for at, rule, own in zip(wanted, rules, responses.T, strict=True)
    }


def _ranks_within_labels(ids: Array, generator: np.random.Generator) -> Array:
    """Each row's place among those of its label, in a random order."""
    order, ranks = np.lexsort((generator.random(len(ids)), ids)), np.empty(len(ids), np.int64)
    ranks[order] = np.arange(len(ids)) - np.searchsorted(ids[order], ids[order])
    return ranks


def _split_in_halves(subject: Subject, ids: Array, generator: np.random.Generator) -> Array:
    """A mask of half of each label's rows, which includes either all copies of a row or none."""
    hashes = np.concatenate([hash_rows(rows.matrix()) for rows in subject.parts()])
    _check_label_count(len(ids), len(hashes))
    row_keys = np.unique(hashes, return_inverse=True)[1].astype(np.float64)
    first_indices, groups = np.unique(find_duplicate_groups(row_keys[:, None]), return_inverse=True)
    group_labels = np.full(len(first_indices), labelling.UNLABELLED)
    np.maximum.at(group_labels, groups, ids)
    return np.asarray((_ranks_within_labels(group_labels, generator) % 2 == 1)[groups])


def _check_label_count(n_labels: int, n_rows: int) -> None:
    if n_rows != n_labels:
        raise InputError(f"There are {n_labels:,} labels for {n_rows:,} rows. Give one for each row.")


def _thinned(rows: Array, ids: Array, most: int, generator: np.random.Generator) -> Array:
    """About `most` of the rows, with the same share of each label and at least one of each."""
    if len(rows) <= most:
        return rows
    own = ids[rows]
    return np.asarray(rows[_ranks_within_labels(own, generator) < np.bincount(own)[own] * most / len(rows)])


def _wanted(names: list[Any], labels: Any, *parts: Array) -> list[int]:
    usable = [
        at for at in range(len(names)) if all(0 < np.count_nonzero(ids == at) < len(ids) for ids in parts)
    ]
    wanted = usable
    if labels is not None:
        places = {str(name): at for at, name in enumerate(names)} | {
            name: at for at, name in enumerate(names)
        }
        asked = np.ravel(np.array(labels, dtype=object)).tolist()
        if absent := [label for label in asked if label not in places]:
            raise InputError(f"No row has the label {listing(absent)}. The labels are {listing(names)}.")
        wanted = [places[label] for label in asked]
    if not wanted or {*wanted} - {*usable}:
        raise InputError(
            "A label needs rows with it and without it, both to choose a unit and to test it. Add some."
        )
    if len(wanted) > _MOST_LABELS:
        raise InputError(
            f"There are {len(wanted):,} labels, and the limit is {_MOST_LABELS}. Name those you want."
        )
    if labels is None and (rare := [name for at, name in enumerate(names) if at not in usable]):
        note(f"Too few rows to choose a unit and test it: {listing(rare)}.")
    return wanted


def _codes_at(subject: Subject, wanted: Array, units: Any, n_labels: int) -> Array:
    found, n_rows = [], 0
    for rows in subject.parts():
        own = wanted[slice(*np.searchsorted(wanted, [n_rows, n_rows + rows.shape[0]]))] - n_rows
        found += [subject.responses(rows)[own][:, units]] if len(own) else []
        n_rows += rows.shape[0]
    _check_label_count(n_labels, n_rows)
    return np.concatenate(found)


def _best_rules(codes: Array, ids: Array, wanted: list[int]) -> list[tuple[int, int, float]]:
    """Balanced accuracy is a half plus half the largest gap between the two cumulative distributions."""
    gaps, rules = [-1.0] * len(wanted), [(0, 1, 0.0)] * len(wanted)
    step = max(1, 2**20 // len(codes))
    for start in range(0, codes.shape[1], step):
        some = np.ascontiguousarray(codes[:, start : start + step].T, dtype=np.float64)
        order = np.argsort(some, axis=1)
        ordered, owners = np.take_along_axis(some, order, 1), ids[order[:, :-1]]
        for index, at in enumerate(wanted):
            n_with, with_below = np.count_nonzero(ids == at), np.cumsum(owners == at, axis=1)
            gap = (np.arange(1, len(ids)) - with_below) / (len(ids) - n_with) - with_below / n_with
            gap[ordered[:, 1:] == ordered[:, :-1]] = 0  # no threshold parts equal responses
            unit, cut = np.unravel_index(np.abs(gap).argmax(), gap.shape)
            if abs(gap[unit, cut]) > gaps[index]:
                gaps[index] = abs(gap[unit, cut])
                threshold = float(ordered[unit, cut : cut + 2].mean())
                rules[index] = start + int(unit), -1 if gap[unit, cut] < 0 else 1, threshold
    return rules


def _judged(label: Any, rule: tuple[int, int, float], responses: Array, has_label: Array) -> BestUnit:
    (unit, sign, threshold), responses = rule, responses.astype(np.float64)
    is_right, share = (sign * responses > sign * threshold) == has_label, float(has_label.mean())
    balanced = float(is_right[has_label].mean() + is_right[~has_label].mean()) / 2
    edges = np.histogram_bin_edges(responses, _N_BINS)
    counts = (np.histogram(responses[rows], edges)[0] for rows in (has_label, ~has_label))
    figures = float(is_right.mean()), max(share, 1 - share), balanced
    return BestUnit(label, unit, sign, threshold, *figures, len(responses), edges, *counts)
