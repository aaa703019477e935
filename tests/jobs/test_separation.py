import datetime
import json
from pathlib import Path

import edfio
import mne
import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

import lowdim
from lowdim.cli.main import main

N, RATE = 2000, 100
TIMES = np.arange(N) / RATE
_r = np.random.default_rng(0)
SOURCES = np.column_stack([_r.laplace(size=N), np.sin(7 * TIMES), _r.uniform(-1, 1, N)])
SOURCES = (SOURCES - SOURCES.mean(axis=0)) / SOURCES.std(axis=0)
MIXING = np.array([[6, 3, 4], [1, 3, -2], [1, -1, -1.5]])  # a row for each source, the strongest first
X = SOURCES @ MIXING
WITHOUT_FIRST = SOURCES[:, 1:] @ MIXING[1:]
TRIGGER = (np.arange(N) % 200 < 5) * (1 + np.arange(N) // 200)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line that must end with this code, and give all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        before = set(tmp_path.rglob("*"))
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        out, errors = capsys.readouterr()
        assert stopped.value.code == code, errors
        assert not code or set(tmp_path.rglob("*")) == before
        return out if "--json" in line else out + errors

    return run


def assert_alike(found, wanted):
    """Column by column, up to sign and scale."""
    found = np.asarray(found)
    assert found.shape == wanted.shape
    assert min(abs(np.corrcoef(*pair)[0, 1]) for pair in zip(found.T, wanted.T, strict=True)) > 0.99


def write_edf(name, values=X, labels=("Fp1", "Cz", "Oz"), unit="uV"):
    file, signal = (edfio.Bdf, edfio.BdfSignal) if name.endswith("bdf") else (edfio.Edf, edfio.EdfSignal)
    signals = [
        signal(column, RATE, label=label, physical_dimension=unit, prefiltering="HP:1Hz")
        for label, column in zip(labels, values.T, strict=True)
    ]
    signals.insert(1, signal(np.cos(TIMES[::4]), RATE / 4, label="Resp"))
    signals.append(signal(TRIGGER, RATE, label="Status", physical_range=(0, 255), digital_range=(0, 255)))
    file(
        signals,
        patient=edfio.Patient(code="P7"),
        recording=edfio.Recording(startdate=datetime.date(2020, 2, 3)),
        annotations=[edfio.EdfAnnotation(1.5, None, "blink")],
    ).write(name)


def read_edf(name):
    file = (edfio.read_bdf if name.endswith("bdf") else edfio.read_edf)(name, header_encoding="latin-1")
    return file, pd.DataFrame({each.label: each.data for each in file.signals if each.label != "Resp"})


@pytest.mark.parametrize(
    ("name", "subtype"), [("m.wav", "PCM_U8"), ("m.wav", "PCM_16"), ("m.flac", "PCM_24"), ("m.wav", "FLOAT")]
)
def test_audio_keeps_its_rate_format_and_level(run, name, subtype):
    soundfile.write(name, X / 50, 8000, subtype)
    assert "2,000 samples of 3 channels at 8,000 Hz" in run(f"separate {name} -o s.wav")
    sources, rate = soundfile.read("s.wav")
    assert_alike(sources, SOURCES)
    assert_allclose(np.abs(sources).max(axis=0), 0.9, atol=0.01)
    run(f"separate {name} -o c{name} --drop 0")
    assert (rate, soundfile.info(f"c{name}").subtype) == (8000, subtype)
    assert (soundfile.read(f"c{name}")[0] - WITHOUT_FIRST / 50).std() < 0.007


def test_several_files_and_folders(run):
    Path("mics").mkdir()
    soundfile.write("mics/a.wav", X[:, :2] / 50, 8000)
    soundfile.write("mics/b.flac", np.r_[X[:, 2], np.zeros(80)] / 50, 8000, "PCM_24")
    assert "differ in length by up to 0.01 s" in run("separate mics/* -o sources")
    assert_alike(np.transpose([soundfile.read(f"sources/source_{n}.wav")[0][:N] for n in range(3)]), SOURCES)
    assert "also holds 'source_2.wav'" in run("separate mics -o sources --dim 2")
    run("separate mics/a.wav mics/b.flac -o clean --drop 0")
    assert_allclose(soundfile.read("clean/a.wav")[0], WITHOUT_FIRST[:, :2] / 50, atol=0.02)
    assert soundfile.info("clean/b.flac").subtype == "PCM_24"
    assert "would replace an input" in run("separate mics -o mics --drop 0", 1)
    soundfile.write("fast.wav", X[:, 0] / 50, 16000)
    assert "fast.wav is at 16,000 Hz" in run("separate mics fast.wav -o s.wav", 1)
    assert "has 1 channel to separate" in run("separate fast.wav -o s.wav", 1)


@pytest.mark.parametrize("name", ["m.edf", "m.bdf"])
def test_edf_keeps_all_that_was_not_cleaned(run, name):
    write_edf(name)
    Path(name).write_bytes(Path(name).read_bytes().replace(b"uV  ", b"\xb5V  "))
    printed = run(f"separate {name} -o c{name} --drop 0")
    assert all(part in printed for part in ("(another rate): 'Resp'", "triggers): 'Status'"))
    (old, _), (new, values) = read_edf(name), read_edf(f"c{name}")
    size = old.bytes_in_header_record
    assert Path(name).read_bytes()[:size] == Path(f"c{name}").read_bytes()[:size]
    assert new.annotations == old.annotations
    assert_array_equal(new.get_signal("Resp").digital, old.get_signal("Resp").digital)
    assert_allclose(values, np.c_[WITHOUT_FIRST, TRIGGER], atol=1)

    for output in ("s.edf", "s.bdf"):
        run(f"separate {name} -o {output}")
        file, values = read_edf(output)
        assert file.labels == ("source_0", "source_1", "source_2", "Resp", "Status")
        assert (file.annotations, file.patient.code, file.startdate) == (old.annotations, "P7", old.startdate)
        assert_alike(values.iloc[:, :3], SOURCES)
        assert_array_equal(values["Status"], TRIGGER)
    assert list(mne.io.read_raw("s.edf", verbose="error").annotations.description) == ["blink"]
    assert "lacks 'Resp'" in run(f"separate {name} -o s.csv")
    assert_allclose(pd.read_csv("s.csv")["time"], TIMES)
    assert "Choose channels of one rate" in run(f"separate {name} -o s.csv --columns Cz,Resp", 1)


def test_a_cleaned_edf_widens_its_range(run):
    write_edf("fit.edf")
    run("separate fit.edf -o s.edf --save m.lowdim")
    quiet = np.column_stack([X[:, 0], X[:, 1] / 100, X[:, 2]])
    write_edf("new.edf", quiet[:, ::-1], labels=("Oz", "Cz", "Fp1"))
    run("separate new.edf -o c.edf --model m.lowdim --drop 1")
    exact = lowdim.load("m.lowdim").ica.remove(quiet, [1])
    assert np.ptp(exact[:, 1]) > 10 * np.ptp(quiet[:, 1])
    assert_allclose(read_edf("c.edf")[1][["Fp1", "Cz", "Oz"]], exact, atol=0.01)
    write_edf("other.edf", labels=("Fp1", "Pz", "Oz"))
    assert "fitted on: 'Cz'" in run("separate other.edf -o c.edf --model m.lowdim", 1)
    write_edf("other.edf", unit="mV")
    assert "'Fp1' is in mV" in run("separate other.edf -o c.edf --model m.lowdim", 1)


@pytest.mark.parametrize("name", ["m.edf", "m.wav", "m.csv"])
def test_rounding_is_not_taken_for_a_source(run, name):
    referenced = np.column_stack([X, -X.sum(axis=1)])
    write_edf("m.edf", referenced, labels="abcd")
    soundfile.write("m.wav", referenced / 1000, 8000)
    np.savetxt("m.csv", referenced, "%.2f", ",")
    facts = json.loads(run(f"separate {name} -o s.npy --json"))
    assert_alike(np.load("s.npy"), SOURCES)
    powers = (MIXING**2).sum(axis=1) + MIXING.sum(axis=1) ** 2
    assert_allclose([each["share_of_power"] for each in facts["sources"]], powers / powers.sum(), atol=0.02)


@pytest.mark.parametrize("n_clicks", [0, 2, 3000])
def test_a_long_recording_keeps_a_source_that_a_sample_of_it_misses(run, n_clicks):
    values = np.tile(SOURCES[:, [0, 0]] / [20, 40], (140, 1))
    values[:n_clicks, 1] += 0.5
    soundfile.write("m.wav", values, 8000)
    assert lowdim.separate("m.wav", "s.wav").ica.n_components_ == 1 + bool(n_clicks)


def test_a_table_keeps_its_columns(run):
    table = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
        code=TRIGGER, who="007", note=["x", "y"] * (N // 2)
    )
    table.insert(0, "Time (ms)", 10 * np.arange(N))
    table.loc[5, "b"] = np.nan
    table.to_csv("m.csv", index=False)
    assert "3 channels at 100 Hz" in run("separate m.csv -o c.csv --drop 0")
    cleaned = pd.read_csv("c.csv", dtype={"who": str})
    assert list(cleaned) == list(table)
    pd.testing.assert_frame_equal(cleaned.drop(columns=[*"abc"]), table.drop(columns=[*"abc"]))
    assert np.argwhere(cleaned.isna()).tolist() == [[5, 2]]
    assert_alike(cleaned[[*"abc"]].drop(5), np.delete(WITHOUT_FIRST, 5, axis=0))
    run("separate m.csv -o s.parquet --exclude c")
    assert list(pd.read_parquet("s.parquet")) == [
        "Time (ms)",
        "source_0",
        "source_1",
        "c",
        "code",
        "who",
        "note",
    ]
    assert "gaps in 'b'" in run("separate m.csv -o c.edf --drop 0", 1)
    assert "'note' must hold numbers" in run("separate m.csv -o c.csv --columns a,note", 1)


@pytest.mark.parametrize("rate", [100, 256, 173.61])
def test_a_headerless_time_column_gives_the_rate(run, rate):
    np.savetxt("m.dat", np.column_stack([np.arange(N - 1) / rate, X[1:]]), "%10.4f")
    run("separate m.dat -o c.dat --drop 0")
    assert_array_equal(np.loadtxt("c.dat")[:, 0], np.loadtxt("m.dat")[:, 0])
    assert_alike(np.loadtxt("c.dat")[:, 1:], WITHOUT_FIRST[1:])
    run("separate m.dat -o s.edf")
    file, values = read_edf("s.edf")
    assert file.signals[0].sampling_frequency == pytest.approx(rate, rel=1e-5)
    assert_alike(values[: N - 1], SOURCES[1:])


def test_dates_with_a_gap_give_the_rate(run):
    when = pd.Series(pd.date_range("2024-01-01", periods=N, freq="4ms")).mask(np.arange(N) == 0)
    pd.DataFrame(X, columns=[*"abc"]).assign(when=when).to_csv("m.csv")
    assert "3 channels at 250 Hz" in run("separate m.csv -o s.wav")


def test_channels_by_samples_come_back_that_way(run):
    np.save("m.npy", X.T.astype(np.float32) * 1e-9)
    assert "each row is taken for a channel" in run("separate m.npy -o s.npy")
    assert np.load("s.npy").dtype == np.float32
    assert_alike(np.load("s.npy").T, SOURCES)
    assert "Give it with --rate" in run("separate m.npy -o s.wav", 1)
    run("separate m.npy -o c.edf --rate 100 --drop 0")
    assert_allclose(read_edf("c.edf")[1], WITHOUT_FIRST * 1e-9, atol=1e-9)
    pd.DataFrame(X[:500].T, index=[*"abc"]).to_csv("wide.csv", header=False)
    run("separate wide.csv -o c.csv --drop 0")
    assert_alike(pd.read_csv("c.csv", header=None, index_col=0).T[[*"abc"]], WITHOUT_FIRST[:500])


def test_a_saved_model_and_a_second_run_agree(run):
    frame = pd.DataFrame(X, columns=[*"abc"])
    frame.to_csv("m.csv", index=False)
    frame[[*"cab"]].to_csv("turned.csv", index=False)
    assert "stability" in run("separate m.csv -o first.npy --save m.lowdim --set n_restarts=2")
    run("separate m.csv -o second.npy")
    run("separate turned.csv -o third.npy --model m.lowdim")
    assert_array_equal(np.load("first.npy"), np.load("second.npy"))
    assert_allclose(np.load("first.npy"), np.load("third.npy"), atol=1e-12)
    assert "names of the channels: 'a', 'b', 'c'" in run("info m.lowdim")
    assert [each["strongest_channel"] for each in json.loads(run("info m.lowdim --json"))["sources"]] == [
        *"abc"
    ]
    assert "lowdim separate --model" in run("encode m.lowdim m.csv -o codes.csv", 1)
    assert "nothing is fitted" in run("separate m.csv -o s.csv --model m.lowdim --dim 2", 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("m.wav -o c.wav --drop 3", "no source '3'"),
        ("m.wav -o c.wav --drop 0,x", "no source 'x'"),
        ("m.wav -o m.wav", "would replace"),
        ("m.wav -o s.png", "Cannot tell from its name"),
        ("m.wav -o s.mp3", "can hold 2 channels"),
        ("m.wav -o s.wav --set depth=2", "no parameter 'depth'"),
        ("m.wav -o s.wav --rate 10", "a rate of its own"),
        ("m.wav -o s.wav --exclude 1,2", "1 channel to separate"),
        ("m.fif -o s.wav", "Convert it to EDF"),
        ("m.wav m.edf -o s.wav", "Only audio files"),
    ],
)
def test_wrong_options_are_refused(run, line, message):
    soundfile.write("m.wav", X / 50, 8000)
    write_edf("m.edf")
    Path("m.fif").write_bytes(bytes(100))
    assert message in run(f"separate {line}", 1)


