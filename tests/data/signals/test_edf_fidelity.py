"""EDF and BDF outputs, as edfio and MNE read them."""

import datetime

import edfio
import mne
import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

import lowdim

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")

RATE, SAMPLE_COUNT = 100, 1000
MIXTURE = np.random.default_rng(0).laplace(size=(SAMPLE_COUNT, 3)) @ [[6, 3, 4], [1, 3, -2], [1, -1, -1.5]]
CODES = (np.arange(SAMPLE_COUNT) % 100 < 5) * (1 + np.arange(SAMPLE_COUNT) // 100)
CLASSES = {".edf": (edfio.Edf, edfio.EdfSignal), ".bdf": (edfio.Bdf, edfio.BdfSignal)}
FORMAT_PAIRS = [(source, target) for source in CLASSES for target in CLASSES]


def write_recording(path, values=MIXTURE, unit="uV", status=None, **ranges):
    file_class, signal_class = CLASSES[path.suffix]
    text_fields = {"physical_dimension": unit, "prefiltering": "HP:1Hz LP:40Hz", "transducer_type": "AgCl"}
    signals = [
        signal_class(column, RATE, label=label, **text_fields, **ranges)
        for label, column in zip(("Fp1", "Cz", "Oz"), values.T, strict=True)
    ]
    signals.append(signal_class(np.cos(np.arange(SAMPLE_COUNT // 4)), RATE / 4, label="Resp"))
    code_ranges = {"physical_range": (0, 255), "digital_range": (0, 255)}
    signals.append(status or signal_class(CODES, RATE, label="Status", **code_ranges))
    file_class(
        signals,
        patient=edfio.Patient(code="P7", sex="F", birthdate=datetime.date(1990, 4, 5), name="Ada_King"),
        recording=edfio.Recording(startdate=datetime.date(2020, 2, 3), equipment_code="amp"),
        starttime=datetime.time(10, 11, 12, 250000),
        annotations=[edfio.EdfAnnotation(1.5, 0.5, "Lidschlag ä"), edfio.EdfAnnotation(3, None, "tone")],
    ).write(path)
    return path


def read_with_edfio(path):
    return (edfio.read_bdf if path.suffix == ".bdf" else edfio.read_edf)(path.read_bytes())


def read_with_mne(path):
    return mne.io.read_raw(path, preload=True, verbose="error")


def get_physical_values(path):
    return np.transpose([signal.data for signal in read_with_edfio(path).signals[:3]])


def replace_bytes(path, replacements):
    content = path.read_bytes()
    for old, new in replacements.items():
        assert old in content
        content = content.replace(old, new)
    path.write_bytes(content)


@pytest.mark.parametrize("drop", [None, [2]])
@pytest.mark.parametrize(("source", "target"), FORMAT_PAIRS)
def test_mne_reads_the_same_metadata(tmp_path, source, target, drop):
    input_path, output_path = write_recording(tmp_path / f"in{source}"), tmp_path / f"out{target}"
    lowdim.separate(input_path, output_path, drop=drop)
    expected, actual = read_with_mne(input_path), read_with_mne(output_path)
    assert (actual.info["highpass"], actual.info["lowpass"]) == (1, 40)
    for key in ("meas_date", "subject_info", "sfreq"):
        assert actual.info[key] == expected.info[key]
    assert list(actual.annotations) == list(expected.annotations)
    assert_array_equal(actual.get_data("Status")[0], CODES)
    assert_allclose(actual.get_data("Resp"), expected.get_data("Resp"), atol=1e-4)

    expected, actual = read_with_edfio(input_path), read_with_edfio(output_path)
    for name in ("startdatetime", "local_recording_identification", "annotations"):
        assert getattr(actual, name) == getattr(expected, name)
    assert actual.reserved == f"{target[1:].upper()}+C"
    assert actual.get_signal("Resp").sampling_frequency == RATE / 4
    if drop:
        assert actual.labels == expected.labels
        assert (actual.signals[0].transducer_type, actual.signals[0].physical_dimension) == ("AgCl", "uV")


@pytest.mark.parametrize(("source", "target"), FORMAT_PAIRS)
def test_volts_keep_their_amplitude(tmp_path, source, target):
    input_path = write_recording(tmp_path / f"in{source}", MIXTURE * 1e-6, "V", physical_range=(-1e-3, 1e-3))
    separation = lowdim.separate(input_path, output_path := tmp_path / f"out{target}", drop=[2])
    expected = separation.ica.remove(get_physical_values(input_path), [2])
    assert_allclose(read_with_mne(output_path).get_data()[:3].T, expected, rtol=0, atol=1.6e-8)
    assert read_with_edfio(output_path).signals[0].physical_dimension == "V"


@pytest.mark.parametrize("scale", [1e-15, 1e-6, 1e-3, 1, 1e7, 1e15])
@pytest.mark.parametrize(("suffix", "bit_depth"), [(".edf", 16), (".bdf", 24)])
def test_arrays_of_any_amplitude_use_the_full_digital_range(tmp_path, scale, suffix, bit_depth):
    values = MIXTURE * scale
    lowdim.separate(values, path := tmp_path / f"out{suffix}", drop=[], rate=RATE)
    for actual in (get_physical_values(path), read_with_mne(path).get_data().T):
        assert (np.abs(actual - values).max(axis=0) < 0.52 * np.ptp(values, axis=0) / 2**bit_depth).all()


@pytest.mark.parametrize("suffix", CLASSES)
def test_quantized_tables_and_audio_are_not_requantized(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    pd.DataFrame(MIXTURE.round(2), columns=[*"abc"]).to_csv(tmp_path / "in.csv", index=False)
    lowdim.separate(tmp_path / "in.csv", path, drop=[], rate=RATE)
    assert_allclose(get_physical_values(path), MIXTURE.round(2), rtol=0, atol=1e-9)
    soundfile.write(tmp_path / "in.wav", integers := (MIXTURE * 300).astype(np.int16), 8000)
    lowdim.separate(tmp_path / "in.wav", path, drop=[])
    assert_array_equal(np.transpose([signal.digital for signal in read_with_edfio(path).signals]), integers)
    assert_array_equal(np.rint(read_with_mne(path).get_data().T * 2**15), integers)


def write_irregular_ranges(path):
    """The physical range is inverted, and many samples are outside the declared digital range."""
    write_recording(path, physical_range=(-200, 200), digital_range=(-20001, 20001))
    replace_bytes(
        path,
        {
            b"-20001  ": b"-500    ",
            b"20001   ": b"500     ",
            b"-200    ": b"5.0     ",
            b"200     ": b"-5.0    ",
        },
    )
    return path


@pytest.mark.parametrize(("source", "target"), FORMAT_PAIRS)
def test_empty_drop_keeps_digital_samples_and_ranges(tmp_path, source, target):
    input_path, output_path = write_irregular_ranges(tmp_path / f"in{source}"), tmp_path / f"out{target}"
    lowdim.separate(input_path, output_path, drop=[])
    assert source != target or output_path.read_bytes() == input_path.read_bytes()
    expected, actual = read_with_edfio(input_path).signals[0], read_with_edfio(output_path).signals[0]
    assert expected.digital.max() > 500
    assert_array_equal(actual.digital, expected.digital)
    assert (actual.physical_range, actual.digital_range) == ((5, -5), (-500, 500))


@pytest.mark.parametrize(("source", "target"), FORMAT_PAIRS)
def test_cleaning_outside_the_declared_range_loses_nothing(tmp_path, source, target):
    input_path, output_path = write_irregular_ranges(tmp_path / f"in{source}"), tmp_path / f"out{target}"
    separation = lowdim.separate(input_path, output_path, drop=[2])
    expected = separation.ica.remove(get_physical_values(input_path), [2])
    assert_allclose(get_physical_values(output_path), expected, rtol=0, atol=np.ptp(expected) / 2**16)
    signal = read_with_edfio(output_path).signals[0]
    assert signal.physical_min > signal.physical_max


def test_cleaning_far_from_zero_keeps_precision(tmp_path):
    input_path = write_recording(tmp_path / "in.edf", 9000 + MIXTURE / 100, physical_range=(8999, 9001))
    separation = lowdim.separate(input_path, tmp_path / "out.edf", drop=[2])
    expected = separation.ica.remove(get_physical_values(input_path), [2])
    assert_allclose(get_physical_values(tmp_path / "out.edf"), expected, rtol=0, atol=1.01 / 2**16)


@pytest.mark.parametrize(("source", "target"), FORMAT_PAIRS)
def test_discontinuities_are_kept(tmp_path, source, target):
    input_path, output_path = write_recording(tmp_path / f"in{source}"), tmp_path / f"out{target}"
    replace_bytes(input_path, {b"DF+C": b"DF+D", b"+8.25\x14": b"+60.5\x14", b"+9.25\x14": b"+61.5\x14"})
    expected_times = np.r_[np.arange(800), 6025 + np.arange(200)] / RATE
    lowdim.separate(input_path, output_path, drop=[2])
    output = read_with_edfio(output_path)
    assert (output.reserved, output.is_continuous) == (f"{target[1:].upper()}+D", False)
    for path in (input_path, output_path):
        lowdim.separate(path, tmp_path / "out.csv")
        assert_allclose(pd.read_csv(tmp_path / "out.csv")["time"], expected_times, rtol=0, atol=1e-9)
    with pytest.raises(lowdim.InputError, match="discontinuities in time"):
        lowdim.separate(input_path, tmp_path / "out.wav")


def test_biosemi_status_bits_survive_in_edf(tmp_path):
    digital = (CODES + (np.arange(SAMPLE_COUNT) > 400) * 2**20 - 2**23).astype(np.int32)
    status = edfio.BdfSignal.from_digital(digital, RATE, label="Status", physical_range=(-262144, 262143))
    lowdim.separate(write_recording(tmp_path / "in.bdf", status=status), tmp_path / "out.edf", drop=[2])
    assert_array_equal(read_with_mne(tmp_path / "out.edf").get_data("Status")[0], CODES)
    output = read_with_edfio(tmp_path / "out.edf")
    assert_array_equal(
        output.get_signal("Status").data + 2**16 * output.get_signal("Status_high").data, digital
    )


def test_calibrated_status_codes_survive_in_bdf(tmp_path):
    status = edfio.EdfSignal(CODES, RATE, label="Status", physical_range=(0, 65535))
    lowdim.separate(write_recording(tmp_path / "in.edf", status=status), tmp_path / "out.bdf")
    assert_array_equal(read_with_mne(tmp_path / "out.bdf").get_data("Status")[0], CODES)


@pytest.mark.parametrize("suffix", CLASSES)
def test_unfinished_and_nonconforming_headers_are_read(tmp_path, suffix):
    path = write_recording(tmp_path / f"in{suffix}", physical_range=(-200.5, 200.5))
    content = path.read_bytes()
    modified = content[:236] + b"-1\0\0\0\0\0\0" + content[244:].replace(b"200.5", b"200,5") + bytes(100)
    path.write_bytes(modified)
    lowdim.separate(path, tmp_path / f"out{suffix}", drop=[])
    assert (tmp_path / f"out{suffix}").read_bytes() == content


def test_errors_name_the_cause(tmp_path):
    path = write_recording(tmp_path / "in.edf")
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(lowdim.InputError, match=r"9 of its 10 data records.*truncated"):
        lowdim.separate(path, tmp_path / "out.csv")
    edfio.Edf([], annotations=[edfio.EdfAnnotation(0, 30, "Sleep stage W")]).write(path)
    with pytest.raises(lowdim.InputError, match="only annotations") as error:
        lowdim.separate(path, tmp_path / "out.csv")
    assert "truncated" not in str(error.value)
