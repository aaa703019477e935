"""Sparse codes in a given dictionary: the z that minimises |x - z D|^2 / 2 + h(z), for each row x."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from lowdim.core.devices import HOST, choose_device
from lowdim.core.errors import InputError, listing
from lowdim.core.inputs import as_array, as_matrix, as_rows
from lowdim.core.progress import Progress, Verbose
from lowdim.core.rows import Block, Rows
from lowdim.core.settings import check_choice, check_count
from lowdim.core.sources import dense
from lowdim.core.threads import own_threads_if, thread_count
from lowdim.core.types import Array, Matrix
from lowdim.dictionary.penalty import Penalty, default_count
from lowdim.dictionary.transforming import ALGORITHMS, GREEDY, named_coder
from lowdim.solvers.coding.coder import MOST_ITERATIONS

# scikit-learn's settings that change how it gets to the codes, but not the codes.
_SHORTCUTS = {"gram", "cov", "init", "copy_cov", "n_jobs", "check_input"}
_PRODUCTS_PER_CODE = 10  # roughly what a code costs, in products of a row with the dictionary
_FEWEST_ROWS = 128  # in a block


def sparse_encode(
    X: Any,
    dictionary: Any,
    *,
    alpha: float | None = None,
    n_nonzero_coefs: int | None = None,
    max_error: float | None = None,
    ridge: float = 0.0,
    positive: bool = False,
    groups: Any = None,
    parents: Any = None,
    missing: Any = None,
    sparse_output: bool = False,
    algorithm: str | None = None,
    max_iter: int = MOST_ITERATIONS,
    device: Any = "auto",
    verbose: Verbose = "auto",
    **shortcuts: Any,
) -> Matrix:
    """Sparse codes, for which `codes @ dictionary` is close to X. Atoms are rows, of any length.

    Parameters
    ----------
    alpha, ridge : float
        Minimise |x - z D|^2 / 2 + alpha |z|_1 + ridge |z|^2 / 2 for each row: the lasso, or the elastic net.
    n_nonzero_coefs, max_error : int, float
        Or add atoms by orthogonal matching pursuit until there are this many, or a row's squared error is
        at most this. With no setting at all, the count is a tenth of the columns.
    positive : bool
        Allow no negative entry.
    groups : a label per atom
        Put the sum of the groups' L2 norms in place of |z|_1, so that a group is used whole or not at all.
    parents : an index per atom (or per group), and -1 for a root
        Sum the L2 norms of all subtrees, so that an atom is used only if its parent is.
    missing : boolean array like X
        Cells to leave out of the error. NaN cells are always left out.
    sparse_output : bool
        Give a CSR array.
    algorithm : "omp", "lars", "lasso_lars", "lasso_cd" or "threshold"
        scikit-learn's way to choose. Its `gram`, `cov`, `init`, `copy_cov`, `n_jobs` and `check_input` are
        accepted too, and are not needed.
    max_iter : int
        The most proximal steps, which groups, trees and a GPU take.

    Examples
    --------
    >>> sparse_encode([[3.0, 0.5, -2.0]], np.eye(3), alpha=1)
    array([[ 2.,  0., -1.]])
    """
    if unknown := set(shortcuts) - _SHORTCUTS:
        raise TypeError(f"sparse_encode() has no setting {listing(sorted(unknown))}.")
    X = as_array(X)
    is_one_row = _is_flat(X)
    rows = as_rows((X.reshape(1, -1) if sparse.issparse(X) else np.reshape(X, (1, -1))) if is_one_row else X)
    atoms, gaps = _as_atoms(dictionary, rows), _as_gaps(missing, rows, is_one_row)
    if alpha is None and algorithm in (None, *GREEDY) and (groups is not None or parents is not None):
        raise InputError("groups and parents shape the penalty that alpha sets. Give alpha too.")
    sparsity = _sparsity(algorithm, alpha, n_nonzero_coefs, max_error, ridge, rows.shape[1])
    penalty = Penalty(**sparsity, ridge=ridge, positive=positive, groups=groups, parents=parents)
    max_iter = check_count("max_iter", max_iter)
    place = choose_device(device, _PRODUCTS_PER_CODE * 2.0 * rows.shape[0] * atoms.size)

    if named := named_coder(algorithm, atoms, rows.dtype, penalty):
        codes = _encode(rows, gaps, named, None, algorithm != "lars", sparse_output, verbose)
    else:
        with own_threads_if(place == HOST and rows.shape[0] > _FEWEST_ROWS):
            coder = penalty.coder(atoms, rows.dtype, place, max_iter)
            size = coder.rows_at_once
            if place == HOST:
                size = min(size, max(_FEWEST_ROWS, -(-rows.shape[0] // (4 * thread_count()))))
            codes = _encode(rows, gaps, coder, size, place == HOST, sparse_output, verbose)
    return codes[0] if is_one_row and not sparse_output else codes


def _encode(
    rows: Rows,
    gaps: Array | None,
    coder: Callable[[Matrix], Matrix],
    size: int | None,
    threads: bool,
    keep_sparse: bool,
    verbose: Verbose,
) -> Matrix:
    faults, reporting = [], threading.Lock()

    def work(block: Block) -> Matrix:
        codes = coder(
            block.values if gaps is None else np.where(gaps[block.span], np.nan, dense(block.values))
        )
        if not np.isfinite(codes.data).all():
            faults.append(block.start)
        with reporting:
            progress.update(block.span.stop / rows.workers.share(rows.shape[0])[1])
        if keep_sparse:
            codes.sort_indices()
        return codes if keep_sparse else codes.toarray()

    with Progress("Coding", verbose) as progress:
        codes = rows.apply(work, size, threads=threads)
    if any(rows.workers.gather(bool(faults))):
        rows.has_missing_cells()  # which names any infinite cell
        raise InputError(f"The codes are too large for {rows.dtype}. Scale X down, or the dictionary up.")
    return codes


def _sparsity(
    algorithm: Any, alpha: Any, count: Any, error: Any, ridge: Any, n_columns: int
) -> dict[str, Any]:
    """A named algorithm ignores the other kind's setting, as in scikit-learn."""
    check_choice("algorithm", algorithm, ALGORITHMS)
    if algorithm in GREEDY:
        alpha = None
    elif algorithm is not None:
        alpha, count = 1.0 if alpha is None else alpha, None
    if count is None and error is not None:
        count = n_columns
    elif count is None and alpha is None and (algorithm in GREEDY or not ridge):
        count = default_count(n_columns)
    return {
        "alpha": 0.0 if alpha is None else alpha,
        "count": count,
        "error": 0.0 if error is None else error,
    }


