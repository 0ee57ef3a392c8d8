"""Each format, on results that are made from snapshots by hand."""

import dataclasses
import html
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from nets import HOME, commit, layer, net
from results import (
    LONG_ERROR,
    NASTY,
    REASON,
    SHOWN,
    archive,
    chain,
    comparison,
    decoder,
    failing,
    nasty,
    night,
    result,
    shown,
    stacked,
)

from shapeguard.core.comparison import SearchResult
from shapeguard.core.results import Bisection, Builds, LeftOut, Recording
from shapeguard.core.revision import Origin
from shapeguard.probe.protocol.messages import Unfinished
from shapeguard.probe.protocol.snapshot import Failure, Snapshot
from shapeguard.report import render
from shapeguard.report.errors import brief

FOR_PEOPLE = ["text", "markdown", "html", "junit", "github"]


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
    assert {token.type for token in inline} == {"text", "code_inline", "link_open", "link_close"}
    links = {token.attrs["href"] for token in inline if token.type == "link_open"}
    assert links == {f"{HOME}/commit/{sha * 40}" for sha in "ab"}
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


@pytest.mark.parametrize("form", FOR_PEOPLE)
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


def test_markdown_keeps_github_from_linking_an_address_in_users_text():
    summary = render("markdown", "diff", result([comparison("a", *chain(3, 1))], "https://example.com www.example.com"))
    assert r"https\://example.com www\.example.com" in summary


def facts_by_case(form, report):
    """Split a report of `night` into what it says of the large config and of the small one."""
    start = {"text": "\n\n", "markdown": "\nIn ", "html": "<article", "junit": "<testcase", "github": "\n::"}[form]
    parts = [part.partition("</article>")[0] for part in report.split(start)[1:] if "the dims changed" in part]
    return ["".join(part for part in parts if name in part) for name in ("large.config", "small.config")]


@pytest.mark.parametrize("form", FOR_PEOPLE)
def test_each_case_gets_its_own_layer_and_effects(form):
    large, small = facts_by_case(form, render(form, "diff", night()))
    assert "source0" in large and "11 layers" in large and "large.config (search)" in large and "image" not in large
    assert "image" in small and "2 layers" in small and "source0" not in small and "11 layers" not in small


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_the_cases_that_get_one_line_have_their_own_facts_in_it(form):
    items = [comparison(f"{size}.config", *chain(size, 0, f"cause{size}")) for size in range(1, 14)]
    report = render(form, "diff", result(items[::-1])).replace("\\", "")
    size = 10 if form == "text" else 3
    assert f"{size}.config (train): cause{size}: [B, T, F=6] -> [B, T, F=7]; effects in {size} layers; check" in report


@pytest.mark.parametrize("form", FOR_PEOPLE)
def test_each_cause_of_a_case_is_named(form):
    summary = render(form, "diff", stacked()).partition("<h2>Cases")[0]
    assert "encoder.layers.0.self_att" in summary and "encoder.layers.1.self_att" in summary


@pytest.mark.parametrize("form", FOR_PEOPLE)
def test_unchanged_keeps_its_caveat_beside_a_change(form):
    assert "Values and sequence lengths were not compared" in render(form, "diff", night())


@pytest.mark.parametrize("form", [*FOR_PEOPLE, "json"])
def test_a_culprit_links_to_its_commit(form):
    assert f"{HOME}/commit/{'b' * 40}" in render(form, "diff", night())


@pytest.mark.parametrize("form", [*FOR_PEOPLE, "json"])
def test_a_long_error_keeps_its_reason(form):
    report = html.unescape(render(form, "diff", failing())).replace("\\", "")
    assert report.count(REASON) >= 2
    assert (report.count(LONG_ERROR) >= 2) == (form in ("html", "junit", "json"))
    assert render("text", "diff", failing(), True).count(LONG_ERROR) == 2


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (LONG_ERROR, f"AssertionError: layer <Layer 'mark' ...> has a beam {REASON}; in {{'a' ...}}"),
        (f"Error: a < b in f({'x' * 300}) -> (see the docs)", "Error: a < b in f(...) -> (see the docs)"),
        (f"Error: {'word ' * 200}the reason", f"Error: {'word ' * 46}... {'word ' * 21}the reason"),
        ("Error: <Layer 'a' shape=[1, 2]> is short", "Error: <Layer 'a' shape=[1, 2]> is short"),
    ],
)
def test_the_one_line_form_of_an_error(message, expected):
    assert brief(message) == expected


def test_junit_says_why_a_change_has_no_culprit():
    diff = night()
    large, search, *_ = (item.case for item in diff.comparisons)
    diff = dataclasses.replace(
        diff, search=SearchResult([], {search: diff.base}, {large: "could not be bisected: no clone"})
    )
    first, second, third = (case[0] for case in ElementTree.fromstring(render("junit", "diff", diff))[0][:3])
    assert all("could not be bisected: no clone" in text for text in (first.text, first.get("message")))
    assert "is flaky" in second.text and "No culprit" not in third.get("message")
    assert "no clone" in next(line for line in render("github", "diff", diff).splitlines() if "::error" in line)


@pytest.mark.parametrize(
    ("origin", "name"),
    [
        (Origin("c" * 40, "c" * 40, {}), "ccccccccc"),
        (Origin("worktree", "c" * 40, {}), "the working tree of ccccccccc"),
        (Origin("pypi:1.2", None, {}), "pypi:1.2"),
    ],
)
def test_the_summary_is_a_sentence_that_names_the_goldens_revision(origin, name):
    items = [*night().comparisons, failing().comparisons[1]]
    diff = dataclasses.replace(result(items), base=Path("golden"), origins={item.case: origin for item in items})
    counts = "3 cases changed, 2 are unchanged in structure, and 1 does not build on either side"
    assert f"Compared bbbbbbbbb with the goldens recorded at {name} (in golden/): {counts}." in render(
        "text", "diff", diff
    )


def test_a_case_that_gets_one_line_still_counts_its_further_causes():
    def sides(name):
        return (net(layer(name, dtype=dtype), layer("other", dtype=dtype)) for dtype in ("int32", "int64"))

    text = render("text", "diff", result([comparison(f"{name}.config", *sides(name)) for name in "abcd"]))
    assert "  d.config (train): d: int32 -> int64; the same kind of change in 1 more layer\n" in text


def test_show_says_what_is_read_from_the_previous_step():
    assert re.search(r"output/output .* output/att, prev:output/s\n", render("text", "show", shown(decoder())))
    (case,) = json.loads(render("json", "show", shown(decoder())))["cases"]
    assert ["prev:output/att", "prev:output/embed"] in [item["from"] for item in case["snapshot"]]
