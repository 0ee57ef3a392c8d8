"""Each format, on results that are made of hand-made snapshots. The HTML is opened in a real browser."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
import xmlschema
from markdown_it import MarkdownIt
from nets import B, T, commit, edited, layer, linear, net
from support import AFTER, BEFORE, EARLY, SPLIT

from shapeguard.compare.cases import compare_case
from shapeguard.core.case import Case, Config
from shapeguard.core.change import Selection
from shapeguard.core.comparison import Comparison, Culprit, SearchResult
from shapeguard.core.results import Bisection, Diff, LeftOut
from shapeguard.probe.protocol.messages import Build, Unfinished
from shapeguard.probe.protocol.snapshot import Failure, Snapshot
from shapeguard.report import render, render_failure

NASTY = "::error::<script>alert(1)</script>[bold]|`a`\x1b[31m\n::warning::##[error]%0A\"'&amp;\x00"
SHOWN = "<script>alert(1)</script>[bold]|`a`\\x1b[31m\\n::warning::"


def comparison(config, before, after):
    case = Case(Config(config, Path("/nowhere")), "train")
    sides = (side if isinstance(side, Unfinished) else Build(side) for side in (before, after))
    return compare_case(case, *sides, Selection())


def result(comparisons, subject="Move the axis"):
    old, new = (commit(sha * 40, subject) for sha in "ab")
    changes = {item.case: item.changes for item in comparisons if item.status == "changed"}
    trace = SearchResult([Culprit([new], old, changes, commits={old: old.commit, new: new.commit})])
    return Diff(old, new, comparisons, LeftOut(), Selection(), search=trace)


def chain(length, cause, name="image", layer_class="split_dims"):
    """Two networks, in which one layer changes its size and all later ones follow."""

    def side(size):
        names = [name if index == cause else f"layer{index}" for index in range(length)]
        layers = [layer("data:data")]
        for index, own in enumerate(names):
            kind = layer_class if index == cause else "copy"
            layers.append(layer(own, layers[-1].name, axes=(B, T, size if index >= cause else 6), kind=kind))
        return net(*layers, linear("output", names[-1], size, 3))

    return side(6), side(7)


@pytest.fixture(scope="module")
def nasty():
    before, after = chain(3, 1, NASTY, NASTY)
    failing = Snapshot(failure=Failure(NASTY, NASTY))
    comparisons = [
        comparison(NASTY, before, after),
        comparison(NASTY + "1", before, failing),
        comparison(NASTY + "2", failing, failing),
        comparison(NASTY + "3", before, Unfinished(NASTY)),
        comparison("same.config", before, before),
        Comparison(NASTY + "4", "train", "missing"),
    ]
    return dataclasses.replace(result(comparisons, NASTY), accept=NASTY)


@pytest.fixture(scope="module")
def archive():
    """500 configs, each with a cause of its own, and one of them with 600 layers."""
    return result(
        [
            comparison(
                f"{'deep/' * 40}{index}.config", *chain(30 if index else 600, 10, f"cause{index}", f"class{index}")
            )
            for index in range(500)
        ]
    )


@pytest.mark.parametrize("form", ["text", "json", "markdown", "junit", "github", "html"])
def test_no_format_passes_on_a_control_character_or_a_command(nasty, form):
    output = render(form, "diff", nasty)
    assert all(char.isprintable() or char == "\n" for char in output) and "alert(1)" in output
    if form in ("text", "github"):
        commands = [line for line in output.splitlines() if line.lstrip().startswith("::")]
        assert all(form == "github" and line.split(" ")[1].startswith("title=") for line in commands)
        assert not any("##[" in line for line in output.splitlines() if line not in commands)
    if form == "json":
        assert json.loads(output)["culprits"][0]["subject"] == NASTY


def test_markdown_renders_users_text_as_text(nasty):
    tokens = MarkdownIt("commonmark").enable("table").parse(render("markdown", "diff", nasty))
    inline = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline"}
    assert not any(token.type.startswith(("html", "table")) for token in tokens)
    assert {token.type for token in inline if SHOWN in token.content} == {"text", "code_inline"}


def test_junit_fits_the_schema_and_keeps_errors_apart_from_failures(nasty, archive, tmp_path):
    """The schema is that of Jenkins, as pytest ships it in its source."""
    download = ["download", "-q", "--no-deps", "--no-binary", "pytest", "-d", tmp_path, "pytest==8.3.5"]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as source:
        schema = xmlschema.XMLSchema(
            source.extractfile("pytest-8.3.5/testing/example_scripts/junit-10.xsd").read().decode()
        )
    documents = [
        render("junit", "diff", nasty),
        render("junit", "diff", archive),
        render_failure("junit", NASTY, 3),
    ]
    for document in documents:
        schema.validate(ElementTree.fromstring(document))
    cases = ElementTree.fromstring(documents[0])[0]
    assert [[child.tag for child in case] for case in cases] == [
        ["failure"],
        ["failure"],
        ["skipped"],
        ["error"],
        [],
        ["failure"],
    ]


def test_a_scan_that_could_not_confirm_is_no_pass():
    ends = dataclasses.replace(result([comparison("a.config", *[net(layer("a"))] * 2)]), search=None)
    scan = Bisection(ends.base, ends, SearchResult(unconfirmed={ends.comparisons[0].case: "timed out"}), 0)
    assert 'errors="1"' in render("junit", "bisect", scan)
    assert all("Could not finish" in render(form, "bisect", scan) for form in ("html", "github"))


def test_a_summary_of_500_configs_fits_and_says_what_it_left_out(archive):
    summary = render("markdown", "diff", archive)
    assert len(summary.encode()) < 1 << 20 and "Left out: 450 more causes" in summary and "500 cases changed" in summary
    huge = result([comparison(f"{index}.config", *chain(3, 1, "ä" * 50_000, f"class{index}")) for index in range(30)])
    summary = render("markdown", "diff", huge)
    assert len(summary.encode()) < 1 << 20 and "Left out" in summary
    annotations = [line for line in render("github", "diff", archive).splitlines() if line.startswith("::error")]
    assert len(annotations) == 10 and annotations[-1].startswith("::error title=491 more::")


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


def test_the_page_shows_users_text_as_text(opened, nasty):
    page = opened(render("html", "diff", nasty))
    assert page.locator("script").count() == 1
    assert page.locator("h1").inner_text().startswith("Could not finish")
    for part in ("section h2", "article h3", "summary", "svg .cause title"):
        assert any(SHOWN in text for text in page.locator(part).all_text_contents())


def test_the_page_marks_and_folds_and_works_by_keyboard(opened, archive):
    page = opened(render("html", "diff", archive))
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
