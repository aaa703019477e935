"""The pictures on the pages about ICA, RICA, dictionaries, separating and denoising."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from sklearn.feature_extraction.image import extract_patches_2d

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case
from benchmarks.restoring import psnr, with_noise
from benchmarks.separation import beats

PICTURES = Path(__file__).parents[1] / "docs/images"
INK, RED = "#2e4057", "#d1495b"


def _patches(side, per_photo):
    photos = (np.asarray(Image.open(file).convert("L")) for file in sorted(datasets.path("photos").iterdir()))
    cut = [extract_patches_2d(each, (side, side), max_patches=per_photo, random_state=0) for each in photos]
    return np.concatenate(cut).reshape(-1, side * side) / np.float32(255)


def _save_tiles(atoms, n_across, name):
    side = round(atoms.shape[1] ** 0.5)
    tiles = (127.5 + 127.5 * atoms / np.abs(atoms).max(axis=1, keepdims=True)).reshape(
        -1, n_across, side, side
    )
    framed = np.pad(tiles, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=255)
    page = np.hstack(np.hstack(framed))[:-1, :-1].repeat(2, axis=0).repeat(2, axis=1)
    Image.fromarray(page.astype(np.uint8) | 7).save(PICTURES / name, optimize=True)


def _save_figure(figure, name):
    figure.savefig(PICTURES / name, dpi=90)
    Image.open(PICTURES / name).convert("RGB").quantize(64).save(PICTURES / name, optimize=True)


@case("picture-dictionary")
def dictionary():
    patches = _patches(12, 8000)
    patches -= patches.mean(axis=1, keepdims=True)
    model = lowdim.DictionaryLearning(256, sparse_output=True).fit(patches)
    uses = (model.transform(patches) != 0).sum(axis=0)
    _save_tiles(model.components_[np.argsort(-uses)], 32, "dictionary.png")
    yield "dictionary.png", [Result("lowdim", None, None, f"{uses.sum() / len(patches):.1f} atoms a patch")]


@case("picture-rica")
def rica():
    patches, results = _patches(16, 6000), []
    for model, n_across in ((lowdim.RICA(512), 32), (lowdim.TICA(), 16)):
        _save_tiles(model.fit(patches).mixing_.T, n_across, name := f"{type(model).__name__.lower()}.png")
        results.append(Result(name, None, None, f"objective {model.objective_:.1f}"))
    yield "the bases", results


@case("picture-ica")
def ica():
    from matplotlib.figure import Figure

    generator = np.random.default_rng(0)
    sources = np.column_stack([generator.laplace(size=3000), generator.uniform(-2, 2, 3000)])
    X = sources @ [[1, 0.3], [0.8, 1]]
    views = {"Two mixtures": X, "Whitened by PCA": lowdim.PCA(whiten=True).fit_transform(X)}
    views["Sources from ICA"] = found = lowdim.ICA().fit_transform(X)
    figure = Figure(figsize=(8, 2.9), layout="constrained")
    for axes, (title, points) in zip(figure.subplots(1, 3), views.items(), strict=True):
        axes.scatter(*points.T, s=3, linewidths=0, c=np.where(sources[:, 1] > 0, RED, INK))
        axes.set(title=title, xlim=(-5, 5), ylim=(-5, 5), xticks=[], yticks=[], aspect=1)
    _save_figure(figure, "ica.png")
    worst = np.abs(np.corrcoef(found.T, sources.T)[:2, 2:]).max(axis=0).min()
    yield "ica.png", [Result("lowdim", None, None, f"correlations from {worst:.4f}")]


@case("picture-foetal")
def foetal():
    from matplotlib.figure import Figure

    table = np.loadtxt(datasets.path("foetal_ecg/FOETAL_ECG.dat"))
    sources = lowdim.ICA().fit_transform(leads := table[:, 1:])
    is_foetal = [len(beats(source, 250)) > 18 for source in sources.T]
    panels = [("Leads", leads, "column", 2, [False] * 8), ("Sources", sources, "source", 0, is_foetal)]
    figure = Figure(figsize=(11, 5), layout="constrained")
    for axes, (title, signals, word, first, marks) in zip(figure.subplots(1, 2), panels, strict=True):
        for number, (signal, is_marked) in enumerate(zip(signals[:1250].T, marks, strict=True)):
            line = 0.9 * (signal - signal.min()) / np.ptp(signal) - 0.45 - number
            axes.plot(table[:1250, 0], line, color=RED if is_marked else INK, linewidth=0.7)
        axes.set(title=title, xlabel="seconds", xlim=(0, 5), frame_on=False)
        axes.set_yticks(-np.arange(8), [f"{word}_{first + number}" for number in range(8)])
    _save_figure(figure, "foetal-ecg.png")
    yield "foetal-ecg.png", [Result("lowdim", None, None, f"foetal sources {np.flatnonzero(is_foetal)}")]


@case("picture-denoise")
def denoise():
    clean = np.asarray(Image.open(datasets.path("photos/chelsea.png")))[50:270, 130:350]
    noisy, mask = with_noise(clean, 25).clip(0, 255).astype(np.uint8), Image.new("1", (220, 220))
    ImageDraw.Draw(mask).text((6, 6), "Pack my box with five\ndozen jugs of liquor\n" * 4, 1, font_size=21)
    marked = np.where(np.asarray(mask)[:, :, None], np.uint8(255), clean)
    panels = [noisy, lowdim.denoise_image(noisy), marked, lowdim.inpaint_image(marked, np.asarray(mask))]
    framed = [np.pad(panel, [(0, 0), (0, 6), (0, 0)], constant_values=255) for panel in panels]
    Image.fromarray(np.hstack(framed)[:, :-6]).save(PICTURES / "denoise.jpg", quality=90, subsampling=0)
    scores = ", ".join(f"{psnr(panel.astype(float), clean):.1f} dB" for panel in panels)
    yield "denoise.jpg", [Result("lowdim", None, None, scores)]
