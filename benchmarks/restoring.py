"""Denoising and inpainting, beside scikit-image. Noise is not clipped, and results are clipped to 0..255."""

import subprocess
import sys
from functools import partial

import numpy as np
from PIL import Image
from skimage import restoration

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, race, timed, watched

PUBLISHED_KSVD = {15: 30.87, 25: 28.28, 50: 25.17}  # on BSD68, by Elad and Aharon's method


def images(folder):
    return [np.asarray(Image.open(file), np.float64) for file in sorted(datasets.path(folder).glob("*.png"))]


def psnr(image, clean):
    return 10 * np.log10(255**2 / np.mean((image.clip(0, 255) - clean) ** 2))


def with_noise(clean, sigma, seed=0):
    return clean + np.random.default_rng(seed).normal(0, sigma, clean.shape)


def non_local_means(image, sigma):
    return restoration.denoise_nl_means(image.astype(np.float32), 5, 6, h=0.6 * sigma, sigma=sigma)


def wavelets(image, sigma):
    """BayesShrink, averaged over 16 shifts."""
    shrink = partial(restoration.denoise_wavelet, sigma=sigma, wavelet="sym4")
    return restoration.cycle_spin(image, shrink, max_shifts=3, workers=1)


DENOISERS = {
    "lowdim": lowdim.denoise_image,
    "lowdim, sigma measured": lambda image, sigma: lowdim.denoise_image(image),
    "scikit-image non-local means": non_local_means,
    "scikit-image wavelets": wavelets,
}


def on_each(restore, inputs, cleans):
    """The seconds for all the images, and each one's PSNR."""
    restore(*inputs[0])
    seconds, results = timed(lambda: [restore(*each) for each in inputs])
    return seconds, np.array(list(map(psnr, results, cleans, strict=True)))


def on_bsd68(sigma):
    cleans, results = images("bsd68"), []
    inputs = [(with_noise(clean, sigma, seed), sigma) for seed, clean in enumerate(cleans)]
    for name, denoise in DENOISERS.items():
        seconds, scores = on_each(denoise, inputs, cleans)
        results.append(Result(name, seconds, None, f"{scores.mean():.2f} dB"))
    results.append(Result("K-SVD, as published", None, None, f"{PUBLISHED_KSVD[sigma]} dB"))
    yield f"the 68 photos at sigma {sigma}", results


for level in PUBLISHED_KSVD:
    case(f"denoise-bsd68-{level}")(partial(on_bsd68, level))


@case("denoise-512")
def one_image():
    clean = images("set12")[9]
    contenders = {name: partial(denoise, with_noise(clean, 25), 25) for name, denoise in DENOISERS.items()}
    results = race(contenders, lambda image: f"{psnr(image, clean):.2f} dB", rounds=2)
    for result in results:
        result.is_peer = False  # none is as good
    yield "the boat of Set12 at sigma 25", results


@case("denoise-large")
def large_photos():
    photo, results = np.asarray(Image.open(datasets.path("photos/coffee.png"))), []
    source, output = datasets.scratch("noisy.png"), datasets.scratch("denoised.png")
    for count in (10, 5):
        clean = np.tile(photo, (count, count, 1))
        noisy = np.stack([with_noise(line, 25, seed).round().clip(0, 255) for seed, line in enumerate(clean)])
        Image.fromarray(noisy.astype(np.uint8)).save(source, compress_level=1)
        command = [sys.executable, "-m", "lowdim", "denoise", source, "-o", output, "--quiet"]
        seconds, megabytes, _ = watched(
            partial(subprocess.run, command, check=True, capture_output=True), 0.02
        )
        megapixels, score = clean.size / 3e6, psnr(np.asarray(Image.open(output), np.float32), clean)
        quality = f"{score:.2f} dB, {seconds / megapixels:.2f} s a megapixel"
        results.append(Result(f"lowdim, {megapixels:g} megapixels", seconds, megabytes, quality))
    yield "the command, from PNG to PNG, on a tiled colour photo with clipped noise of sigma 25", results


@case("inpaint-set12")
def half_missing():
    cleans = images("set12")
    masks = [np.random.default_rng(seed).random(clean.shape) < 0.5 for seed, clean in enumerate(cleans)]
    inputs = [(clean * ~mask, mask) for clean, mask in zip(cleans, masks, strict=True)]
    seconds, ours = on_each(lowdim.inpaint_image, inputs, cleans)
    peer_seconds, theirs = on_each(restoration.inpaint_biharmonic, inputs, cleans)
    lead = f"ahead on {(ours > theirs).sum()} of {len(ours)}, by {(ours - theirs).min():+.2f} dB at least"
    yield (
        "half the pixels missing at random",
        [
            Result("lowdim", seconds, None, f"{ours.mean():.2f} dB; {lead}"),
            Result("scikit-image biharmonic", peer_seconds, None, f"{theirs.mean():.2f} dB"),
        ],
    )
