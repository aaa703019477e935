from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import lowdim
from lowdim.core import batches, spool, threads
from lowdim.core.layout import ColumnGroup, Layout
from lowdim.core.rows import Rows
from lowdim.core.sources import dense

X = np.arange(3000.0).reshape(1000, 3)


@pytest.fixture(params=["array", "sparse", "memory map", "npy", "parquet", "parquet lists"])
def rows(request, tmp_path):
    if request.param in ("array", "sparse"):
        return Rows.of(sparse.csr_array(X) if request.param == "sparse" else X)
    if request.param == "memory map":
        np.save(tmp_path / "all.npy", X)
        return Rows.of(np.load(tmp_path / "all.npy", mmap_mode="r"))
    for index, part in enumerate(np.split(X, [0, 1, 50, 50, 90, 200, 300, 400, 500, 700, 999])[1:]):
        if request.param == "npy":
            np.save(
                tmp_path / f"part-{index}.npy", np.asfortranarray(part) if index % 2 else part.astype(">f8")
            )
            continue
        if request.param == "parquet":
            table = pa.table(dict(zip("abc", part.T, strict=True))).select(list("cab" if index else "abc"))
        else:
            table = pa.table({"a": part[:, 0], "rest": pa.array(list(part[:, 1:]), pa.list_(pa.float64()))})
        pq.write_table(table, tmp_path / f"part-{index}.parquet", row_group_size=37)
    return lowdim.scan(tmp_path / "part-*")


def test_blocks_samples_and_splits(rows):
    assert_array_equal(np.concatenate([dense(block.values) for block in rows.blocks(64)]), X)
    ids = rows.sample_ids(100, seed=3)
    rest, held = rows.split(ids)
    assert_array_equal(dense(held.matrix()), X[ids])
    assert_array_equal(rest.apply(lambda block: dense(block.values), 64), np.delete(X, ids, axis=0))
    inner, _ = rest.split(np.array([0, 1, 899]))
    assert_array_equal(dense(inner.matrix()), np.delete(X, ids, axis=0)[2:-1])


@pytest.mark.parametrize("buffer_bytes", [2400, 2**20])
def test_batches_cover_each_epoch_and_resume(rows, monkeypatch, buffer_bytes):
    monkeypatch.setattr(batches, "_BUFFER_BYTES", buffer_bytes)
    rest, _ = rows.split(np.arange(0, 1000, 10))
    served = np.concatenate([dense(batch) for batch in islice(batches.Batches(rest, 72, seed=1), 25)])
    for epoch in (served[:900], served[900:]):
        assert_array_equal(np.sort(epoch, axis=0), dense(rest.matrix()))
    assert not np.array_equal(served[:900], served[900:])
    assert_array_equal(dense(next(batches.Batches(rest, 72, seed=1, cursor=1080))), served[1080:1152])


