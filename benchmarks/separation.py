"""`lowdim separate` on real recordings, beside the scripts that it replaces."""

import tempfile
from functools import partial
from pathlib import Path

import edfio
import numpy as np
import soundfile
from scipy.optimize import linear_sum_assignment
from scipy.signal import find_peaks
from sklearn.decomposition import FastICA

import lowdim
from benchmarks import datasets
from benchmarks.commands import command, python
from benchmarks.harness import Result, case, race, watched

_SKLEARN_SCRIPT = """
import sys, soundfile, sklearn.decomposition as methods
X, rate = soundfile.read(sys.argv[1], dtype="float32")
S = methods.FastICA(whiten_solver="eigh", random_state=0).fit_transform(X)
soundfile.write(sys.argv[2], 0.9 * S / abs(S).max(axis=0), rate)
"""
_MNE_SCRIPT = """
import sys, mne
raw = mne.io.read_raw_edf(sys.argv[1], preload=True)
ica = mne.preprocessing.ICA(method="picard", fit_params={"tol": 1e-5}, max_iter=2000, random_state=0).fit(raw)
ica.apply(raw, exclude=[0]).export(sys.argv[2], overwrite=True)
"""


def _clips():
    files = sorted(datasets.path("audio_cocktail").glob("*.wav"))
    clips = np.column_stack([soundfile.read(file)[0] for file in files])
    return (clips - clips.mean(axis=0)) / clips.std(axis=0)


def _write_mixture(path, clips, seed):
    mixed = clips @ np.random.default_rng(seed).uniform(0.2, 1, (3, 3))
    soundfile.write(path, 0.9 * mixed / np.abs(mixed).max(), 8000, "PCM_16")


def signal_to_interference(found, clips):
    """In dB for each clip: its power in its own source, over that of the other clips there."""
    powers = np.linalg.lstsq(clips, found - found.mean(axis=0))[0] ** 2
    shares = powers / powers.sum(axis=0)
    own = shares[linear_sum_assignment(shares, maximize=True)]
    return 10 * np.log10(own / (1 - own))


@case("separate-audio")
def audio():
    clips, ours, theirs = _clips(), [], []
    with tempfile.TemporaryDirectory() as name:
        mixed, sources = Path(name, "mixed.wav"), Path(name, "sources.wav")
        for seed in range(10):
            _write_mixture(mixed, clips, seed)
            lowdim.separate(mixed, sources)
            ours.append(signal_to_interference(soundfile.read(sources)[0], clips))
            peer = FastICA(whiten_solver="eigh", random_state=0).fit_transform(soundfile.read(mixed)[0])
            theirs.append(signal_to_interference(peer, clips))
    yield (
        "Three clips; each one's lowest signal to interference in 10 mixtures",
        [
            Result(name, None, None, ", ".join(f"{ratio:.1f} dB" for ratio in np.min(ratios, axis=0)))
            for name, ratios in (("lowdim separate", ours), ("scikit-learn FastICA", theirs))
        ],
    )


def beats(signal, rate):
    """The times of the sharp peaks, or nothing if they are not a steady pulse."""
    upright = signal * np.sign(np.mean(signal**3))
    times = find_peaks(upright, height=0.5 * np.quantile(upright, 0.999), distance=rate / 4)[0] / rate
    return times if len(times) > 5 and np.diff(times).std() < 0.1 * np.diff(times).mean() else times[:0]


@case("separate-foetal")
def foetal():
    file = datasets.path("foetal_ecg/FOETAL_ECG.dat")
    with tempfile.TemporaryDirectory() as name:
        command("separate", file, "-o", Path(name, "sources.npy"))
        sources = np.load(Path(name, "sources.npy"))
    pulses = {number: beats(source, 250) for number, source in enumerate(sources.T)}
    yield (
        "The foetal ECG; the sources with a steady pulse",
        [
            Result(
                f"source {number}",
                None,
                None,
                f"{len(times)} beats, {60 / np.diff(times).mean():.0f} a minute",
            )
            for number, times in pulses.items()
            if len(times)
        ],
    )


@case("separate-long-wav")
def long_wav():
    """The clips repeat, each with a period of its own."""
    length = 48_000 * 300
    clips = np.column_stack([np.resize(clip[7 * number :], length) for number, clip in enumerate(_clips().T)])
    with tempfile.TemporaryDirectory() as name:
        mixed, sources = Path(name, "mixed.wav"), Path(name, "sources.wav")
        _write_mixture(mixed, clips, 0)
        runs = {
            "lowdim separate": partial(command, "separate", mixed, "-o", sources),
            "soundfile and FastICA": partial(python, "-c", _SKLEARN_SCRIPT, mixed, sources),
        }

        def quality(_):
            ratios = signal_to_interference(soundfile.read(sources, 10**6)[0], clips[: 10**6])
            return f"at least {ratios.min():.1f} dB"

        yield f"{length:,} samples of 3 channels, as whole processes", race(runs, quality, rounds=1)


@case("separate-edf")
def edf():
    X = np.fromfile(datasets.path("eeglab/eeglab_data.fdt"), "<f4").reshape(-1, 32)[: 238 * 128]
    with tempfile.TemporaryDirectory() as name:
        recording, clean = Path(name, "eeg.edf"), Path(name, "clean.edf")
        signals = [
            edfio.EdfSignal(channel.astype(float), 128, label=f"E{number}", physical_dimension="uV")
            for number, channel in enumerate(X.T, 1)
        ]
        edfio.Edf(signals).write(recording)
        runs = {
            "lowdim separate": partial(command, "separate", recording, "-o", clean, "--drop", 0),
            "MNE with Picard": partial(python, "-c", _MNE_SCRIPT, recording, clean),
        }
        results = [
            Result(name, *watched(run, interval=0.05)[:2], "", not name.startswith("lowdim"))
            for name, run in runs.items()
        ]
    yield "The EEGLAB recording, from EDF to cleaned EDF, as whole processes", results
