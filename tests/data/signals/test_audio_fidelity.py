"""Audio keeps its depth, length and peaks, and unreadable files get their real cause."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

import lowdim

pytestmark = pytest.mark.filterwarnings("ignore::lowdim.DataWarning")

RATE, SAMPLE_COUNT = 8000, 5000
SOURCES = np.random.default_rng(0).laplace(size=(SAMPLE_COUNT, 2))
MIXING = np.array([[6, 3], [1, -2]]) / 1000
MIXTURE = SOURCES @ MIXING


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return lowdim.separate(MIXTURE, tmp_path_factory.mktemp("model") / "sources.npy")


@pytest.mark.parametrize(
    ("input_name", "input_subtype", "output_name", "expected_subtype"),
    [
        *(("in.caf", f"ALAC_{depth}", "out.caf", f"ALAC_{depth}") for depth in (16, 20, 24, 32)),
        ("in.caf", "ALAC_20", "out.wav", "PCM_24"),
        ("in.caf", "ALAC_24", "out.flac", "PCM_24"),
        ("in.caf", "ALAC_32", "out.aiff", "PCM_32"),
        ("in.wav", "PCM_U8", "out.flac", "PCM_S8"),
        ("in.wav", "ULAW", "out.au", "ULAW"),
        ("in.wav", "ALAW", "out.flac", "PCM_16"),
        ("in.wav", "IMA_ADPCM", "out.wav", "PCM_16"),
        ("in.wav", "DOUBLE", "out.w64", "DOUBLE"),
        ("in.ogg", "VORBIS", "out.wav", "FLOAT"),
    ],
)
def test_empty_drop_keeps_every_sample(
    tmp_path, model, input_name, input_subtype, output_name, expected_subtype
):
    input_path, output_path = tmp_path / input_name, tmp_path / output_name
    soundfile.write(input_path, MIXTURE / 2, RATE, input_subtype)
    lowdim.separate(input_path, output_path, model=model, drop=[])
    assert soundfile.info(output_path).subtype == expected_subtype
    assert_array_equal(soundfile.read(output_path)[0], soundfile.read(input_path)[0])


def test_cleaned_audio_and_sources_keep_24_bits(tmp_path):
    with soundfile.SoundFile(tmp_path / "in.caf", "w", RATE, 2, "ALAC_24") as file:
        file.title = "Take 1"
        file.write(MIXTURE)
    separation = lowdim.separate(tmp_path / "in.caf", tmp_path / "out.flac", drop=[1])
    expected = separation.ica.remove(soundfile.read(tmp_path / "in.caf")[0], [1])
    with soundfile.SoundFile(tmp_path / "out.flac") as file:
        assert file.title == "Take 1"
        assert_allclose(file.read(), expected, rtol=0, atol=1.001 * 2**-24)
    lowdim.separate(tmp_path / "in.caf", tmp_path / "sources.wav")
    assert soundfile.info(tmp_path / "sources.wav").subtype == "PCM_24"


def test_alac_without_format_flags_is_read(tmp_path, model):
    soundfile.write(path := tmp_path / "in.caf", MIXTURE, RATE, "ALAC_24")
    expected, content = soundfile.read(path)[0], path.read_bytes()
    path.write_bytes(content[:32] + bytes(4) + content[36:])  # as FFmpeg writes it
    lowdim.separate(path, tmp_path / "out.wav", model=model, drop=[])
    assert_array_equal(soundfile.read(tmp_path / "out.wav")[0], expected)


def test_alac_that_libsndfile_would_decode_incorrectly_is_rejected(tmp_path):
    noise = np.random.default_rng(0).uniform(-1, 1, (8192, 2))
    soundfile.write(tmp_path / "in.caf", np.r_[MIXTURE, noise], RATE, "ALAC_24")
    with pytest.raises(lowdim.InputError, match="uncompressed ALAC packets"):
        lowdim.separate(tmp_path / "in.caf", tmp_path / "out.wav")


def test_incompressible_alac_output_is_exact(tmp_path):
    soundfile.write(tmp_path / "in.caf", MIXTURE / 2, RATE, "ALAC_20")
    separation = lowdim.separate(tmp_path / "in.caf", tmp_path / "sources.caf")
    expected = separation.ica.transform(soundfile.read(tmp_path / "in.caf")[0])
    expected *= 0.9 / np.abs(expected).max(axis=0)
    assert_allclose(soundfile.read(tmp_path / "sources.caf")[0], expected, rtol=0, atol=1.001 * 2**-20)


@pytest.mark.parametrize(("suffix", "expected_subtype"), [("wav", "FLOAT"), ("flac", "PCM_24")])
def test_peaks_above_full_scale_are_not_clipped(tmp_path, model, suffix, expected_subtype):
    soundfile.write(tmp_path / "in.wav", np.outer(np.linspace(-0.99, 0.99, 100), [1, -1]), RATE)
    expected = model.ica.remove(soundfile.read(tmp_path / "in.wav")[0], [0])
    peak = np.abs(expected).max()
    assert peak > 1.1
    lowdim.separate(tmp_path / "in.wav", path := tmp_path / f"out.{suffix}", model=model, drop=[0])
    assert soundfile.info(path).subtype == expected_subtype
    assert_allclose(soundfile.read(path)[0], expected * (1 if suffix == "wav" else 0.9 / peak), atol=1e-6)


@pytest.mark.parametrize("subtype", ["PCM_24", "FLOAT"])
@pytest.mark.parametrize("is_spooled", [False, True])
def test_files_of_different_lengths_keep_their_lengths(tmp_path, monkeypatch, subtype, is_spooled):
    if is_spooled:
        monkeypatch.setattr("lowdim.data.signals.tracks._MOST_HELD_CELLS", 4500)
        monkeypatch.setattr("lowdim.data.signals.tracks._BLOCK_CELLS", 1000)
    third_channel = (MIXTURE[:, 0] + MIXTURE[:, 1] / 2)[:4000]
    paths = [tmp_path / "short.wav", tmp_path / "long.wav"]
    soundfile.write(paths[0], third_channel, RATE, subtype)
    soundfile.write(paths[1], MIXTURE, RATE, subtype)
    separation = lowdim.separate(paths, tmp_path / "cleaned", 2, drop=[1])
    assert separation.n_samples == soundfile.info(tmp_path / "cleaned/short.wav").frames == 4000
    # The two remaining channels determine both sources, so the end is cleaned as well as the overlap.
    complete = np.c_[MIXTURE[:, 0] + MIXTURE[:, 1] / 2, MIXTURE]
    expected = separation.ica.remove(complete, [1])
    assert_allclose(soundfile.read(tmp_path / "cleaned/long.wav")[0], expected[:, 1:], atol=1e-6)
    expected[4000:, 0] = 0
    for name in ("out.wav", "out.bdf", "out.csv"):
        lowdim.separate(paths, tmp_path / name, model=separation, drop=[1])
    assert_allclose(soundfile.read(tmp_path / "out.wav")[0], expected, atol=1e-6)
    assert pd.read_csv(tmp_path / "out.csv").count().tolist() == [5000, 4000, 5000, 5000]
    lowdim.separate(paths, tmp_path / "out.csv", model=separation, drop=[])
    assert pd.read_csv(tmp_path / "out.csv").count().tolist() == [5000, 4000, 5000, 5000]


@pytest.mark.parametrize(
    ("suffix", "marker", "offset", "replacement"),
    [
        ("flac", b"fLaC", 22, bytes(20)),  # the sample count and the MD5 sum
        ("wav", b"data", 4, bytes(4)),
        ("wav", b"data", 4, b"\xff" * 4),
        ("rf64", b"ds64", 8, bytes(24)),
        ("aiff", b"SSND", 4, bytes(4)),
        ("au", b".snd", 8, bytes(4)),
        ("au", b".snd", 8, b"\xff" * 4),
        ("caf", b"data", 4, b"\xff" * 8),
    ],
)
def test_files_of_undeclared_length_are_read(tmp_path, model, suffix, marker, offset, replacement):
    soundfile.write(path := tmp_path / f"in.{suffix}", MIXTURE, RATE)
    expected, content = soundfile.read(path)[0], bytearray(path.read_bytes())
    start = content.index(marker) + offset
    content[start : start + len(replacement)] = replacement
    path.write_bytes(content)
    lowdim.separate(path, tmp_path / "out.wav", model=model, drop=[])
    assert_array_equal(soundfile.read(tmp_path / "out.wav")[0], expected)


def test_variable_bit_rate_mp3_without_a_xing_frame_is_read_to_its_end(tmp_path, model):
    soundfile.write(path := tmp_path / "in.mp3", np.r_[MIXTURE * 10, np.zeros((40000, 2))], 44100)
    content = path.read_bytes()
    path.write_bytes(content[content.index(b"\xff\xfb", 100) :])
    lowdim.separate(path, tmp_path / "out.npy", model=model)
    assert len(np.load(tmp_path / "out.npy")) >= 45000


@pytest.mark.parametrize("suffix", ["flac", "ogg", "wav", "caf", "aiff"])
def test_only_a_truncated_file_is_called_truncated(tmp_path, model, suffix):
    soundfile.write(path := tmp_path / f"in.{suffix}", np.tile(MIXTURE, (3, 1)), RATE)
    content = path.read_bytes()
    path.write_bytes(content + b"TAG" + b"a title".ljust(125, b"\0"))
    lowdim.separate(path, tmp_path / "out.npy", model=model)
    assert len(np.load(tmp_path / "out.npy")) == 3 * SAMPLE_COUNT
    path.write_bytes(content[:-500])
    with pytest.raises(lowdim.InputError, match="truncated"):
        lowdim.separate(path, tmp_path / "out.npy", model=model)


def test_unsupported_files_get_their_cause(tmp_path):
    for name in ("pcm.wav", "first.ogg", "second.ogg"):
        soundfile.write(tmp_path / name, MIXTURE, RATE)
    wav, mp4 = (tmp_path / "pcm.wav").read_bytes(), b"\0\0\0\x20ftypM4A " + bytes(200)
    chained_ogg = (tmp_path / "first.ogg").read_bytes() + (tmp_path / "second.ogg").read_bytes()
    for name, content, cause in [
        ("in.m4a", mp4, "AAC"),
        ("in.mp3", mp4, "MP4 container"),
        ("in.wav", wav[:20] + b"\x00\x20" + wav[22:], "AC-3"),
        ("in.ogg", chained_ogg, "several Ogg streams"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(lowdim.InputError, match=cause) as error:
            lowdim.separate(tmp_path / name, tmp_path / "out.npy")
        assert "truncated" not in str(error.value)
