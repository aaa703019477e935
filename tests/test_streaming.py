"""What takes another route when the data is too large to hold, with the limits turned down."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim.core.shards import _NpyShard
from tests.reference import curved

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")


def scanned(folder, values):
    for number, part in enumerate(np.array_split(values, 3)):
        np.save(folder / f"part-{number}.npy", part)
    return lowdim.scan(folder / "part-*.npy")


def test_kernel_pca_fits_a_sample_and_codes_every_row(tmp_path, monkeypatch):
    monkeypatch.setattr("lowdim.linear.kernel.pca._MOST_STREAMED_ROWS", 300)
    model = lowdim.KernelPCA(2)
    with pytest.warns(lowdim.DataWarning, match="sample of 300 rows"):
        codes = model.fit_transform(scanned(tmp_path, X := curved(900)))
    assert len(model.eigenvectors_) == 300
    assert_allclose(codes, model.transform(X), atol=1e-9)


def test_gaps_in_many_rows_start_from_a_sample(tmp_path, monkeypatch, rng):
    monkeypatch.setattr("lowdim.linear.gaps.MOST_MARKED_ROWS", 200)
    X = np.where(rng.random((900, 12)) < 0.03, np.nan, curved(900))
    found, wanted = (lowdim.PCA(2, tol=1e-8).fit(data) for data in (scanned(tmp_path, X), X))
    assert_allclose(found.components_, wanted.components_, atol=1e-4)


def test_tokens_are_learned_from_disk(tmp_path, monkeypatch, rng):
    monkeypatch.setattr("lowdim.neural.masked.documents._MOST_HELD_CELLS", 100)
    runs = rng.integers(8, size=(900, 1)) + np.arange(6)
    runs[::3, 4:] = -1
    model = lowdim.MaskedAutoencoder(4, vocabulary_size=13, hidden=32, batch_size=32, max_epochs=6)
    model.fit(scanned(tmp_path, runs))
    counts = np.bincount(runs[runs >= 0]) + 0.5
    assert_allclose(model.mean_, counts / counts.sum())
    assert model.fill([[3, 4, 0, 6]], [[False, False, True, False]]) == [[3, 4, 5, 6]]


def test_counts_can_stay_on_disk(tmp_path, monkeypatch, rng):
    counts = rng.multinomial(60, rng.dirichlet(np.ones(120)), 900)  # equal totals, so any sample's is typical
    scanned(tmp_path, counts)
    wanted = lowdim.fit(tmp_path / "part-*", "pca", 2, scale="counts")
    monkeypatch.setattr("lowdim.data.codecs.counts._MOST_KEPT_COUNTS", 1000)
    reads, read = [], _NpyShard.read
    monkeypatch.setattr(_NpyShard, "read", lambda *given: reads.append(given) or read(*given))
    found = lowdim.fit(tmp_path / "part-*", "pca", 2, scale="counts")
    assert sum(stop - start for _, start, stop, _ in reads) > 3 * len(counts)
    assert_allclose(found.estimator.explained_variance_, wanted.estimator.explained_variance_, rtol=1e-3)


@pytest.mark.parametrize(
    ("given", "output", "drop"),
    [
        ("mix-*.wav", "sources.wav", None),
        ("mix-0.wav", "clean.wav", [0]),
        ("part-*.npy", "sources.npy", None),
        ("table.csv", "clean.csv", [0]),
        ("table.parquet", "sources.wav", None),
    ],
)
def test_a_long_recording_is_separated_as_a_short_one_is(tmp_path, monkeypatch, rng, given, output, drop):
    X = (rng.laplace(size=(9000, 3)) @ rng.normal(size=(3, 3)) / 40).round(4)
    soundfile.write(tmp_path / "mix-0.wav", X[:, :2], 100)
    soundfile.write(tmp_path / "mix-1.wav", X[:-5, 2], 100)
    scanned(tmp_path, X)
    table = pd.DataFrame(X, columns=list("abc")).assign(time=np.arange(9000) / 100, flat=1, who="me")
    table.to_csv(tmp_path / "table.csv", index=False)
    table.to_parquet(tmp_path / "table.parquet")

    def result(name):
        found = lowdim.separate(tmp_path / given, path := tmp_path / name, drop=drop)
        if path.suffix == ".csv":
            return found, pd.read_csv(path).set_index("who").to_numpy()
        return found, np.load(path) if path.suffix == ".npy" else soundfile.read(path)[0]

    short, wanted = result(f"short-{output}")
    monkeypatch.setattr("lowdim.data.signals.tracks._MOST_HELD_CELLS", 1000)
    monkeypatch.setattr("lowdim.data.signals.tracks._BLOCK_CELLS", 1000)
    long, found = result(f"long-{output}")
    assert (long.channels, long.rate, long.n_samples) == (short.channels, short.rate, short.n_samples)
    assert_allclose(found, wanted, atol=1e-4)


def test_jobs_write_the_same_table_however_it_is_cut_up(tmp_path):
    table = pd.DataFrame(curved(300, 4), columns=list("abcd")).assign(id=np.arange(300))
    for number, (start, stop) in enumerate([(0, 7), (7, 200), (200, 300)]):
        table[start:stop].to_parquet(tmp_path / f"part-{number}.parquet", index=False)
    detector = lowdim.AnomalyDetector().fit(table)
    added = detector.write(tmp_path / "part-*", tmp_path / "scores.parquet")
    written = pd.read_parquet(tmp_path / "scores.parquet")
    assert_array_equal(written[table.columns], table)
    assert_allclose(written["anomaly_score"], -detector.score_samples(table))
    assert_array_equal(written["anomaly_score"], added["anomaly_score"])
