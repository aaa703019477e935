"""Moving filters between pools, which a gradient cannot do without first spoiling them.

Swaps raise sum_ij shared_ij * affinity_ij: the pools that two places share, times the correlation between
the sizes of their filters' responses.
"""

import numpy as np

from lowdim.core.types import Array
from lowdim.independent.pools import Pool

_MOST_PAIRS_WEIGHED = 2**25  # over all swaps
MOST_FILTERS = 2048


def better_order(responses: Array, pool: Pool) -> Array:
    """For each place, the filter that should move there. `responses` are (filters, rows)."""
    n_filters = len(responses)
    sizes = np.abs(responses)
    sizes -= sizes.mean(axis=1, keepdims=True)
    sizes /= np.linalg.norm(sizes, axis=1, keepdims=True).clip(1e-20)
    affinity, shared = sizes @ sizes.T, pool.transposed(pool(np.eye(n_filters, dtype=sizes.dtype)))
    np.fill_diagonal(affinity, 0)
    np.fill_diagonal(shared, 0)
    suits, order = shared @ affinity, np.arange(n_filters)  # how well each place suits each filter
    for _ in range(min(2 * n_filters, _MOST_PAIRS_WEIGHED // n_filters**2)):
        gains = suits - suits.diagonal() + shared * affinity
        gains = gains + gains.T
        first, second = np.unravel_index(gains.argmax(), gains.shape)
        if gains[first, second] < 1e-3:
            break
        suits += np.outer(shared[first] - shared[second], affinity[second] - affinity[first])
        for table in (order, affinity, affinity.T, suits.T):
            table[[first, second]] = table[[second, first]]
    return order
