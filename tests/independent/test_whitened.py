from dataclasses import replace

import numpy as np
import pytest

from lowdim.core.rows import Rows
from lowdim.core.workers import Workers
from lowdim.independent.contrasts import CONTRASTS
from lowdim.independent.evidence import evidence, look_gaussian
from lowdim.independent.whitened import sample_of


@pytest.mark.parametrize("n_workers", [2, 3])
def test_workers_hold_the_parts_of_one_sample(n_workers):
    rows = Rows.of(np.arange(1003.0)[:, None])
    whole = sample_of(rows, 100, 0).matrix()
    shares = (sample_of(replace(rows, workers=Workers(rank, n_workers)), 100, 0) for rank in range(n_workers))
    np.testing.assert_array_equal(
        np.vstack([block.values for each in shares for block in each.blocks(7)]), whole
    )
    np.testing.assert_allclose(whole[:, 0], 10.03 * (np.arange(100) + 0.5), atol=6)
    assert len(np.unique(np.diff(whole[:, 0]))) > 5  # a fixed stride would miss a periodic source


@pytest.mark.parametrize("contrast", CONTRASTS.values(), ids=CONTRASTS)
def test_evidence_over_blocks_is_that_of_the_standardised_sources(rng, contrast):
    sources = rng.exponential(size=(40, 8000))  # several blocks, each not quite white
    sources = (sources - sources.mean(axis=1, keepdims=True)) / sources.std(axis=1, keepdims=True)
    slopes, bends = contrast(sources.copy())
    linear = (slopes * sources).mean(axis=1)
    expected = 8000 * (bends - linear) ** 2 / (slopes.var(axis=1) - linear**2)
    np.testing.assert_allclose(evidence(Rows.of(sources.T), np.eye(40), [contrast])[0], expected)


def test_a_sample_that_is_not_quite_white_still_looks_gaussian(rng):
    rows = Rows.of(1.03 * rng.normal(size=(50_000, 3)) + 0.03)
    assert look_gaussian(rows, np.eye(3), 0).tolist() == [0, 1, 2]
