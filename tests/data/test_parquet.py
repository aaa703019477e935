"""Columns that Parquet files describe without storing them, and legacy timestamps."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import lowdim
from lowdim.core import parquet

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.normal(size=(600, 3)), columns=["a", "b", "c"])


def encode_path(path, **options):
    return lowdim.fit(path, "pca", 2, **options).encode(path)


@pytest.mark.parametrize("index", [pd.RangeIndex(1000, 1600, name="patient"), pd.RangeIndex(1200, 0, -2)])
def test_range_index_is_written_back(frame, index, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_ELEMENTS_PER_BATCH", 1)
    frame.set_axis(index).to_parquet(tmp_path / "in.parquet", row_group_size=280)
    assert encode_path(tmp_path / "in.parquet").column(0).to_pylist() == list(index)
    lowdim.Imputer().fit(tmp_path / "in.parquet").write(tmp_path / "in.parquet", tmp_path / "out.parquet")
    assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), frame.set_axis(index), check_exact=True)
    assert lowdim.scan(tmp_path / "in.parquet").shape == (600, 3)


@pytest.mark.parametrize("resets_index", [False, True])
def test_row_positions_add_no_column(frame, resets_index, tmp_path):
    for number, part in enumerate([frame[:200], frame[200:]]):
        (part.reset_index(drop=True) if resets_index else part).to_parquet(tmp_path / f"{number}.parquet")
    assert encode_path(tmp_path).column_names == ["code_0", "code_1"]


def test_range_index_and_stored_index_are_one_column(frame, tmp_path):
    frame[:200].to_parquet(tmp_path / "0.parquet")
    frame.loc[[*range(300, 400), 500]].to_parquet(tmp_path / "1.parquet")
    assert encode_path(tmp_path).column(0).to_pylist() == [*range(200), *range(300, 400), 500]


@pytest.mark.parametrize("pattern", ["", "/**/*.parquet", "/site=*"])
def test_partition_keys_are_columns(frame, pattern, tmp_path):
    sites = ["North / East", "a=b", "00501", None]
    frame = frame.assign(site=sites * 150, year=np.repeat([2023, 2024], 300))
    pq.write_to_dataset(pa.table(frame), tmp_path / "data", partition_cols=["site", "year"])
    (tmp_path / "data" / "_SUCCESS").touch()
    path = f"{tmp_path / 'data'}{pattern}"
    lowdim.AnomalyDetector().fit(path).write(path, tmp_path / "out.parquet")
    actual = pd.read_parquet(tmp_path / "out.parquet")[frame.columns]
    assert_frame_equal(
        *(each.sort_values("a", ignore_index=True) for each in (actual, frame)), check_exact=True
    )


def test_directories_above_the_root_are_not_partitions(frame, tmp_path):
    (directory := tmp_path / "run=3").mkdir()
    frame.to_parquet(directory / "part.parquet")
    assert encode_path(directory).column_names == encode_path(directory / "part.parquet").column_names
    assert lowdim.fit(directory, "pca", 2).estimator.n_features_in_ == 3


def test_delta_table_is_rejected(frame, tmp_path):
    frame.to_parquet(tmp_path / "part.parquet")
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(lowdim.InputError, match="Delta Lake"):
        encode_path(tmp_path)


@pytest.mark.parametrize(
    "last",
    [datetime.datetime(9999, 12, 31, 23, 59, 59, 999), datetime.datetime(1, 1, 1), pd.Timestamp(10**18 + 1)],
)
def test_int96_timestamps_are_exact(frame, last, tmp_path):
    unit = "ns" if isinstance(last, pd.Timestamp) else "us"
    times = pa.array([datetime.datetime(2020, 1, 1)] * 598 + [None, last], pa.timestamp(unit))
    table = pa.table(frame).append_column("end", times)
    for number in (0, 1):
        options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
        pq.write_table(table.slice(300 * number, 300), tmp_path / f"{number}.parquet", **options)
    assert encode_path(tmp_path, exclude="end")["end"].to_pylist() == times.to_pylist()
