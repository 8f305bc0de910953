"""The reports in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from lit_hallu.compare import compare
from lit_hallu.fit import fit
from lit_hallu.probe import probe
from tests.probing.test_probing import SMALL

# What reaches past the window, or has more content than it shows.
CLIPPED = """() => [...document.querySelectorAll("body *")].filter(each => each.checkVisibility() && (
    each.getBoundingClientRect().right > innerWidth + 1
    || each.clientWidth > 0 && each.scrollWidth > each.clientWidth + 1
)).map(each => each.outerHTML.slice(0, 80))"""


def test_nothing_is_clipped_and_a_caption_stands_beside_its_photo(arguments):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    trained = fit(*arguments(), "trainer.max_epochs=1", "out=trained").folder
    shutil.copytree(trained, name := "a_very_long_name_without_spaces_" * 5)
    folders = [
        probe(*arguments(), *SMALL, "probe.captions=0").folder,
        compare(f"runs=[trained,{name}]").folder,
        trained,
    ]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        for folder in folders:
            page.goto((folder / "report.html").as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            for width in (390, 1024, 1280):
                page.set_viewport_size({"width": width, "height": 900})
                assert page.evaluate(CLIPPED) == [], (folder.name, width)
        photo, caption = (page.locator(f".card {part}").first.bounding_box() for part in ("img", ".reply"))
        assert caption["x"] > photo["x"] + photo["width"] and abs(caption["y"] - photo["y"]) < 40
