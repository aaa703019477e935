import shutil

import numpy as np
import pytest

import lowdim
from tests.corpus import stories
from tests.reference import curved, sprites
from tests.report.pages import HOSTILE, hostile_table

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::lowdim.DataWarning")]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield (launched := playwright.chromium.launch(executable_path=shutil.which("chromium")))
        launched.close()


@pytest.fixture
def opened(browser, tmp_path):
    """Open a page, and afterwards check that it used no network, raised no error and fitted its width."""
    requests, errors, pages = [], [], []

    def opened(html, width=1200):
        (path := tmp_path / "report.html").write_text(html, encoding="utf-8")
        pages.append(
            page := browser.new_page(viewport={"width": width, "height": 900}, has_touch=width < 500)
        )
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.goto(path.as_uri())
        page.frames[-1].wait_for_selector("body[data-drawn]")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page.frames[-1]

    yield opened
    for page in pages:
        page.close()
    assert not errors
    assert all(url.startswith(("file:", "data:")) for url in requests)


def test_hovering_and_the_selector_show_users_text_as_text(opened):
    table = hostile_table()
    page = opened(lowdim.fit(table, "pca", 3, exclude=["<i>note"]).report().html)
    page.select_option(".layout", "principal axes")
    page.select_option(".colour", label="label")
    assert page.locator(".key button").all_inner_texts() == [HOSTILE, "plain"]
    page.locator("#map .point").nth(row := int(np.argmax(table.label == HOSTILE))).hover(force=True)
    card = page.wait_for_selector(".card").inner_text()
    assert card.startswith(f"row {row + 1}\nlabel {HOSTILE}")
    page.select_option(".colour", label=HOSTILE)
    assert page.locator(".key .ramp").count() == 2
    page.locator("#map svg").evaluate("map => map.scrollIntoView()")
    frame, before = page.locator("#map svg").bounding_box(), page.get_attribute("#map .point", "cx")
    page.page.mouse.move(frame["x"] + 1, frame["y"] + 50)
    page.page.mouse.down()
    page.page.mouse.move(frame["x"] + 1 + frame["width"] / 2, frame["y"] + 200)
    page.page.mouse.up()
    assert float(page.get_attribute("#map .point", "cx")[:-1]) == pytest.approx(2 * float(before[:-1]), abs=1)
    assert page.title().startswith("lowdim")
    assert page.locator("main img, .key b, #loadings tspan[style]").count() == 0


def test_a_tap_on_a_phone_shows_the_image(opened):
    page = opened(lowdim.fit(sprites(100, 0, side=12)[0], "pca", 4).report().html, width=390)
    page.locator("#map .point").first.tap(force=True)
    canvas = page.wait_for_selector(".card canvas")
    pixels = canvas.evaluate("canvas => [...canvas.getContext('2d').getImageData(0, 0, 12, 12).data]")
    row = int(page.inner_text(".card b").split()[1]) - 1
    assert pixels[::4] == (255 * sprites(100, 0, side=12)[0][row]).ravel().tolist()


def test_in_a_notebooks_frame_hovering_shows_the_document(opened):
    texts = stories(60)[0]
    page = opened(lowdim.fit(texts, "lsa", 3).report(label_by="text")._repr_html_())
    page.locator("#map .point").first.hover(force=True)
    shown = page.wait_for_selector(".card p").inner_text()
    assert shown[:30] == texts[int(page.inner_text(".card b").split()[1]) - 1][:30]


def test_plain_rows_and_sources_draw(opened, tmp_path, rng):
    assert opened(lowdim.fit(curved(100), "pca", 2).report().html).locator("#variance .point").count() >= 2
    signals = rng.laplace(size=(5000, 3))
    page = opened(lowdim.make_report(lowdim.separate(signals, tmp_path / "s.npy"), signals).html, width=390)
    assert page.locator("#sources .trace").count() == 6