def _is_flat(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and np.isscalar(X[0])
    return len(getattr(X, "shape", ())) == 1


def _as_atoms(dictionary: Any, rows: Rows) -> Array:
    try:
        atoms = dense(as_matrix(dictionary))
    except InputError as error:
        raise InputError(f"The dictionary must be a 2-D array with an atom in each row. {error}") from error
    if atoms.shape[1] != rows.shape[1]:
        hint = " Atoms are rows, so try dictionary.T." if len(atoms) == rows.shape[1] else ""
        raise InputError(f"X has {rows.shape[1]} columns, but the dictionary has {atoms.shape[1]}.{hint}")
    atoms = atoms if atoms.dtype in (np.float32, np.float64) else atoms.astype(np.float64)
    peak = float(np.maximum(atoms.max(), -atoms.min()))
    if not np.isfinite(peak):
        atom = np.isfinite(atoms).all(axis=1).argmin()
        raise InputError(f"Atom {atom} of the dictionary holds NaN or infinity. Fill it in, or leave it out.")
    if peak and not 1e-100 < peak < 1e100:
        raise InputError(f"The dictionary's entries reach {peak:.0e}. Scale it to between 1e-100 and 1e100.")
    return atoms


def _as_gaps(missing: Any, rows: Rows, is_one_row: bool) -> Array | None:
    if missing is None:
        return None
    gaps, shape = dense(as_array(missing)), rows.shape[is_one_row:]
    if gaps.dtype != np.bool_ or gaps.shape not in (shape, shape[-1:]):
        raise InputError(
            f"missing must be a boolean array of shape {shape}, not {gaps.dtype} of shape {gaps.shape}."
        )
    return np.broadcast_to(gaps, rows.shape)
