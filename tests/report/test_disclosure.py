"""No file that lowdim writes for sharing contains an identifier, unless the user names its column."""

import copy
import io
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import lowdim
from lowdim.cli.main import main
from tests.reference import curved
from tests.report.pages import blocks

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")


@pytest.fixture(autouse=True)
def omit_plotly_library(monkeypatch):
    monkeypatch.setattr("plotly.offline.get_plotlyjs", lambda: "library")


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_command(line):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        printed = capsys.readouterr()
        assert stopped.value.code == 0, printed.err
        return printed.out

    return run_command


def make_table():
    """Every value that must not be disclosed contains `secret`."""
    rows = np.arange(200)
    table = pd.DataFrame(curved(200)[:, :4], columns=list("abcd")).assign(
        name=[f"secret person {row}" for row in rows],
        contact=[f"secret{row % 50}@example.org" for row in rows],
        status=np.where(rows % 2, "open", "closed"),
        kind=np.where(curved(200)[:, 0] > 0, "upper", "lower"),
    )
    table.loc[::9, "b"], table.loc[7, "a"] = np.nan, 1000
    table.loc[7, "status"] = "left a secret message for her"
    return table


@pytest.mark.parametrize(
    "command",
    [
        "fit table.csv --method pca --dim 2 --exclude kind -o saved --report",
        "compare table.csv --methods pca,random-projection --dim 2 -o saved --report",
        "anomalies table.csv -o out.csv --save saved --report",
        "impute table.csv -o out.csv --time 0.2 --save saved --report",
        "classify table.csv --label kind -o out.csv --time 0.2 --save saved --report",
        "denoise table.csv --model model -o out.csv --report",
        "report model table.csv -o",
        "units model table.csv -o",
    ],
)
def test_commands_show_identifiers_only_with_label_by(run_cli, command):
    make_table().to_csv("table.csv", index=False)
    run_cli("fit table.csv --method pca --dim 2 -o model")
    run_cli(f"{command} default.html")
    saved = "saved" if "saved" in command else "model"
    assert "secret" not in Path("default.html").read_text() + run_cli(f"info {saved} --json")
    assert b"secret" not in Path(saved).read_bytes()
    run_cli(f"{command} labeled.html --label-by name")
    labeled = Path("labeled.html").read_text()
    assert "secret person" in labeled
    assert "@example.org" not in labeled
    assert "secret message" not in labeled


@pytest.mark.parametrize(
    "fit_table",
    [
        lambda table: lowdim.fit(table, "pca", 2, exclude=["name", "status"]),
        lambda table: lowdim.compare(table, 2, methods=["pca"]),
        lambda table: lowdim.AnomalyDetector().fit(table),
        lambda table: lowdim.Imputer(max_time=0.2).fit(table),
        lambda table: lowdim.FewLabelClassifier(max_time=0.2).fit(table, "kind"),
    ],
)
def test_pickles_and_copies_hold_no_identifier(fit_table):
    fitted = fit_table(make_table().set_axis([f"secret row {row}" for row in range(200)]))
    joblib.dump(fitted, buffer := io.BytesIO())
    assert b"secret" not in buffer.getvalue() + pickle.dumps(fitted) + pickle.dumps(copy.deepcopy(fitted))


def test_a_pickled_model_holds_no_training_row():
    table = make_table()
    model = lowdim.fit(table, "pca", 2, exclude="kind")
    restored = pickle.loads(pickle.dumps(model))
    assert restored.examples() is None
    assert b"upper" not in pickle.dumps(model)
    pd.testing.assert_frame_equal(restored.encode(table), model.encode(table))
    assert {"a", "status", "kind"} <= {column["name"] for column in blocks(model.report())["map"]["columns"]}
    assert "secret" not in model.sample(500).to_csv()


def test_label_by_names_an_index_or_a_fitted_column():
    model = lowdim.fit(make_table().set_index("name"), "pca", 2, exclude="status")
    assert "secret" not in model.report().json
    assert "name: secret person 7" in model.report(label_by="name").json
    assert "kind: " in str(blocks(model.report(label_by="kind"))["worst-rows"])
    assert "secret person 7" in lowdim.plot_codes(model, label_by="name").to_json()
    with pytest.raises(lowdim.InputError, match=r"--label-by names 'nmae'\. Choose from"):
        model.report(label_by="nmae")
    with pytest.raises(lowdim.InputError, match="only one of them"):
        model.report(label_by="name", rows=False)


def test_image_file_names_are_shown_only_with_label_by(run_cli, rng):
    Path("images").mkdir()
    for index in range(4):
        Image.fromarray(rng.integers(99, size=(24, 24), dtype=np.uint8)).save(f"images/secret{index}.png")
    for command in ("fit images --method pca --dim 2 -o model", "denoise images/secret0.png -o out.png"):
        run_cli(f"{command} --report default.json")
        run_cli(f"{command} --report labeled.json --label-by file")
        assert b"secret" not in Path("default.json").read_bytes() + Path("model").read_bytes()
        assert "secret0.png" in Path("labeled.json").read_text()


@pytest.mark.parametrize(("method", "options"), [("lsa", {}), ("masked-autoencoder", {"max_epochs": 1})])
def test_text_models_hold_no_identifier_and_show_no_document(method, options, tmp_path):
    topics = ["The parcel was late", "My invoice is wrong", "The battery was empty"]
    documents = [f"{topics[row % 3]}, write to secret{'abcde'[row % 5]}@example.org" for row in range(60)]
    documents[:4] = ["My account 88213007 is locked, call 415-555-0173"] * 4
    model = lowdim.fit(documents, method, 2 if method == "lsa" else 16, **options)
    model.save(tmp_path / "model")
    figure = lowdim.plot_unit(lowdim.top_stimuli(model, documents))
    shared = (tmp_path / "model").read_bytes() + pickle.dumps(model)
    shared += (model.report().json + figure.to_json()).encode()
    for private in (b"secret", b'"88213007', b" 88213007", b'"0173"', b"555-0173", b"parcel was late"):
        assert private not in shared
    assert b"parcel" in shared
    assert "write to" in model.report(label_by="text").json
