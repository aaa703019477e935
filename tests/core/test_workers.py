from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim.core.board import shared_board
from tests.processes import torchrun
from tests.reference import curved


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("job")


def write_tables(folder):
    """Uneven shards, one of them empty, sorted so that each worker meets other labels."""
    table = pd.DataFrame(curved(600, 4), columns=list("abcd"))
    table["kind"] = np.repeat(["low", "mid", "high"], [250, 100, 250])
    table["id"] = np.arange(600)
    for number, (start, stop) in enumerate([(0, 0), (0, 500), (500, 600)]):
        table[start:stop].to_parquet(folder / f"table-{number}.parquet", index=False, row_group_size=130)
    table.assign(kind=[*table["kind"][:100], "new", *table["kind"][101:]]).to_csv(
        folder / "table.csv", index=False
    )
    table.assign(a=[*table["a"][:-1], np.inf]).to_parquet(folder / "infinite.parquet")


@pytest.fixture(scope="module")
def job(folder):
    rng = np.random.default_rng(0)
    data = {"wide": rng.normal(size=(701, 250)) / np.arange(1, 251) + 100, "new": curved(200, seed=9)}
    data |= {"one": data["wide"][:1], "gaps": np.where(rng.random((300, 12)) < 0.1, np.nan, curved(300))}
    data |= {"curved-0": curved(900), "curved-1": curved(100, seed=3), "infinite": curved(10)}
    data["infinite"][9, 2] = np.inf
    data |= {"single": curved(1), "sources": rng.laplace(size=(900, 3)) @ rng.normal(size=(3, 3))}
    write_tables(folder)
    lowdim.PCA(2).fit(data["curved-0"]).save(folder / "curved.lowdim")
    (folder / "first" / "out").mkdir(parents=True)
    (folder / "second").mkdir()
    for name, values in data.items():
        np.save(folder / f"{name}.npy", values)
    data["printed"] = torchrun(Path(__file__).with_name("worker_script.py"), folder, with_errors=True)
    return data, [dict(np.load(folder / f"results-{rank}.npz")) for rank in range(2)]


def test_distributed_fits_equal_one_process(job):
    data, results = job
    pca = lowdim.PCA(3).fit(data["wide"])
    expected = dict.fromkeys(("gram", "krylov", "partial"), pca.transform(data["wide"]))
    expected |= {
        "svd": lowdim.TruncatedSVD(3).fit_transform(data["wide"]),
        "one row": pca.transform(data["one"]),
    }
    expected["gaps"] = lowdim.PCA(2).fit_transform(data["gaps"])
    expected["ica"] = lowdim.ICA().fit_transform(data["sources"])
    for result in results:
        for name, codes in expected.items():
            assert_allclose(result[name], codes, atol=1e-5 if name == "ica" else 1e-6, err_msg=name)


def test_sums_of_every_size_are_right(job):
    assert max(result[f"sum {step}"] for result in job[1] for step in range(6)) < 1e-6


def test_workers_on_different_machines_share_no_memory(tmp_path):
    elsewhere = iter([[tmp_path / "on-another-machine", None], [True, False]])
    assert shared_board(1, 2, lambda _: next(elsewhere)) is None


def test_workers_train_one_autoencoder(job):
    data, (first, second) = job
    assert_array_equal(first["epochs"], second["epochs"])
    assert_array_equal(first["timed"], second["timed"])
    pca_error = lowdim.PCA(2).fit(data["curved-0"]).reconstruct(data["new"]) - data["new"]
    assert ((first["epochs"] - data["new"]) ** 2).sum() < 0.1 * (pca_error**2).sum()


def test_a_plain_fit_on_one_worker_does_not_communicate(job):
    data, results = job
    assert_allclose(results[0]["alone"], lowdim.PCA(3).fit(data["wide"]).components_, atol=1e-10)


def test_a_bad_cell_on_one_worker_stops_both(job):
    assert all("row 9, column 2" in str(result["error"]) for result in job[1])


@pytest.mark.parametrize("bottleneck", ["l1", "kl"])
def test_workers_steer_one_sparsity(job, bottleneck):
    assert_array_equal(*(result[bottleneck] for result in job[1]))


def test_commands_share_the_reading_and_only_the_first_worker_writes(job, folder):
    for result in job[1]:
        assert result["exits"].tolist() == [0] * 7 + [1] * 3
        assert 300 <= result["parsed in the fit"] < 400  # its half, and the first rows for a pilot mean
        assert result["parsed in encoding"] == 300
    assert not list((folder / "second").iterdir())
    assert not [
        file
        for file in (folder / "first" / "out").iterdir()
        if "never" in file.name or "partial" in file.name
    ]
    assert job[0]["printed"].count("Wrote the codes of 600 rows to out/codes.parquet") == 1


@pytest.mark.filterwarnings("ignore::lowdim.DataWarning")
def test_commands_write_what_one_process_would(job, folder):
    out, alone = folder / "first" / "out", lowdim.fit(folder / "table-*.parquet", "pca", 3)
    codes = alone.encode(folder / "table-*.parquet")
    tables = {"codes": codes, "back": alone.decode(codes), "from-csv": alone.encode(folder / "table.csv")}
    for name, table in tables.items():
        pd.testing.assert_frame_equal(pd.read_parquet(out / f"{name}.parquet"), table.to_pandas(), atol=1e-9)
    pca = lowdim.load(folder / "curved.lowdim")
    assert_allclose(np.load(out / "codes.npy"), pca.transform(lowdim.scan(folder / "curved-*")), atol=1e-12)
    assert_allclose(np.load(out / "single.npy"), pca.transform(job[0]["single"]), atol=1e-12)


def test_the_first_worker_reports_what_another_found_by_its_own_row(job):
    printed = job[0]["printed"]
    assert "column 'kind', row 101 of the data: 'new' is a label that the fit did not see" in printed
    assert "infinite.npy: The value at row 9, column 2" in printed
    assert "column 'a', row 600 of the data: the value is infinite" in printed
