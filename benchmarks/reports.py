"""Reports: their size, and the time that headless Chromium takes to draw all of one."""

import io
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image

import lowdim
from benchmarks import datasets
from benchmarks.commands import command
from benchmarks.harness import Result, case, timed

PICTURE = Path(__file__).parents[1] / "docs/images/report.png"
_POINTS_UNDER = """card => {
  const { left, right, top, bottom } = card.getBoundingClientRect();
  const places = [...document.querySelectorAll("#map .point")].map((point) => point.getBoundingClientRect());
  return places.filter(({ x, y }) => x > left && x < right && y > top && y < bottom).length;
}"""


def _browser_seconds():
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total


def opened(path):
    """The seconds until every chart is drawn, and what was seen."""
    from playwright.sync_api import sync_playwright

    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or faults.append(sent.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: message.type != "error" or faults.append(message.text))
        page.set_content("<p>A window is open already.</p>")
        started, work = time.perf_counter(), _browser_seconds()
        page.goto(path.as_uri())
        loading = time.perf_counter() - started
        page.wait_for_selector("body[data-drawn]", state="attached")
        seconds, work = time.perf_counter() - started, _browser_seconds() - work
        has_map = page.locator("#map").count() > 0
        page.locator("#map .point" if has_map else "#sources .trace").first.hover(force=True)
        page.wait_for_selector(".card" if has_map else "#sources .hovertext")
        browser.close()
    size = path.stat().st_size / 1e6
    return seconds, (
        f"{size:.1f} MB, {work:.1f} s of CPU, all but the charts in {loading:.1f} s, hover works, "
        f"{len(faults)} requests or errors"
    )


def measured(model, path, **options):
    making, _ = timed(lambda: model.report(path=path, **options))
    seconds, seen = opened(path)
    return [Result("opening", seconds, None, seen), Result("making", making, None, "")]


@case("reports")
def reports():
    news = datasets.path("ag_news/test.csv")
    topics, digits = pd.read_csv(news, header=None)[0], datasets.mnist_labels()[1]
    fits = {
        "MNIST": ("mnist/t10k-images-idx3-ubyte.gz", {"method": "vae", "max_epochs": 5}, digits),
        "adult": ("tables/adult-train.csv", {"exclude": ["15"], "max_epochs": 3}, None),
        "AG News": ("ag_news/test.csv", {"text": ["2", "3"], "header": False}, None),
        "embeddings": ("ag_news/minilm_embeddings.npy", {"method": "pca"}, topics),
    }
    with tempfile.TemporaryDirectory() as name:
        page = Path(name, "report.html")
        for title, (file, options, labels) in fits.items():
            yield (
                title,
                measured(lowdim.fit(datasets.path(file), n_components=12, **options), page, labels=labels),
            )
        np.save(
            eeg := Path(name, "eeg.npy"),
            np.fromfile(datasets.path("eeglab/eeglab_data.fdt"), "<f4").reshape(-1, 32),
        )
        command("separate", eeg, "--rate", 128, "-o", Path(name, "sources.npy"), "--report", page)
        seconds, seen = opened(page)
        yield "EEG", [Result("opening", seconds, None, seen)]


@case("report-picture")
def picture():
    """The top of the demo's report, with the pointer on one digit."""
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        command("demo", "-o", name)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1112, "height": 800})
        page.goto(Path(name, "report.html").as_uri())
        page.wait_for_selector("body[data-drawn]", state="attached")

        def hidden_by_card(row):
            page.locator("#map .point").nth(row).hover(force=True)
            return page.wait_for_selector(".card").evaluate(_POINTS_UNDER)

        hidden_by_card(min(range(30), key=hidden_by_card))
        Image.open(io.BytesIO(page.screenshot())).convert("RGB").save(PICTURE, optimize=True)
        browser.close()
    yield (
        "the README's picture",
        [Result(PICTURE.name, None, None, f"{PICTURE.stat().st_size / 1000:.0f} kB")],
    )


@case("report-million")
def million():
    adult = pd.read_csv(datasets.path("tables/adult-train.csv"), header=None).add_prefix("column ")
    with tempfile.TemporaryDirectory() as name:
        table = adult.sample(1_000_000, replace=True, random_state=0, ignore_index=True)
        table.assign(name="person " + table.index.astype(str)).to_parquet(data := Path(name, "rows.parquet"))
        model = lowdim.fit(data, "pca", 8, exclude=["column 14", "name"])
        yield "a million rows of adult (target: 10 MB and 3 s)", measured(model, Path(name, "report.html"))
