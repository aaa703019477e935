"""Kernel PCA of streamed rows, with K replaced by K[:, L] inv(K[L, L]) K[L, :] for some landmarks L.

Landmarks are drawn in rounds, each row in proportion to what the landmarks so far miss of its features
(Chen, Epperly, Tropp and Webber 2022). A rare cluster is then found, and an outlier costs one landmark.
A further sample shows what each eigenvalue still lacks, which is added to it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lowdim.core.rows import Rows
from lowdim.core.settings import generator_for
from lowdim.core.types import Array
from lowdim.linear.kernel.basis import Basis, Scatter
from lowdim.linear.kernel.choosing import Setting
from lowdim.linear.kernel.solving import Expansion, Request
from lowdim.solvers.operators import DOUBLE, Eigenpairs
from lowdim.solvers.products import NARROW

_TARGET_LOSS, _TARGET_ERROR = 0.01, 0.005  # of an eigenvalue before and after correction, to stop drawing
_LEFT_OVER = 0.1  # the share of a loss that correcting it leaves
CLOSE_ENOUGH = 7.5e-3  # and the error that is accepted when the landmarks run out
ROUGH = 0.2  # past this error, a whole component may be missing
_FIRST, MOST = 256, 4096
_CHECKED_ROWS = 2560
_DECAY = 1.4  # on hard data the error falls with about this power of the number of landmarks


class _Verdict(NamedTuple):
    values: Array  # corrected for what the landmarks miss
    error: float
    growth: float  # by how much the landmarks should multiply
    is_spanned: bool  # whether what they miss is only rounding


def expand(rows: Rows, setting: Setting, request: Request, asked: int | None, *, may_fail: bool) -> Expansion:
    """Use `asked` landmarks, or else enough for the target.

    If it `may_fail`, it gives up early, and then gives some extra components to start a search from.
    """
    generator, decide, count = generator_for(request.seed), rows.workers.decide, request.count
    most = asked or max(MOST, min(4 * count, 2 * MOST))
    device, dtype = setting.device(request.device, rows.shape[0] * most), setting.dtype
    request = replace(request, count=count + NARROW * may_fail)
    ids = rows.sample_ids(min(max(_FIRST, 2 * count), most // 2), request.seed)
    ids = np.union1d(ids, setting.farthest)  # or they might all be rows of zeros
    size, missed = len(ids), None
    while True:
        basis, kept = Basis.of(setting.kernel, rows.take(ids).matrix(), dtype, device)
        scatter = Scatter(rows, basis)
        pairs = decide(request.solve(scatter, 1e-5)[0])
        is_first = missed is None
        missed = scatter.missed() if missed is None else missed
        verdict = decide(_judge(scatter, pairs, count, size, missed, generator))
        request.progress.update(None, f"{len(kept):,} landmarks, error {verdict.error:.1%}")
        if dtype != DOUBLE and verdict.is_spanned and (len(pairs.values) < count or verdict.growth > 1):
            dtype, missed = DOUBLE, None
            continue
        is_hopeless = may_fail and size >= most / 4 and size * verdict.growth > 2 * most
        if size >= most or verdict.is_spanned or (not asked and (verdict.growth <= 1 or is_hopeless)):
            break
        missed = missed if is_first else scatter.missed()
        wanted = min(most, int(size * (4 if asked else np.clip(1.2 * verdict.growth, 1.5, 4))))
        with np.errstate(divide="ignore"):  # the smallest keys are a weighted draw without replacement
            keys = generator.exponential(size=len(missed)) / missed
        keys[ids[kept]] = 0
        ids, size = decide(np.sort(np.argsort(keys)[: len(kept) + wanted - size])), wanted
        del basis, scatter  # before the larger ones are made

    # Each component is stretched by what the landmarks took from it.
    order = np.argsort(-verdict.values, kind="stable")
    axes = (pairs.vectors[: len(order)] * np.sqrt(verdict.values / pairs.values[: len(order)])[:, None])[
        order
    ]
    if verdict.error > CLOSE_ENOUGH:
        axes = np.concatenate([axes, pairs.vectors[count:]])
    weights, offsets, codes = basis.whitener @ axes.T, axes @ scatter.mean, scatter.codes(axes)
    values = np.concatenate([verdict.values[order], pairs.values[count : len(axes)]])
    return Expansion(
        basis.rows, weights, offsets, values, codes / np.sqrt(values), codes, dtype, verdict.error
    )


def _judge(
    scatter: Scatter,
    pairs: Eigenpairs,
    count: int,
    n_drawn: int,
    missed: Array,
    generator: np.random.Generator,
) -> _Verdict:
    values = pairs.values[:count]
    losses, spreads, total_missed = _losses(scatter, pairs.vectors[:count], values, missed, generator)
    corrected = np.maximum(values + losses, values / 2)  # an indefinite kernel's losses can be negative
    shares = np.abs(losses) / np.maximum(corrected, values)
    # The correction is right to first order and up to sampling. The vectors' own errors leave the rest.
    error = float(np.minimum(_LEFT_OVER * shares + shares**2 + 2 * spreads / corrected, 1).max(initial=0))
    is_spanned = total_missed <= 20 * scatter.noise
    # A cluster that no landmark is near has no part in the vectors, so the losses cannot show it. One
    # that matters holds the last eigenvalue's worth of what is missed, and is drawn once in this often.
    smallest = values[-1] if len(values) == count else scatter.noise
    rarity = 0.0 if is_spanned else total_missed / n_drawn / smallest
    excess = max(shares.max(initial=0) / _TARGET_LOSS, error / _TARGET_ERROR)
    error = max(error, min(rarity, 1.0)) if rarity > ROUGH else error
    return _Verdict(corrected, error, max(excess ** (1 / _DECAY), 20 * rarity), is_spanned)


def _losses(
    scatter: Scatter, axes: Array, values: Array, missed: Array, generator: np.random.Generator
) -> tuple[Array, Array, float]:
    """Each eigenvalue's loss u'Ru to the residual kernel R, the standard error of that, and R's trace.

    They are estimated without bias from a sample that favours the rows that were badly covered.
    """
    basis, get = scatter.basis, scatter.basis.device.get
    shares = 0.8 * missed / (missed.sum() or 1) + 0.2 / len(missed)
    chances = np.minimum(_CHECKED_ROWS * shares, 1)
    ids = scatter.workers.decide(np.flatnonzero(generator.random(len(chances)) < chances))
    points, chances = basis.points(scatter.rows.take(ids).matrix()), chances[ids, None]
    coordinates = basis.coordinates(basis.similarities(points))
    residual = basis.kernel.between(points, points, basis.device) - coordinates @ coordinates.T
    vectors = (get(coordinates @ basis.put(axes.T)) - axes @ scatter.mean) / np.sqrt(values) / chances
    diagonal = get(residual.diagonal())
    with_self = diagonal[:, None] * vectors**2
    with_others = vectors * get(residual @ basis.put(vectors)) - with_self
    # A row is paired with itself whenever it is drawn, and so needs its weight once, not twice.
    losses = (with_others + chances * with_self).sum(axis=0)
    spreads = np.sqrt(((1 - chances) * (2 * with_others + chances * with_self) ** 2).sum(axis=0))
    return losses, spreads, float(np.abs(diagonal) @ (1 / chances[:, 0]))