@pytest.mark.parametrize("suffix", ["wav", "flac", "aiff", "au", "w64", "rf64", "caf", "ogg", "edf", "bdf"])
def test_cut_and_foreign_files_are_refused(run, suffix):
    file = Path(f"m.{suffix}")
    if suffix in ("edf", "bdf"):
        write_edf(file.name)
    else:
        soundfile.write(file, np.tile(X, (5, 1)) / 50, 8000)
    whole = file.read_bytes()
    run(f"separate {file} -o s.npy")
    for content in (whole[: len(whole) * 3 // 4], whole[:30], b"time,a,b\n" * 100):
        file.write_bytes(content)
        assert f"Error: Cannot read {file} as" in run(f"separate {file} -o s.npy", 1)


def test_info_says_when_a_file_holds_training_rows(run, monkeypatch):
    np.save("rows.npy", X)
    assert "holds training rows" not in run("fit rows.npy -o m.lowdim --method pca --dim 2")
    monkeypatch.setattr(lowdim.PCA, "holds_training_rows", True, raising=False)
    assert "holds training rows" in run("fit rows.npy -o m.lowdim --method pca --dim 2")
    assert "holds training rows" in run("info m.lowdim")


def test_a_saved_model_keeps_rate_but_not_drop(run):
    np.save("m.npy", X)
    run("separate m.npy -o first.wav --drop 0 --rate 100 --save m.lowdim")
    assert "without source 0" in run("separate m.npy -o second.wav --model m.lowdim --drop 0")
    assert Path("second.wav").read_bytes() == Path("first.wav").read_bytes()
    run("separate m.npy -o sources.wav --model m.lowdim --rate 200")
    sources, rate = soundfile.read("sources.wav")
    assert rate == 200
    assert_alike(sources, SOURCES)
    run("separate m.npy -o same.npy --model m.lowdim --drop none")
    assert_array_equal(np.load("same.npy"), X)
