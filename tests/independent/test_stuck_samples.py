import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lowdim
from lowdim.core.rows import Rows
from lowdim.independent.stuck_samples import find_stuck_rows

N_ROWS = 6000
FAULTS = {
    "zeroed": lambda segment, mean, std: 0,
    "flat": lambda segment, mean, std: segment[0].copy(),
    "sentinel": lambda segment, mean, std: -9999,
    "rail": lambda segment, mean, std: mean + 8 * std,
    "overdriven": lambda segment, mean, std: mean + np.clip(50 * (segment - mean), -8 * std, 8 * std),
}
ignore_exclusion_notes = pytest.mark.filterwarnings("ignore:(Excluded|Left) .* rows? (from|out)")


def compute_min_correlation(sources, estimated):
    n_sources = sources.shape[1]
    return np.abs(np.corrcoef(sources.T, estimated.T)[:n_sources, n_sources:]).max(axis=1).min()


@ignore_exclusion_notes
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("channels", [slice(None), slice(1, 2)], ids=["all channels", "one channel"])
@pytest.mark.parametrize(("length", "n_segments"), [(6, 1), (60, 1), (600, 1), (100, 5)])
@pytest.mark.parametrize("offset", [0, 300])
def test_stuck_segments_do_not_change_the_sources(rng, fault, channels, length, n_segments, offset):
    sources = np.column_stack([rng.laplace(size=(N_ROWS, 3)), rng.uniform(-2, 2, N_ROWS)])
    signals, is_valid = sources @ rng.normal(size=(4, 4)) + offset, np.ones(N_ROWS, bool)
    mean, std = signals.mean(axis=0)[channels], signals.std(axis=0)[channels]
    for start in range(50, 1000 * n_segments, 1000):
        segment = slice(start, start + length)
        signals[segment, channels] = FAULTS[fault](signals[segment, channels], mean, std)
        is_valid[segment] = False
    for estimator in (lowdim.ICA(), lowdim.FastICA()):
        estimated = estimator.fit(signals).transform(signals[is_valid])
        assert compute_min_correlation(sources[is_valid], estimated) > 0.98


def test_separate_finds_the_rank_without_the_stuck_rows(rng, tmp_path):
    sources = rng.laplace(size=(N_ROWS, 3))
    signals = (300 * sources @ rng.normal(size=(3, 5))).round().astype(np.int16)
    signals[:300, 2] = 32767
    with pytest.warns(lowdim.DataWarning, match="Excluded 303 rows"):
        lowdim.separate(signals, tmp_path / "sources.npy")
    estimated = np.load(tmp_path / "sources.npy")
    assert estimated.shape[1] == 3
    assert compute_min_correlation(sources[300:], estimated[300:]) > 0.99


@pytest.mark.parametrize("n_silent", [600, 4000])
def test_silence_stays_in_the_fit_and_a_rail_does_not(rng, n_silent):
    sources = rng.laplace(size=(N_ROWS, 3))
    sources[:n_silent] = 0
    signals = sources @ rng.normal(size=(3, 3))
    estimated = lowdim.ICA().fit_transform(signals)
    assert_allclose(estimated.std(axis=0), 1, rtol=1e-3)
    assert compute_min_correlation(sources, estimated) > 0.99
    signals[-300:] = 40
    with pytest.warns(lowdim.DataWarning, match="stuck at one value"):
        estimated = lowdim.ICA().fit_transform(signals)
    assert compute_min_correlation(sources[:-300], estimated[:-300]) > 0.99


def test_discrete_and_quantized_channels_are_not_stuck(rng):
    time = np.arange(N_ROWS)
    channels = [np.sign(np.sin(time / 90 + 0.1)), time % 500 < 20, rng.normal(0, 3, N_ROWS).round()]
    assert not len(find_stuck_rows(Rows.of(np.column_stack([*channels, rng.laplace(size=N_ROWS)]))))


@pytest.mark.filterwarnings("ignore::lowdim.DataWarning")
@pytest.mark.parametrize("method", ["ica", "fast-ica"])
def test_a_table_with_a_zeroed_segment_is_unmixed(rng, method):
    sources = rng.laplace(size=(6000, 4))
    signals = sources @ rng.normal(size=(4, 4)) + [300, -200, 100, 50]
    signals[:60] = 0
    table = pd.DataFrame(signals).add_prefix("channel_")
    estimated = lowdim.fit(table, method).encode(table[60:]).to_numpy()
    assert np.abs(np.corrcoef(sources[60:].T, estimated.T)[:4, 4:]).max(axis=1).min() > 0.98
