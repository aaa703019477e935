"""RICA and TICA on photo patches."""

from functools import partial

import numpy as np
from scipy import linalg, optimize, stats

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, in_ever_less_time, timed

ITERATIONS = 200
SPEED_UPS = (3, 4, 6, 10, 16)
UNEQUAL_LENGTHS = 10


def objective_and_gradient(filters, white, pool, weight, eps):
    """As an expert would write it: float32 blocks, and the reconstruction cost in closed form."""
    single, total, gradient = filters.astype(np.float32), 0.0, np.zeros_like(filters)
    for start in range(0, len(white), 512):
        block = white[start : start + 512]
        responses = single @ block.T
        pooled = np.sqrt(pool(responses * responses) + eps)
        total += float(pooled.sum())
        responses *= pool.transposed(1 / pooled)
        gradient += responses @ block
    excess = filters.T @ filters - np.eye(filters.shape[1])
    return total / len(white) + weight * (excess**2).sum(), gradient / len(
        white
    ) + 4 * weight * filters @ excess


def at_equal_lengths(free):
    return free * np.sqrt(free.shape[1] / len(free)) / np.linalg.norm(free, axis=1, keepdims=True)


def through_scaling(objective, free):
    """RICA's filters are scaled to their length inside the objective, as in Le et al. 2011."""
    filters, lengths = at_equal_lengths(free), np.linalg.norm(free, axis=1, keepdims=True)
    value, gradient = objective(filters)
    along = gradient - (free * gradient).sum(axis=1, keepdims=True) * free / lengths**2
    return value, along * np.sqrt(free.shape[1] / len(free)) / lengths


def through_orthonormalising(objective, free):
    """TICA's filters are V (V'V)^(-1/2), with a cost that keeps their lengths nearly equal."""
    squares, axes = np.linalg.eigh(free.T @ free)
    sizes = np.sqrt(squares)
    inverse_root = axes / sizes @ axes.T
    filters = free @ inverse_root
    value, gradient = objective(filters)
    excess = (filters**2).sum(axis=1, keepdims=True) - free.shape[1] / len(free)
    gradient += 4 * UNEQUAL_LENGTHS * excess * filters
    inner = axes.T @ (free.T @ gradient) @ axes
    inner = (inner + inner.T) / (np.outer(sizes, sizes) * np.add.outer(sizes, sizes))
    return value + UNEQUAL_LENGTHS * (excess**2).sum(), gradient @ inverse_root - free @ (
        axes @ inner @ axes.T
    )


def lbfgs(objective, shape, is_orthonormal):
    def of_flat(flat):
        through = through_orthonormalising if is_orthonormal else through_scaling
        value, gradient = through(objective, flat.reshape(shape))
        return value, gradient.ravel()

    start = np.linalg.qr(np.random.default_rng(0).normal(size=shape))[0].ravel()
    options = {"maxiter": ITERATIONS, "ftol": 0, "gtol": 0}
    filters = optimize.minimize(of_flat, start, jac=True, method="L-BFGS-B", options=options).x.reshape(shape)
    if not is_orthonormal:
        return at_equal_lengths(filters)
    for _ in range(10):
        filters = at_equal_lengths(linalg.polar(filters)[0])
    return linalg.polar(filters)[0]


def map_smoothness(codes, shape):
    """The mean correlation between the sizes of adjacent filters' responses, and the same when shuffled."""
    correlations = np.corrcoef(np.abs(codes).T)

    def between_neighbours(order):
        places = order.reshape(shape)
        return np.mean([correlations[places, np.roll(places, 1, axis)] for axis in (0, 1)])

    order = np.arange(len(correlations))
    return between_neighbours(order), between_neighbours(np.random.default_rng(0).permutation(order))


def against_lbfgs(kind):
    """lowdim's time includes its whitening, and the peer's does not."""
    train, test = datasets.patches()
    blank = kind(512, max_epochs=0).fit(train)
    white = ((train - blank.mean_) @ blank.whitening_.T).astype(np.float32)
    objective = partial(
        objective_and_gradient,
        white=white,
        pool=blank.pool_,
        weight=getattr(blank, "reconstruction_weight_", 0),
        eps=blank.eps,
    )

    def figure_and_quality(filters):
        figure, unit = objective(filters)[0], filters / np.linalg.norm(filters, axis=1, keepdims=True)
        twins = (np.abs(unit @ unit.T - np.eye(len(unit))).max(axis=1) > 0.9).mean()
        quality = f"objective {figure:.2f}; {twins:.0%} have a near copy"
        if blank.map_shape_:
            codes = (test - blank.mean_) @ (filters @ blank.whitening_).T
            quality += "; neighbours correlate {:.2f}, shuffled {:.2f}".format(
                *map_smoothness(codes, blank.map_shape_)
            )
        return figure, quality

    seconds, filters = timed(partial(lbfgs, objective, blank.whitened_filters_.shape, kind is lowdim.TICA))
    target, quality = figure_and_quality(filters)
    ours = in_ever_less_time(
        partial(kind, 512),
        train,
        lambda model: figure_and_quality(model.whitened_filters_),
        target,
        seconds,
        SPEED_UPS,
    )
    return [*ours, Result(f"SciPy L-BFGS, {ITERATIONS} iterations", seconds, None, quality, True)]


@case("rica-patches")
def rica_patches():
    yield "512 filters of 16 x 16 patches", against_lbfgs(lowdim.RICA)


@case("tica-patches")
def tica_patches():
    yield "512 filters of 16 x 16 patches, on a 16 x 32 map", against_lbfgs(lowdim.TICA)


@case("rica-dependence")
def rica_dependence():
    """Total correlation is sum_i H(code i) - log |det filters| - H(rows), and the last term cancels."""
    train, test = datasets.patches()
    seconds, rica = timed(partial(lowdim.RICA().fit, train))
    pca = lowdim.PCA().fit(train)
    of_rica, of_pca = (
        stats.differential_entropy(test @ filters.T).sum() - np.linalg.slogdet(filters)[1]
        for filters in (rica.components_, pca.components_)
    )
    estimates = [lowdim.total_correlation(model.transform(test)) for model in (rica, pca)]
    quality = "{:.1f} nats, and PCA's {:.1f}; by marginal entropies the gap is {:.1f}"
    result = Result("lowdim", seconds, None, quality.format(*estimates, of_pca - of_rica))
    yield "the total correlation of a complete RICA's codes, on other photos", [result]
