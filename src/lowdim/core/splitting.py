"""The one splitter: hold-outs and folds that keep all copies of a row on one side.

A copy of a training row among the held-out rows measures memorization. Equal rows that the data's own
distribution explains, as in a table of a few flags, are independent samples instead: new data repeats them
too, so each is a group of its own.
"""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from lowdim.core.rows import MOST_MARKED_ROWS, Block, Rows, sample_indices
from lowdim.core.sources import Source, dense
from lowdim.core.types import Array, Matrix

_COLUMN_SALT = 0x94D049BB133111EB  # large, since scaled columns can differ by one unit in the last place
_KEY_SAMPLE_ROWS, _KEY_BITS = 256, 40
_MAX_REHASHED_ELEMENTS = 2**23
_FILTER_BITS = 20
_MAX_FREQUENCY_ELEMENTS = 2**21
_MIN_CHANCE_PROBABILITY = 0.01
_FREQUENT_FRACTION, _MIN_FREQUENT_COUNT = 0.02, 6
_MIN_GROUPS_FOR_REPLICATION = 30
_MIN_CONTINUOUS_VALUES, _MAX_COPIES = 10, 10
_MAX_FREQUENT_STATES = 3  # among measurements, such as a row of zeros while a machine is off

# A fit splits one source several times: for its hold-out, its code length and each estimator's validation.
_cached_groups: WeakKeyDictionary[Source, Array] = WeakKeyDictionary()


def hash_rows(values: Matrix, column_salt: int = _COLUMN_SALT) -> Array:
    """Return an int64 hash of each row's values. A multiple of `column_salt` tells the columns apart."""
    if not sparse.issparse(values):
        hashes = _hash_elements(values, np.arange(values.shape[1]), column_salt).sum(axis=1, dtype=np.uint64)
        return np.asarray(hashes.view(np.int64))
    elements = _hash_elements(values.data, values.indices, column_salt) * (values.data != 0)
    totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(elements, dtype=np.uint64)])
    return np.asarray(np.diff(totals[values.indptr]).view(np.int64))


def _hash_elements(values: Array, columns: Array, column_salt: int = _COLUMN_SALT) -> Array:
    canonical = np.where(np.isnan(values), np.inf, values.astype(np.float64) + 0.0)  # -0.0 becomes 0.0
    bits = np.ascontiguousarray(canonical).view(np.uint64)
    bits = (bits + (columns + 1).astype(np.uint64) * np.uint64(column_salt)) * np.uint64(0x9E3779B97F4A7C15)
    for shift in (32, 29):  # mixes the high bits, which are the only ones set in a small integer
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray(bits)


