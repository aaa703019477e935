import numpy as np
import pytest

from lowdim.data.codecs.domains import find_discrete_levels, snap_to_levels
from lowdim.data.codecs.extremes import compute_inlier_bounds, is_sentinel_like


def find_extreme_mask(values):
    lower, upper = compute_inlier_bounds(values)
    return (values < lower) | (values > upper)


@pytest.mark.parametrize("sentinel", [-9999, 9999, 999, -1, 1e20, -3.4e38, 5000])
@pytest.mark.parametrize("row_count", [60, 5000])
@pytest.mark.parametrize("fraction", [0.05, 0.15])
def test_repeated_sentinels_are_extreme(sentinel, row_count, fraction):
    values = np.random.default_rng(0).normal(50, 10, (row_count, 4))
    values[: int(fraction * row_count), 1:3] = sentinel
    values[-5:, 2] = np.nan
    np.testing.assert_array_equal(find_extreme_mask(values), values == sentinel)


def test_typos_and_codes_on_both_sides_are_extreme():
    rng = np.random.default_rng(0)
    columns = [rng.normal(50, 10, 500), rng.lognormal(0, 0.7, 500), rng.integers(1, 6, 500)]
    values = np.column_stack([*columns, rng.exponential(900, 500) * (rng.random(500) < 0.1)])
    values[:3, :2] *= 1000
    values[:3, 2:] = [[98, -9999], [99, -9999], [99, -9999]]
    values[3] = -9999
    assert (find_extreme_mask(values) == (np.arange(500) < 4)[:, None]).all()


@pytest.mark.parametrize("row_count", [100, 3000])
def test_heavy_tails_flags_and_clusters_are_not_extreme(row_count):
    rng, shape = np.random.default_rng(0), (row_count, 50)
    is_rare = rng.permuted(np.indices(shape)[0] % 10 == 0, axis=0)
    columns = [
        rng.normal(size=shape),
        rng.lognormal(0, 2, shape),
        rng.pareto(1.5, shape),
        rng.standard_t(2, shape),
        rng.poisson(0.3, shape),
        rng.integers(-3, 4, shape),
        is_rare,
        is_rare * rng.lognormal(8, 1, shape).clip(max=99999).round(),
        rng.normal(size=shape) + 100 * is_rare,
        rng.normal(3000, 20, shape) * ~is_rare,
        rng.choice([9.99, 19.99, 99.99], shape, p=[0.6, 0.3, 0.1]),
        np.full(shape, np.nan),
    ]
    assert find_extreme_mask(np.hstack(columns)).any(axis=0).sum() <= 2  # of 600 columns


@pytest.mark.parametrize(
    "levels",
    [
        [10027, 20134, 30501, 60614, 94110],
        [12, 24, 36, 60],
        np.arange(1, 11) / 2,
        np.r_[10001:10030, 94101:94130],
    ],
)
def test_saturated_support_has_levels(levels):
    column = np.append(np.random.default_rng(0).choice(levels, 600), np.nan)
    np.testing.assert_array_equal(find_discrete_levels(column), levels)


def test_measurements_and_counters_have_no_levels():
    rng = np.random.default_rng(0)
    columns = [
        rng.normal(50, 10, 5000).round(),
        np.tile(rng.normal(5000, 1000, 200).round(), 5),
        rng.exponential(size=1000) * (rng.random(1000) < 0.05),
        rng.poisson(3, 5000),
        rng.integers(2019, 2024, 500),
        np.arange(500) // 50,
        np.ones(100),
    ]
    assert [find_discrete_levels(column) for column in columns] == [None] * len(columns)


def test_sentinels_are_told_from_round_numbers():
    assert is_sentinel_like(np.array([-1, 99, -9999, np.float32(-999.9), 32767, 1e20])).all()
    assert not is_sentinel_like(np.array([0, 9, 100, -1e5, 1e6, 1e8])).any()


def test_snapping_selects_the_nearest_level():
    snapped = snap_to_levels(np.array([-5, 17, 19, 49, 900, np.nan]), np.array([12.0, 24, 36, 60]))
    np.testing.assert_array_equal(snapped, [12, 12, 24, 60, 60, np.nan])
