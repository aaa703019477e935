"""The length of the code, where the user gave none."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lowdim.core.rows import Rows
from lowdim.linear.pca import PCA
from lowdim.model.size_curve import size_curve
from lowdim.model.summary import SizeCurve

_USEFUL_SHARE = 0.8
_MOST_FOR_WEAK_STRUCTURE, _MOST_WITH_CATEGORIES = 8, 32
_LONGEST_TRUSTED = 32
_CONSTANT_VARIANCE = 1e-24  # relative to the largest column's


def choose_code_length(
    rows: Rows, asked: Any, settings: dict[str, Any], splits: Sequence[tuple[Rows, Rows]] = ()
) -> int:
    """The count that `asked`, a share of the variance or nothing, comes to.

    Where the spectrum fades with no edge, as that of images does, ever more components predict hidden
    cells a little better. A long code is therefore cut to what `splits` show to be useful.

    Hidden cells are best predicted by a very short code when the columns have little in common, so
    the code is lengthened a little until it keeps most of the variance. The one-hot cells of a category
    give each other away, so with categories the variance alone decides, up to half as many as the columns.
    """
    if asked not in (None, "auto"):
        return PCA(asked, **settings).fit(rows).n_components_
    count = 1 if _has_categories(rows) else PCA("auto", **settings).fit(rows).n_components_
    if count > _LONGEST_TRUSTED and splits:
        count = min(count, rows.workers.decide(size_curve(splits, settings).chosen))
    half = max(1, min(rows.shape[1] // 2, rows.shape[0] - 1))
    most = min(half, _MOST_WITH_CATEGORIES if _has_categories(rows) else _MOST_FOR_WEAK_STRUCTURE)
    if count < most:
        pca = PCA(most, **settings).fit(rows)
        n_constant = int(np.sum(pca.var_ <= _CONSTANT_VARIANCE * pca.var_.max()))
        most = min(most, max(1, (rows.shape[1] - n_constant) // 2))
        shares = np.cumsum(pca.explained_variance_ratio_)
        count = max(count, min(int(np.searchsorted(shares, _USEFUL_SHARE)) + 1, most))
    return count


def recommended_length(
    rows: Rows, settings: dict[str, Any], splits: Sequence[tuple[Rows, Rows]]
) -> SizeCurve:
    """The curve of hidden cells. Where it points to no short code, the length is that of a plain fit."""
    curve = size_curve(splits, settings)
    if not _has_categories(rows) and curve.chosen <= max(1, rows.shape[1] // 2):
        return curve
    count = choose_code_length(rows, None, settings, splits)
    return curve if count == curve.chosen else replace(curve, chosen=count, is_overruled=True)


def _has_categories(rows: Rows) -> bool:
    return any(group.levels for group in rows.layout.groups)