def find_duplicate_groups(data: Rows | Matrix) -> Array:
    """Return, for each row, the index of the first row that it is a copy of, or its own index."""
    rows = data if isinstance(data, Rows) else Rows.of(data)
    if not _has_repeats(hashes := _hash_repeated_rows(rows)):
        return np.arange(rows.shape[0])
    _, first_indices, inverse, sizes = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    replication = int(np.gcd.reduce(sizes)) if len(sizes) >= _MIN_GROUPS_FOR_REPLICATION else 1
    is_chance = _find_chance_ties(rows, first_indices, sizes // replication)
    # Within a chance tie, each run of `replication` rows is one group.
    order, starts = np.argsort(inverse, kind="stable"), np.repeat(np.cumsum(sizes) - sizes, sizes)
    offsets = (np.arange(len(order)) - starts) // replication * replication
    groups = np.empty_like(order)
    groups[order] = order[starts + offsets * np.repeat(is_chance, sizes)]
    return groups


def _has_repeats(hashes: Array) -> bool:
    return not np.diff(np.sort(hashes)).all()


def _select_key_columns(rows: Rows) -> Array | None:
    """Return a few columns that tell most rows apart, or None if it takes over half of the columns."""
    if rows.source.is_sparse or rows.shape[0] <= 4 * _KEY_SAMPLE_ROWS:
        return None
    n_pairs = min(_KEY_SAMPLE_ROWS // 2, max(16, _MAX_FREQUENCY_ELEMENTS // rows.shape[1]))
    first, second = np.split(np.nan_to_num(rows.take(np.arange(2 * n_pairs)).matrix()), 2)
    bits = np.log2((n_pairs + 0.1) / ((first == second).sum(axis=0) + 0.1))  # collision entropy
    order = np.argsort(-bits, kind="stable")
    n_columns = np.searchsorted(np.cumsum(bits[order]), _KEY_BITS) + 1
    return np.sort(order[:n_columns]) if n_columns <= rows.shape[1] // 2 else None


@np.errstate(over="ignore", invalid="ignore")
def _hash_key_columns(values: Array, key_columns: Array) -> Array:
    """Return a weaker and faster hash than `hash_rows`, which is still equal for equal rows."""
    totals = np.zeros(len(values))
    for position, column in enumerate(key_columns.tolist()):
        # fmax replaces NaN. It also merges values below its bound, which only adds candidates.
        terms = np.fmax(values[:, column], -1e9 - position, dtype=np.float64)
        terms *= np.exp(position / len(key_columns))
        totals += terms
    return np.asarray((totals.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64))


def _hash_repeated_rows(rows: Rows) -> Array:
    """Hash the key columns of every row, and all columns only of the rows that agree in those."""
    if (key_columns := _select_key_columns(rows)) is None:
        return rows.apply(lambda block: hash_rows(block.values))
    hashes = rows.apply(lambda block: _hash_key_columns(block.values, key_columns))
    if not _has_repeats(hashes):
        return hashes
    _, inverse, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    is_repeated = sizes[inverse] > 1
    if is_repeated.sum() * rows.shape[1] <= _MAX_REHASHED_ELEMENTS:
        repeated = rows.take(np.flatnonzero(is_repeated))
        hashes[is_repeated] = repeated.apply(lambda block: hash_rows(block.values))
        return hashes

    def rehash_block(block: Block) -> Array:
        result, selected = hashes[block.span].copy(), is_repeated[block.span]
        result[selected] = hash_rows(block.values[selected])
        return result

    return rows.apply(rehash_block)


def _find_chance_ties(rows: Rows, first_indices: Array, sizes: Array) -> Array:
    """Return whether each distinct row is frequent, or as often repeated as independent columns explain."""
    from scipy.special import pdtrc  # slow to import, and most data has no ties

    if sizes.max() == 1:
        return np.zeros(len(sizes), bool)
    max_rows = max(64, _MAX_FREQUENCY_ELEMENTS // rows.shape[1])
    sampled = np.sort(first_indices)[:: -(-len(sizes) // max_rows)]
    sample = dense(rows.take(sampled).matrix())
    reference = np.sort(sample.T, axis=1)
    is_chance = sizes >= max(_MIN_FREQUENT_COUNT, _FREQUENT_FRACTION * sizes.sum())
    is_discrete = (reference[:, 1:] > reference[:, :-1]).sum(axis=1).max() + 1 < _MIN_CONTINUOUS_VALUES
    if not is_discrete:
        # In a small table of measurements, a few copies already make a row frequent.
        is_chance &= sizes > _MAX_COPIES * np.median(sizes)
        is_chance &= is_chance.sum() <= _MAX_FREQUENT_STATES
    tested = np.flatnonzero((sizes > 1) & ~is_chance)
    if not len(tested):
        return np.asarray(is_chance)
    tested = tested[np.argsort(first_indices[tested])]
    for chunk in np.array_split(tested, -(-len(tested) // max_rows)):
        is_sampled, expected = np.isin(first_indices[chunk], sampled), np.full(len(chunk), float(sizes.sum()))
        values = dense(rows.take(first_indices[chunk]).matrix())
        for column, ordered in zip(values.T, reference, strict=True):
            matches = ordered.searchsorted(column, "right") - ordered.searchsorted(column) - is_sampled
            expected *= matches / max(len(sampled) - 1, 1)
            if expected.max() < _MIN_CHANCE_PROBABILITY:
                break
        is_chance[chunk] = pdtrc(sizes[chunk] - 2, expected) > _MIN_CHANCE_PROBABILITY
        if is_discrete:  # dependent columns concentrate the rows, so ties exceed `expected`
            is_chance[chunk] |= _count_adjacent_rows(values, sample) > is_sampled * rows.shape[1]
    return np.asarray(is_chance)


def _count_adjacent_rows(values: Array, sample: Array) -> Array:
    """Return, for each row of `values`, its matches in `sample`, summed over each omitted column."""

    def hash_without_each_column(matrix: Array) -> Array:
        elements = _hash_elements(matrix, columns := np.arange(matrix.shape[1]))
        return np.asarray(elements.sum(axis=1, keepdims=True) - elements + columns.astype(np.uint64))

    known, queries = np.sort(hash_without_each_column(sample), axis=None), hash_without_each_column(values)
    return np.asarray((known.searchsorted(queries, "right") - known.searchsorted(queries)).sum(axis=1))


def find_distinct_indices(data: Rows | Matrix) -> Array:
    """Return the ascending indices of the rows that are not copies of an earlier row."""
    groups = find_duplicate_groups(data)
    return np.flatnonzero(groups == np.arange(len(groups)))


def get_duplicate_groups(rows: Rows) -> Array:
    """Return `find_duplicate_groups(rows)`, computed once for each source. Do not modify the result."""
    if rows.source not in _cached_groups:
        _cached_groups[rows.source] = find_duplicate_groups(rows)
    return _cached_groups[rows.source]


def exclude_rows(rows: Rows, indices: Array) -> Rows:
    """Return `rows.exclude(indices)`, which inherits the duplicate groups if they are cached."""
    if not len(indices):
        return rows
    remaining = rows.exclude(indices)
    if (groups := _cached_groups.get(rows.source)) is not None:
        _, first_indices, inverse = np.unique(
            np.delete(groups, indices), return_index=True, return_inverse=True
        )
        _cached_groups[remaining.source] = first_indices[inverse]
    return remaining


def drop_duplicates(rows: Rows) -> Rows:
    """Return a view of the first copy of each row, or all rows if they are too many to index."""
    if rows.shape[0] > MOST_MARKED_ROWS:
        return rows
    return exclude_rows(rows, np.flatnonzero(get_duplicate_groups(rows) != np.arange(rows.shape[0])))


def select_held_out_indices(
    rows: Rows, select: Callable[[Array | range], Array], seed: int
) -> tuple[Array, Array]:
    """Return the ascending indices of the rows to hold out, and of the distinct rows among those.

    `select` takes the indices of the distinct rows and returns positions in them, so that copies change
    neither how many rows it selects nor which.
    """
    if rows.shape[0] > MOST_MARKED_ROWS:
        selected = select(range(rows.shape[0]))
        if not len(selected):
            return selected, selected
        held_out = _add_copies_in_one_pass(rows, selected, seed)
        return held_out, held_out[find_distinct_indices(rows.take(held_out))]
    groups = get_duplicate_groups(rows)
    distinct = np.flatnonzero(groups == np.arange(len(groups)))
    selected = distinct[select(distinct)]
    return np.flatnonzero(np.isin(groups, selected)), selected


def split_validation_rows(rows: Rows, count_held_out: Callable[[int], int], seed: int) -> tuple[Rows, Rows]:
    """Return the training rows, and in memory `count_held_out(n_distinct_rows)` distinct other rows.

    If that count is 0, the training rows serve as both.
    """
    held_out, distinct = select_held_out_indices(
        rows, lambda indices: sample_indices(len(indices), count_held_out(len(indices)), seed), seed
    )
    if not len(held_out):
        distinct_rows = drop_duplicates(rows)
        return rows, distinct_rows.sample(distinct_rows.shape[0], 0)
    return exclude_rows(rows, held_out), rows.take(distinct)


def assign_folds(groups: Array, n_folds: int, generator: np.random.Generator) -> Array:
    """Return a random fold index for each row, the same for all rows with one value of `groups`."""
    distinct, inverse = np.unique(groups, return_inverse=True)
    return np.asarray((generator.permutation(len(distinct)) % n_folds)[inverse])


def sample_groups(groups: Array, n_rows: int, seed: int) -> Array:
    """Return the ascending row indices of random whole groups that have about `n_rows` rows in total."""
    _, inverse, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[order != sizes.argmax()]  # the largest group always stays in the training rows
    selected = order[: np.searchsorted(np.cumsum(sizes[order]), n_rows) + 1] if n_rows else []
    return np.flatnonzero(np.isin(inverse, selected))


def _add_copies_in_one_pass(rows: Rows, sampled: Array, seed: int) -> Array:
    """Replace some `sampled` rows with copies of the others, in memory that does not grow with the data."""
    values, key_columns = rows.take(sampled).matrix(), _select_key_columns(rows)
    hashes, inverse, sizes = np.unique(hash_rows(values), return_inverse=True, return_counts=True)
    # A row that repeats within so small a sample is frequent in the data.
    priorities = np.where(sizes == 1, 1 + np.random.default_rng(seed).permutation(len(sizes)), 0)
    frequent = sampled[sizes[inverse] > 1]
    if len(frequent) == len(sampled):
        return sampled

    def compute_slots(values: Matrix) -> Array:
        keys = hash_rows(values) if key_columns is None else _hash_key_columns(values, key_columns)
        return np.asarray((keys >> (64 - _FILTER_BITS)) & (2**_FILTER_BITS - 1))

    is_occupied = np.zeros(2**_FILTER_BITS, bool)
    is_occupied[compute_slots(values)] = True

    def get_priorities(block: Block) -> Array:
        result = np.zeros(block.values.shape[0], np.int64)
        candidates = np.flatnonzero(is_occupied[compute_slots(block.values)])
        candidate_hashes = hash_rows(block.values[candidates])
        positions = hashes.searchsorted(candidate_hashes).clip(max=len(hashes) - 1)
        result[candidates] = np.where(hashes[positions] == candidate_hashes, priorities[positions], 0)
        return result

    n_requested = len(sampled) - len(frequent)
    indices, scores = rows.largest(get_priorities, n_requested + 1, 0)
    if len(indices) > n_requested and scores[0] > scores[-1]:  # the last group may be incomplete
        indices = indices[scores > scores[-1]]
    return np.union1d(frequent, indices)
