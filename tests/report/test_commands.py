"""`lowdim report`, the jobs' `--report`, and what `--no-rows` keeps out."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import lowdim
from lowdim.cli.main import main
from tests.corpus import stories
from tests.reference import curved, sprites
from tests.report.pages import blocks, cell_texts


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X = curved(120)
    table = pd.DataFrame(X[:, :3].round(3), columns=list("abc")).assign(
        name=[f"secret {at}" for at in range(120)],
        kind=np.where(X[:, 3] > 0, "secret-up", "secret-down"),
        town=np.array(["north", "south", "secretville"])[np.arange(120) % 2 + (np.arange(120) == 5)],
    )
    table.loc[7, "a"], table.loc[::9, "b"] = 765432, np.nan
    table.to_csv("table.csv", index=False)
    Path("texts.txt").write_text("\n".join(f"{text} secret" for text in stories(40)[0]), encoding="utf-8")
    np.save("images.npy", sprites(40, 0, side=8)[0])
    np.save("signals.npy", np.random.default_rng(0).laplace(size=(3000, 2)) @ [[3, 1], [1, -1]])
    Image.fromarray(np.random.default_rng(0).integers(100, 120, (24, 24), dtype=np.uint8)).save("secret.png")

    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        printed = capsys.readouterr()
        assert stopped.value.code == 0, printed.err
        return printed.out

    return run


@pytest.mark.parametrize(
    ("line", "block", "has_secrets"),
    [
        ("fit table.csv --method pca --dim 2 -o m", "map", True),
        ("fit texts.txt --method lsa --dim 2 -o m", "top-words", True),
        ("fit images.npy --method pca --dim 2 -o m", "atoms", False),
        ("anomalies table.csv -o out.csv", "top-rows", True),
        ("impute table.csv -o out.csv --time 0.2", "fills", True),
        ("classify table.csv --label kind -o out.csv --time 0.2", "doubts", True),
        ("separate signals.npy -o out.npy --rate 100", "sources", False),
        ("denoise secret.png -o out.png", "image-0", False),
    ],
)
def test_no_rows_leaves_out_all_that_could_give_one_away(run, line, block, has_secrets, monkeypatch):
    monkeypatch.setattr("plotly.offline.get_plotlyjs", lambda: "library")  # which has every number in it
    assert "which shows rows of the data" in run(f"{line} --report full.html")
    assert "which holds no rows of the data." in run(f"{line} --report bare.html --no-rows")
    full, bare = (Path(name).read_text(encoding="utf-8") for name in ("full.html", "bare.html"))
    assert f'id="{block}"' in full
    assert f'id="{block}"' not in bare
    assert "secret" in full or not has_secrets
    assert not re.search(
        r"(?i)secret|north|765432|7\.654e|data:image|row \d+\b(?! values)|data-draw=.map", bare
    )


def test_the_report_command(run):
    run("fit table.csv --method pca --dim 2 -o m")
    assert "no rows of the data, but shows labels" in run("report m -o alone.html")
    pd.DataFrame({"group": ["x", "y"] * 60}).to_csv("labels.csv", index=False)
    assert json.loads(run("report m table.csv -o r.json --label labels.csv --json"))["holds_rows"]
    assert '"name": "group"' in Path("r.json").read_text(encoding="utf-8")
    run("denoise table.csv --model m -o out.csv --report r.json")
    assert json.loads(Path("r.json").read_bytes())["findings"][0].startswith("Denoising removed")
    run("anomalies table.csv -o out.csv --save detector")
    assert "is flagged" in run("report detector -o r.html")
    with pytest.raises(AssertionError, match="would replace"):
        run("report m table.csv -o m")


def test_the_jobs_report_what_they_write(run, rng):
    X = np.outer(rng.normal(size=200), [1, 2, 3, 4]) + 0.01 * rng.normal(size=(200, 4))
    detector = lowdim.AnomalyDetector().fit(X)
    X[41, 2] += 5
    report = lowdim.make_report(detector, X)
    assert report.as_dict()["facts"]["flagged_rows"] == (detector.predict(X) < 0).sum()
    row, _, reasons = cell_texts(blocks(report)["top-rows"])[0]
    assert (row, reasons.strip()) == ("row 42", "\n".join(map(str, detector.explain(X[[41]])[0])))

    table = pd.DataFrame({"x": X[:40, 0], "y": X[:40, 1], "day": pd.date_range("2020-01-01", periods=40)})
    table.loc[3, "y"], table.loc[3, "day"] = np.nan, None
    imputer = lowdim.Imputer(max_time=0.2).fit(table)
    filled, shown = imputer.transform(table), cell_texts(blocks(lowdim.make_report(imputer, table))["fills"])
    assert [cell for _, cell in shown[1:]] == [f"→ {filled.y[3]:.4g}", f"→ {filled.day[3]}"]


def test_a_spike_shows_in_a_long_source(rng, tmp_path):
    sources = rng.uniform(-1, 1, (20_000, 2))
    sources[12_345, 1] = 30
    signals = sources @ [[2, 1], [1, -1]]
    figure = lowdim.plot_sources(lowdim.separate(signals, tmp_path / "out.npy"), signals, rate=100)
    trace = max(figure.data, key=lambda trace: np.ptp(trace.y) / np.std(trace.y))
    assert np.abs(trace.y - np.median(trace.y)).argmax() * trace.dx == pytest.approx(123.45, abs=trace.dx)
