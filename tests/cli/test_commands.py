import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lowdim
from lowdim.cli import printing
from lowdim.cli.main import main
from tests.corpus import TOPICS, stories
from tests.forms import orders
from tests.processes import python, torchrun
from tests.reference import curved


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in a folder of sample files, and give its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", curved(400))
    orders().to_csv("orders.csv", index=False)

    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        return stopped.value.code, *capsys.readouterr()

    return run


def test_the_main_job(run):
    code, out, _ = run(
        "fit rows.npy --dim 2 -o m.lowdim --report m.html --set hidden=32,32 --set max_epochs=60"
    )
    assert code == 0
    assert all(part in out for part in ("PCA", "Kept the autoencoder", "80 held-out rows", "time to fit"))
    assert (
        run("encode m.lowdim rows.npy -o codes.parquet")[0]
        == run("decode m.lowdim codes.parquet -o back.npy")[0]
        == 0
    )
    assert_allclose(np.load("back.npy"), lowdim.load("m.lowdim").estimator.reconstruct(curved(400)))
    facts = json.loads(run("info m.lowdim --json")[1])
    assert (facts["method"], facts["n_components"], facts["parameters"]["hidden"]) == (
        "autoencoder",
        2,
        [32, 32],
    )


def test_a_table_with_its_notes_and_guesses(run):
    _, _, err = run("fit orders.csv --method pca -o m.lowdim --categorical returns --exclude change")
    assert err == "Note: Left out of the fit and carried to the output, as identifier: 'order'.\n"
    lines = [line.split() for line in run("info m.lowdim")[1].splitlines()]
    assert ["change", "left", "out", "excluded"] in lines
    assert ["returns", "category"] in [line[:2] for line in lines]
    run("encode m.lowdim orders.csv -o codes.csv")
    run("decode m.lowdim codes.csv -o back.csv")
    back, given = pd.read_csv("back.csv"), pd.read_csv("orders.csv")
    assert back.dtypes.equals(given.dtypes)
    assert back[["order", "change"]].equals(given[["order", "change"]])


def test_a_saved_estimator_works_as_a_model(run):
    pca = lowdim.PCA(2).fit(curved(400))
    pca.save("pca.lowdim")
    run("encode pca.lowdim rows.npy -o codes.npy")
    assert_allclose(np.load("codes.npy"), pca.transform(curved(400)))
    assert "PCA(n_components=2)" in run("info pca.lowdim")[1]


