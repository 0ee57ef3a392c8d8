"""The HTML pages, in a real browser."""

import os
import shutil

import pytest
from nets import edited, layer, net
from results import SHOWN, archive, comparison, nasty, result
from support import AFTER, BEFORE, EARLY, SPLIT

from shapeguard.report import render


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        assert not os.environ.get("CI"), "CI needs Chromium"
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser, tmp_path):
    page = browser.new_context(offline=True).new_page()
    faults = []
    for event in ("dialog", "pageerror", "requestfailed", "console"):
        page.on(event, lambda fault: faults.append(fault))

    def show(html):
        (tmp_path / "report.html").write_text(html)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield show
    page.context.close()
    assert faults == []


def test_the_page_shows_users_text_as_text(opened):
    page = opened(render("html", "diff", nasty()))
    assert page.locator("script").count() == 1
    assert page.locator("h1").inner_text().startswith("Could not finish")
    for part in ("section h2", "article h3", "summary", "svg .cause title"):
        assert any(SHOWN in text for text in page.locator(part).all_text_contents())


def test_the_page_marks_and_folds_and_works_by_keyboard(opened):
    page = opened(render("html", "diff", archive()))
    first = page.locator("#case0")
    assert first.locator("svg .cause text").first.text_content() == "cause0"
    assert first.locator("svg .folded text:not(.detail)").all_text_contents() == [
        "10 unchanged layers",
        "582 more changed layers",
    ]
    assert first.locator("table").first.locator("tr").nth(1).locator("mark").all_inner_texts() == ["F=6", "F=7"]
    assert "output/W [7,3]" in first.locator("table").last.inner_text()
    assert page.locator("*").count() < 250_000

    page.keyboard.press("/")
    page.keyboard.insert_text("CAUSE417")
    assert page.locator("details[id]:visible").count() == 1

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert background() != light
    page.focus("#case417 summary")
    page.keyboard.press("Enter")
    assert page.locator("#case417 svg").is_visible()


def test_a_loop_and_a_layer_that_is_gone_are_drawn(opened):
    before = net(layer("data:data"), layer("a", "data:data", "b"), layer("b", "a"), layer("gone", "a"), layer("alone"))
    after = edited(net(*before.layers[:3], before.layers[4]), "a", dtype="int32")
    page = opened(render("html", "diff", result([comparison("net.config", before, after)])))
    assert sorted(page.locator("svg .cause text:not(.detail)").all_text_contents()) == ["a", "gone"]


def test_show_draws_a_network_and_a_scan_has_a_timeline(opened, sg, history):
    page = opened(
        sg(
            "show",
            "builtin:models/attention",
            "--repo",
            history.path,
            "--rev",
            BEFORE,
            "--mode",
            "train",
            "--format",
            "html",
        ).out
    )
    assert page.locator("svg g").count() == page.locator("tr").count() - 1 > 10 and page.locator("path.back").count()
    page = opened(sg("bisect", EARLY, "HEAD", SPLIT, "--repo", history.path, "--scan", "--format", "html").out)
    assert page.locator(".timeline > *").all_inner_texts() == ["", history.sha(AFTER)[:9], ""]