def test_batches_mix_a_sorted_file(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_BUFFER_BYTES", 8 * 2000)
    np.save(tmp_path / "sorted.npy", np.linspace(0, 1, 50_000))
    for batch in islice(batches.Batches(lowdim.scan(tmp_path), 500, seed=0), 40):
        assert 0.35 < batch.mean() < 0.65


@pytest.mark.parametrize("n_files", [1, 100])
def test_each_buffer_has_every_class_of_sorted_parquet(tmp_path, monkeypatch, n_files):
    monkeypatch.setattr(batches, "_BUFFER_BYTES", 8 * 1000)
    for number, part in enumerate(np.split(np.arange(20_000) // 200, n_files)):  # one row group each
        pq.write_table(pa.table({"label": part}), tmp_path / f"{number}.parquet")
    for batch in islice(batches.Batches(lowdim.scan(tmp_path), 1000, seed=0), 25):
        counts = np.bincount(batch[:, 0].astype(int), minlength=100)
        assert 8 <= counts.min() <= counts.max() <= 12


def test_parquet_is_still_served_without_room_for_a_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_BUFFER_BYTES", 2400)
    monkeypatch.setattr(spool, "_COPY_MEMORY_BYTES", 1)
    monkeypatch.setattr(spool, "has_room", lambda n_bytes: False)
    pq.write_table(pa.table(dict(zip("abc", X.T, strict=True))), tmp_path / "all.parquet")
    with pytest.warns(lowdim.DataWarning, match="TMPDIR"):
        epoch = next(batches.Batches(lowdim.scan(tmp_path), 100, seed=0))
    assert len(np.unique(epoch)) == 300
    assert np.ptp(epoch) > 2000


def test_a_copy_of_some_rows_changes_no_reading():
    source = spool.Costly(Rows.of(X).source)
    assert source.keep(200, 400)
    assert source.keep(350, 600)
    assert_array_equal(source.take(ids := np.array([0, 199, 200, 399, 400, 600, 999])), X[ids])
    for start, stop in [(0, 1000), (150, 250), (599, 601)]:
        assert_array_equal(np.concatenate(list(source.read(start, stop, 64))), X[start:stop])


def test_the_largest_scores_are_found_in_one_pass(rng, monkeypatch):
    monkeypatch.setattr("lowdim.core.rows._BLOCK_CELLS", 16)
    scores = rng.normal(size=3000)
    ids, found = Rows.of(scores[:, None]).largest(lambda block: block.values[:, 0], 20, 0.5)
    assert_array_equal(ids, np.argsort(-scores)[:20])
    assert_array_equal(found, scores[ids])


def test_empty_shards_of_any_shape_are_skipped(tmp_path):
    np.save(tmp_path / "0.npy", np.empty(0))
    np.save(tmp_path / "1.npy", X.astype(np.float32))
    pq.write_table(pa.table({"nothing": pa.array([], pa.string())}), tmp_path / "2.parquet")
    rows = lowdim.scan(tmp_path)
    assert (rows.shape, rows.dtype) == (X.shape, np.float32)
    with pytest.raises(lowdim.InputError, match="no data"):
        lowdim.scan([tmp_path / "0.npy", tmp_path / "2.parquet"])


def test_streamed_pca_equals_pca_in_memory(tmp_path, rng):
    data = rng.normal(size=(1200, 260)) / np.arange(1, 261) + 1000
    data[900:, 200] += 9 * rng.normal(size=300)
    for index, part in enumerate(np.array_split(data, 5)):
        np.save(tmp_path / f"{index}.npy", part)
    for solver in ("full", "arpack"):
        streamed = lowdim.PCA(4, svd_solver=solver, tol=1e-16).fit(lowdim.scan(tmp_path))
        assert_allclose(streamed.components_, lowdim.PCA(4).fit(data).components_, atol=1e-7)


def test_scan_leaves_out_a_pandas_index_and_reads_nulls_as_missing(tmp_path):
    pd.DataFrame({"a": [1, None], "b": [True, False]}, index=["x", "y"]).to_parquet(tmp_path / "t.parquet")
    rows = lowdim.scan(tmp_path / "t.parquet")
    assert rows.names == ("a", "b")
    assert_array_equal(rows.matrix(), [[1, 1], [np.nan, 0]])


def test_scan_refusals(tmp_path):
    np.save(tmp_path / "a.npy", X)
    np.save(tmp_path / "b.npy", X[:, :2])
    (tmp_path / "cut.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-8])
    pq.write_table(pa.table({"name": ["x"]}), tmp_path / "text.parquet")
    pq.write_table(pa.table({"v": [[1.0], [1.0, 2.0]]}), tmp_path / "ragged.parquet")
    for pattern, message in [
        ("none*.npy", "matches no"),
        ("[ab].npy", "b.npy has rows of shape"),
        ("cut.npy", "Cannot read .*cut.npy"),
        ("text.parquet", "'name' .* not numbers"),
        ("ragged.parquet", "different lengths"),
    ]:
        with pytest.raises(lowdim.InputError, match=message):
            lowdim.scan(tmp_path / pattern)


def test_the_numeric_view_is_one_hot():
    layout = Layout((ColumnGroup("real"), ColumnGroup("category", levels=3), ColumnGroup("binary")))
    view = layout.numeric_view(np.array([[0.5, 2, 1], [np.nan, np.nan, 0]]))
    assert_array_equal(view, [[0.5, 0, 0, 1, 1], [np.nan] * 4 + [0]])


def test_a_thread_limit_is_respected():
    import threading

    used = set()
    with threadpoolctl.threadpool_limits(1):
        threads.for_each(lambda _: threading.get_ident(), range(50), 50, used.add)
    assert used == {threading.get_ident()}
