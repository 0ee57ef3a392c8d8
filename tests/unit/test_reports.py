"""Each format, on results that are made from snapshots by hand."""

import dataclasses
import json
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from nets import commit, layer, net
from results import NASTY, SHOWN, archive, chain, comparison, nasty, result

from shapeguard.core.comparison import SearchResult
from shapeguard.core.results import Bisection, Builds, LeftOut, Recording
from shapeguard.probe.protocol.messages import Unfinished
from shapeguard.probe.protocol.snapshot import Failure, Snapshot
from shapeguard.report import render


@pytest.mark.parametrize("form", ["text", "json", "markdown", "junit", "github", "html"])
def test_no_format_passes_on_a_control_character_or_a_command(form):
    output = render(form, "diff", nasty())
    assert all(char.isprintable() or char == "\n" for char in output) and "alert(1)" in output
    if form in ("text", "github"):
        commands = [line for line in output.splitlines() if line.lstrip().startswith("::")]
        assert all(form == "github" and line.split(" ")[1].startswith("title=") for line in commands)
        assert not any("##[" in line for line in output.splitlines() if line not in commands)
    if form == "json":
        assert json.loads(output)["culprits"][0]["subject"] == NASTY


def test_markdown_renders_users_text_as_text():
    tokens = MarkdownIt("commonmark").enable("table").parse(render("markdown", "diff", nasty()))
    inline = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline"}
    assert not any(token.type.startswith(("html", "table")) for token in tokens)
    assert {token.type for token in inline if SHOWN in token.content} == {"text", "code_inline"}


def test_a_scan_that_could_not_confirm_is_no_pass():
    ends = dataclasses.replace(result([comparison("a.config", *[net(layer("a"))] * 2)]), search=None)
    scan = Bisection(ends.base, ends, SearchResult(unconfirmed={ends.comparisons[0].case: "timed out"}), 0)
    assert 'errors="1"' in render("junit", "bisect", scan)
    assert all("Could not finish" in render(form, "bisect", scan) for form in ("html", "github"))


def test_a_summary_of_500_configs_fits_and_says_what_it_left_out():
    summary = render("markdown", "diff", archive())
    assert len(summary.encode()) < 1 << 20 and "Left out: 450 more causes" in summary and "500 cases changed" in summary
    huge = result([comparison(f"{index}.config", *chain(3, 1, "ä" * 50_000, f"class{index}")) for index in range(30)])
    summary = render("markdown", "diff", huge)
    assert len(summary.encode()) < 1 << 20 and "Left out" in summary
    annotations = [line for line in render("github", "diff", archive()).splitlines() if line.startswith("::error")]
    assert len(annotations) == 10 and annotations[-1].startswith("::error title=491 more::")


BUILT, FAILING = net(layer("a")), Snapshot(failure=Failure("ValueError: no such layer"))
ONE_CHECKED = "No layer has changed in the 1 case that could be checked in full."


@pytest.mark.parametrize(
    ("sides", "expected"),
    [
        ([BUILT, BUILT], ["No layer has changed."]),
        ([BUILT, Unfinished("timed out")], [ONE_CHECKED]),
        ([BUILT, FAILING], [ONE_CHECKED]),
        ([FAILING, Unfinished("timed out")], []),
    ],
)
def test_record_calls_only_checked_cases_unchanged(sides, expected):
    items = [comparison(f"{index}.config", side, side) for index, side in enumerate(sides)]
    builds = Builds(commit("a" * 40, "Any"), {item.case: item.after for item in items}, LeftOut())
    written = [item for item in items if item.status != "unfinished"]
    output = render("text", "record", Recording(builds, Path("golden"), written, [], [], [], strict=False))
    assert [line for line in output.splitlines() if "No layer" in line] == expected


@pytest.mark.parametrize("form", ["text", "markdown", "html", "junit", "github"])
def test_the_impact_comes_before_the_changes(form):
    report = render(form, "diff", result([comparison("net.config", *chain(3, 1))]))
    impact = report.index("Impact: checkpoints do not load, outputs were not compared, training differs.")
    assert impact < report.index("the dims changed")


def test_the_impact_of_several_cases_counts_those_that_it_holds_for():
    before, after = chain(3, 1)
    cases = [comparison("a.config", before, after), comparison("b.config", before, before)]
    first = render("text", "diff", result(cases)).splitlines()[0]
    parts = ["checkpoints do not load in 1 of 2 cases", "outputs were not compared", "training differs in 1 of 2 cases"]
    assert first == f"Impact: {', '.join(parts)}."
