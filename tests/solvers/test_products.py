import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lowdim.solvers import folding, products

LAYOUTS = [np.ascontiguousarray, np.asfortranarray, np.flipud]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(3001, 90, 10), (5, 20_001, 30), (1301, 3, 900), (3, 4, 5)])
def test_products_in_strips_and_threads(rng, monkeypatch, shape, layout):
    monkeypatch.setattr(products, "_strips_pay", lambda height: True)
    monkeypatch.setattr(products, "_CELLS_WORTH_THREADS", 2**20)
    monkeypatch.setattr(products, "thread_count", lambda: 3)
    left, right = layout(rng.normal(size=shape[:2])), layout(rng.normal(size=shape[1:]))
    for multiply in (products.multiply, products.in_parts):
        assert np.abs(multiply(left, right) - left @ right).max() < 1e-10


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(17_001, 1), (3001, 7), (70, 300), (3, 4)])
def test_folded_rows(rng, shape, layout):
    values, row = layout(rng.normal(size=shape).astype("f4")), rng.normal(size=shape[1])
    assert_array_equal(folding.minus_row(values, row), values - row)
    assert_allclose(folding.column_sums(values), values.sum(axis=0, dtype="f8"), atol=1e-3)
    expected = values - row.astype("f4")
    folding.subtract_row(values, row.astype("f4"))
    assert_array_equal(values, expected)


@pytest.mark.parametrize("share_used", [0, 0.5, 1])
def test_the_gram_matrix_skips_only_empty_columns(rng, share_used):
    block = rng.normal(size=(520, 512)) * (rng.random(512) < share_used)
    block[-1, :2] = 1, np.nan
    with np.errstate(invalid="ignore"):
        found, expected = products.gram_of(block), block.T @ block
    assert np.isnan(found[1, 1])
    assert np.nanmax(np.abs(found - expected)) < 1e-10