def test_the_demo(run, tmp_path):
    assert "Kept the autoencoder" in run("demo")[1]
    assert np.load("lowdim-demo/back.npy").shape == (1797, 8, 8)
    page = (tmp_path / "lowdim-demo/report.html").read_text(encoding="utf-8")
    assert all(part in page for part in ("Learning curve", "learned without &#39;digit&#39;"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv -o out", "absent.csv does not exist"),
        ("fit cut.npy -o out", "Cannot read cut.npy"),
        ("fit infinite.npy -o out", "infinite.npy: The value at row 7, column 1"),
        ("fit rows.npy -o out --dim 99", "--dim 99 is more than"),
        ("fit rows.npy -o out --time 0", "--time must be"),
        ("fit rows.npy -o out --method kernel_PCA", "Did you mean 'kernel-pca'?"),
        ("fit rows.npy -o out.csv", "Name it out.lowdim"),
        ("impute rows.npy -o new.csv --save out.csv", "Name it out.lowdim"),
        ("fit rows.npy -o out --report out.csv", "Name it out.html"),
        ("report m.lowdim rows.npy -o out.csv", "Name it out.html"),
        ("report m.lowdim rows.npy -o out.html --label kind", "no column 'kind'"),
        ("fit - -o out", "is a pipe"),
        ("fit rows.npy -o out --set depth", "NAME=VALUE"),
        ("fit rows.npy -o out --report nowhere/r.html", "the folder nowhere does not exist"),
        ("fit rows.npy -o out --report out", "would replace"),
        ("fit rows.npy -o rows.npy", "Name it rows.lowdim"),
        ("encode m.lowdim infinite.npy -o out.csv", "infinite.npy: The value at row 7, column 1"),
        ("encode m.lowdim narrow.npy -o out.csv", "narrow.npy has 3 columns, but the model was fitted on 12"),
        ("encode m.lowdim orders.csv -o out.csv", "orders.csv has 7 columns"),
        ("encode m.lowdim *.npy -o rows.npy", "would replace"),
        ("encode cut.lowdim rows.npy -o out.csv", "cut.lowdim is damaged or cut short"),
        ("encode rows.npy m.lowdim -o out.csv", "rows.npy is not a lowdim model. The model"),
        ("decode m.lowdim narrow.npy -o out.csv", "3 columns of codes, but this model's codes have 2"),
        ("info .", "is a folder"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(run, tmp_path, line, message):
    lowdim.fit("rows.npy", "pca", 2).save("m.lowdim")
    np.save("narrow.npy", curved(9)[:, :3])
    np.save("infinite.npy", np.where(np.arange(120).reshape(10, 12) == 85, np.inf, curved(10)))
    for cut, whole in (("cut.npy", "rows.npy"), ("cut.lowdim", "m.lowdim"), ("out.csv", "orders.csv")):
        (tmp_path / cut).write_bytes((tmp_path / whole).read_bytes()[:-9])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, _, err = run(line)
    assert code == 1
    assert err.startswith("Error: ")
    assert err.count("\n") == 1
    assert message in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_unquoted_glob_gets_advice(run):
    code, _, err = run("fit rows.npy orders.csv -o m")
    assert (code, "Too many arguments: 'orders.csv'" in err, "in quotes" in err) == (2, True, True)


def test_help_has_an_example_and_sets_the_rarer_options_apart(run):
    titles = [line for line in run("fit -h")[1].splitlines() if line.endswith(":")]
    assert titles[:4] == ["Example:", "Arguments:", "Options:", "Columns and rows:"]
    assert "Columns and rows:" not in run("info -h")[1]


def test_json_is_strict(capsys):
    printing.show({"a": np.float32(0.5), "b": [np.nan, -np.inf], "c": np.arange(2)}, [], as_json=True)
    assert json.loads(capsys.readouterr().out) == {"a": 0.5, "b": [None, None], "c": [0, 1]}


_IN_TURN = """
import sys
from lowdim.cli.main import main
for line in sys.argv[1:]:
    try:
        main(line.split())
    except SystemExit as ending:
        print("ended", ending.code, *sys.modules)
"""


def test_commands_load_only_what_they_need(run):
    lines = ["--help"]
    for data in ("rows.npy", "orders.csv"):
        lines += [f"fit {data} --method pca -o m", f"encode m {data} -o c.parquet", "info m"]
    printed = [
        line.split() for line in python("-c", _IN_TURN, *lines).splitlines() if line.startswith("ended")
    ]
    assert [words[1] for words in printed] == ["0"] * len(lines)
    assert not {*printed[0]} & {"numpy", "sklearn"}
    assert not {*printed[-1]} & {"torch", "numba", "plotly"}


def test_under_torchrun_one_worker_writes_what_one_process_would(run):
    out = torchrun("-m", "lowdim", "fit", "rows.npy", "--method", "pca", "--dim", "3", "-o", "m.lowdim")
    assert out.count("Wrote m.lowdim") == 1
    assert_allclose(
        lowdim.load("m.lowdim").estimator.components_, lowdim.PCA(3).fit(curved(400)).components_, atol=1e-9
    )


def test_long_work_shows_progress_unless_quiet(run, monkeypatch):
    monkeypatch.setattr("lowdim.core.progress._QUIET_SECONDS", 0)
    assert "Autoencoder: " in run("fit rows.npy --dim 2 -o m.lowdim --set max_epochs=3")[2]
    assert run("fit rows.npy --dim 2 -o m.lowdim --set max_epochs=3 --quiet")[2] == ""


def test_text_from_lines_folders_and_tables(run, tmp_path):
    texts = stories(60)[0]
    (tmp_path / "news.txt").write_text("\n".join(texts))
    (tmp_path / "news").mkdir()
    for number, text in enumerate(texts):
        (tmp_path / f"news/{number}.txt").write_text(text)
    pd.DataFrame({"n": range(60), "body": texts}).to_csv("table.txt", sep="\t", index=False)
    for data, carried in (
        ("news.txt", []),
        ("news", ["file"]),
        ("news/*.txt", ["file"]),
        ("table.txt", ["n"]),
    ):
        assert "top words" in run(f"fit {data} --dim 3 -o m --report r.html")[1]
        assert run(f"encode m {data} -o codes.csv")[0] == run("decode m codes.csv -o words.txt")[0] == 0
        codes = pd.read_csv("codes.csv")
        assert list(codes)[:-3] == carried
        assert_allclose(codes.iloc[:, -3:], lowdim.fit(texts, "lsa", 3).encode(texts), atol=1e-5)
        assert set((tmp_path / "words.txt").read_text().splitlines()[1].split()) == set(TOPICS[1])
    assert "holds words of the data" in run("info m")[1]
    assert json.loads(run("info m --json")[1])["top_words"] == lowdim.load("m").top_words()
    assert "would replace" in run("encode m news -o news/3.txt")[2]
    for job in ("anomalies", "impute", "classify --label a", "separate"):
        assert "news.txt is text" in run(f"{job} news.txt -o out.csv")[2]


def test_sample_from_a_saved_estimator(run):
    pca = lowdim.PCA(2).fit(curved(400))
    pca.save("pca.lowdim")
    assert run("sample pca.lowdim -n 7 --seed 3 -o new.npy")[1] == "Wrote 7 samples to new.npy.\n"
    assert_allclose(np.load("new.npy"), pca.sample(7, 3))
