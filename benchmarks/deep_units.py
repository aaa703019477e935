"""The best units that DeepRICA learns without labels. The cases also draw the docs' pictures of them."""

import io
import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, watched
from lowdim.jobs.units.study import Study, study_units
from lowdim.report.units import write_page, write_picture

PICTURES = Path(__file__).parents[1] / "docs/images"
SIDE = 25  # of the faces


def jittered(faces, copies, generator):
    """Copies that are mirrored, shifted, turned and scaled a little, as a detector's crops would be."""
    results, centre = [], np.full(2, (SIDE - 1) / 2)
    for face in np.tile(faces, (copies, 1, 1)):
        angle, zoom = generator.uniform(-0.15, 0.15), generator.uniform(0.9, 1.1)
        matrix = zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        offset = centre - matrix @ centre + generator.uniform(-1.5, 1.5, 2)
        mirrored = face[:, :: generator.choice([-1, 1])]
        results.append(ndimage.affine_transform(mirrored, matrix, offset, order=1, mode="nearest"))
    return np.array(results, np.float32)


def crops(n_crops, strip, generator):
    """Squares of many sizes from one strip of each photo, given as shares of its width."""
    files = sorted(file for file in datasets.path("photos").iterdir() if file.suffix in (".png", ".jpg"))
    photos, results = [Image.open(file).convert("F") for file in files], []
    for index in range(n_crops):
        photo = photos[index % len(photos)]
        left, right = (int(share * photo.width) for share in strip)
        side = generator.integers(SIDE, 90)
        x, y = generator.integers(left, right - side), generator.integers(photo.height - side)
        results.append(photo.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (x, y, x + side, y + side)))
    return np.array(results, np.float32) / 255


def faces_among_crops():
    """Training, validation and test images, with labels. No two share a face or a part of a photo.

    As in the paper, faces are rare in training (a tenth), and a third of the other two sets.
    """
    generator, faces = np.random.default_rng(0), np.load(datasets.path("lfw_subset/lfw_subset.npy"))[:100]
    parts = []
    for own, n_crops, strip in (
        (faces[:50], 9000, (0, 0.5)),
        (faces[50:75], 1000, (0.5, 0.75)),
        (faces[75:], 1000, (0.75, 1)),
    ):
        images = np.concatenate([jittered(own, 20, generator), crops(n_crops, strip, generator)])
        parts.append((images, np.where(np.arange(len(images)) < 20 * len(own), "face", "other")))
    return parts


def digits():
    (train, test), (train_labels, test_labels) = datasets.mnist(), datasets.mnist_labels()
    train, test = train.reshape(-1, 28, 28), test.reshape(-1, 28, 28)
    return (train[:50_000], None), (train[50_000:], train_labels[50_000:]), (test, test_labels)


def best_units(train, validation, test, labels=None):
    """The results, and the first model with its best units."""
    images, y = (np.concatenate(pair) for pair in zip(validation, test, strict=True))
    is_test, results, findings = np.arange(len(y)) >= len(validation[1]), [], []
    models = {f"lowdim, seed {seed}": lowdim.DeepRICA(random_state=seed) for seed in range(3)}
    models |= {"lowdim, joint": lowdim.DeepRICA(joint=True), "untrained": lowdim.DeepRICA(max_epochs=0)}
    for name, model in (models | {"PCA, every component": lowdim.PCA()}).items():
        data = train[0].reshape(len(train[0]), -1) if name.startswith("PCA") else train[0]
        seconds, megabytes, _ = watched(partial(model.fit, data), interval=0.5)
        found = lowdim.best_units(model, images, y, labels=labels, is_test=is_test)
        balanced, plain, base = np.mean(
            [(one.balanced_accuracy, one.accuracy, one.base_rate) for one in found.values()], axis=0
        )
        quality = f"balanced accuracy {balanced:.1%}; accuracy {plain:.1%} at a base rate of {base:.1%}"
        results.append(Result(name, seconds, megabytes, quality))
        findings.append((model, found))
    return results, findings[0]


def stimuli(model, found, images, count=8):
    top = lowdim.top_stimuli(
        model, images, [one.unit for one in found], count, sign=[one.sign for one in found]
    )
    optimal = [lowdim.optimal_stimulus(model, images, one.unit, sign=one.sign) for one in found]
    return Study(top, [], optimal, [])


def draw_face(model, found, images, y):
    """Gives the labels of the top images. The faces are not ours to show, so it draws the mean of many."""
    study = stimuli(model, found.values(), images, 200)
    mean = replace(study.top, rows=study.top.rows[:, :1], values=study.top.values.mean(axis=0, keepdims=True))
    write_picture(replace(study, top=mean), PICTURES / "deep-rica-faces.png")
    return y[study.top.rows[0]]


def draw_page(model, images, y):
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_page(study_units(model, images, {}, y=y, labels=[2]), path := Path(folder) / "units.html")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": 900})
        page.goto(path.as_uri())
        shot = page.locator("main").screenshot()
    Image.open(io.BytesIO(shot)).convert("RGB").quantize(128).save(PICTURES / "units.png", optimize=True)


@case("deep-rica-faces")
def on_faces():
    train, validation, test = faces_among_crops()
    results, first = best_units(train, validation, test, ["face"])
    top = draw_face(*first, *test)
    results[0].quality += f"; {np.sum(top == 'face')} of its top {len(top)} images are faces"
    yield "the best unit for faces, on test rows", results


@case("deep-rica-digits")
def on_digits():
    train, validation, (images, y) = digits()
    results, (model, found) = best_units(train, validation, (images, y))
    yield "MNIST: the best unit for each digit against the rest, on test rows", results
    write_picture(stimuli(model, found.values(), images[:3000]), PICTURES / "deep-rica-digits.png")
    draw_page(model, images[:3000], y[:3000])
