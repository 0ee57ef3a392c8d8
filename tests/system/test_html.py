"""The HTML pages, in a real browser, on a desktop and on a phone."""

import functools
import itertools
import os
import shutil
import subprocess
import tarfile

import pytest
from histories import World
from nets import HOME, B, T, edited, layer, linear, net
from results import (
    LONG_ERROR,
    REASON,
    SHOWN,
    archive,
    chain,
    comparison,
    decoder,
    failing,
    in_values,
    nasty,
    night,
    result,
    shown,
    stacked,
)
from support import BEFORE, CONFIGS

from shapeguard.report import render, render_failure

AXE = "axe-core@4.14.1"


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    if not found:
        assert not os.environ.get("CI"), f"CI needs {names[0]}"
        pytest.skip(f"needs {names[0]}")
    return found


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium", "google-chrome"))


@pytest.fixture(scope="module")
def axe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("axe")
    subprocess.run([program("npm"), "pack", "--silent", AXE], cwd=folder, check=True)
    with tarfile.open(next(folder.glob("*.tgz"))) as package:
        return package.extractfile("package/axe.min.js").read().decode()


@pytest.fixture(params=[1280, 390])
def opened(browser, tmp_path, request):
    size = {"width": request.param, "height": 800}
    page = browser.new_context(offline=True, viewport=size, has_touch=request.param < 700).new_page()
    page.set_default_timeout(20_000)
    faults, numbers = [], itertools.count()
    for event in ("dialog", "pageerror", "requestfailed", "console"):
        page.on(event, lambda fault: faults.append(fault))

    def show(html):
        (file := tmp_path / f"report{next(numbers)}.html").write_text(html)
        page.goto(file.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= request.param
        return page

    yield show
    page.context.close()
    assert faults == []


@pytest.fixture
def scan(tmp_path_factory):
    """The second commit makes a change, the fourth cannot be tested, and the sixth undoes the change."""
    old, new = chain(3, 1)
    return World(tmp_path_factory.mktemp("world"), [old, old, new, new, None, new, old, old]).scanned()


def of(diff):
    return render("html", "diff", diff)


@functools.cache
def archive_page():
    return of(archive())


def select(locator):
    """Tap on a phone, and click elsewhere."""
    locator.tap() if locator.page.viewport_size["width"] < 700 else locator.click()


def is_in_view(locator):
    """Whether its middle is on the screen, and neither scrolled away nor covered."""
    return locator.evaluate("""element => {
        const {left, right, top, bottom} = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
    }""")


def arrows(page):
    """The visible drawing's arrows, by the names in their boxes. A branch starts where its line does."""
    return page.locator(".network:visible svg").first.evaluate("""svg => {
        const holds = (box, {x, y}, margin) => {
            const {e, f} = box.transform.baseVal[0].matrix, {width, height} = box.querySelector("rect").getBBox();
            return x > e - margin && x < e + width + margin && y > f - margin && y < f + height + margin;
        };
        const boxes = [...svg.querySelectorAll("g")];
        const at = (point, margin) => boxes.find(box => holds(box, point, margin))?.querySelector("text").textContent;
        return [...svg.querySelectorAll("path")].map(path => {
            const points = Array.from({length: 60}, (_, n) => path.getPointAtLength(path.getTotalLength() * n / 59));
            const behind = points.some(point => at(point, -1)), head = getComputedStyle(path).markerEnd;
            return {start: at(points[0], 1), end: at(points[59], 1), behind, head};
        });
    }""")


def test_users_text_stays_text_also_in_links_and_drawings(opened):
    page = opened(of(nasty()))
    assert page.locator("script").count() == 1
    assert page.locator("h1").inner_text().startswith("Could not finish")
    for part in ("section h2", "article h3", "article a", "summary", "svg .cause title", "table th"):
        assert any(SHOWN in text for text in page.locator(part).all_text_contents())
    links = page.locator("a").evaluate_all("links => links.map(link => link.getAttribute('href'))")
    assert set(links) == {"#case0", "#case1", *(f"{HOME}/commit/{sha * 40}" for sha in "ab")}
    page.fill("#filter", "<script>alert(1)")
    assert page.locator("g.found").count()
    hostile = nasty().comparisons[0]
    page = opened(render("html", "show", shown(hostile.after.snapshot, hostile.config)))
    assert page.locator("script").count() == 1 and SHOWN in page.locator("tbody").inner_text()


def test_each_case_has_its_own_facts_and_unchanged_has_its_caveat(opened):
    page = opened(of(night()))
    large, small = page.locator("article").all_inner_texts()
    assert all(text in large for text in ("source0", "large.config (train), large.config (search)", "11 layers"))
    assert all(text in small for text in ("image", "small.config", "2 layers")) and "large" not in small
    assert "were not compared" in page.locator("summary", has_text="2 cases are unchanged").inner_text()
    assert "layer11" not in large
    select(page.locator("article summary", has_text="all 11"))
    assert "layer11" in page.locator("article").first.inner_text()


def test_a_changed_case_is_open_and_comes_before_one_with_notices(opened):
    plain = net(layer("a"))
    reordered = net(layer("a", axes=(T, B, 6)))
    page = opened(
        of(result([comparison("notice.config", plain, reordered), comparison("changed.config", *chain(2, 0))]))
    )
    assert page.locator("details[id]").count() == 2
    assert page.inner_text("details[id][open] > summary") == "changed.config (train) changed"


def test_stacked_blocks_are_drawn_in_a_line_under_the_names_of_the_table_and_unfold(opened):
    page = opened(of(stacked()))
    names = ["encoder.layers.0.self_att", "encoder.layers.1.self_att"]
    assert page.locator("g.cause:visible text:not(.detail)").all_text_contents() == names
    assert page.locator("tbody th > code").all_inner_texts() == names
    assert all(name in page.locator("article").inner_text() for name in names)
    line = [(arrow["start"], arrow["end"]) for arrow in arrows(page)]
    assert all(one[1] == other[0] for one, other in itertools.pairwise(line)) and len(line) == 6

    select(page.locator("g.folded", has_text="5 more layers"))
    assert page.locator("g:visible").count() == 15 and page.locator("g.unfolded").count() == 5
    select(page.get_by_text("Fold again"))
    page.keyboard.press("Enter")
    assert page.locator("g:visible").count() == 15


def test_a_scan_tells_a_change_from_its_undoing(opened, scan):
    page = opened(render("html", "bisect", scan))
    _, made, _, untested, _, undone, last = (revision.label for revision in scan.search.scanned)
    assert page.locator("h1").inner_text() == "1 case changed and changed back" and "unchanged" not in page.inner_text(
        "main"
    )
    first, second = page.locator("section.card").all_inner_texts()
    assert first.startswith(f"First changed in {made}") and second.startswith(f"{undone} undoes {made}")
    assert "no longer fit" not in second and "fit again" in second
    assert page.locator("[data-label=commit] a").all_inner_texts() == [made, made, undone, undone, made, undone]
    states = page.locator(".timeline button").evaluate_all("buttons => buttons.map(button => button.classList[0])")
    assert states == ["clear", "affected", "affected", "untested", "affected", "clear", "clear"]
    assert f"1 revision could not be tested: {untested}." in page.inner_text("main")

    select(page.locator(".timeline button").last)
    assert page.locator("#revision a").get_attribute("href") == scan.search.scanned[-1].url and last in page.inner_text(
        "#revision"
    )
    page.locator(".timeline button").last.blur()
    page.focus("#theme")
    while not page.evaluate("document.activeElement.closest('.timeline')"):
        page.keyboard.press("Tab")
    for key in ("Home", "ArrowRight", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    assert untested in page.inner_text("#revision") and "Could not be tested" in page.inner_text("#revision")


def test_a_loop_has_a_frame_and_its_arrows_have_heads_and_pass_no_box(opened):
    page = opened(render("html", "show", shown(decoder())))
    drawn = arrows(page)
    assert all("#arrow" in arrow["head"] and arrow["end"] and not arrow["behind"] for arrow in drawn)
    from_previous = {(arrow["start"], arrow["end"]) for arrow in drawn if (arrow["start"] or "").startswith("prev:")}
    assert {("prev:output/att", "output/s"), ("prev:output/weights", "output/weights")} <= from_previous
    assert ("prev:output/s", "output/output") in from_previous
    frame = page.locator("rect.loop").bounding_box()
    for box in page.locator("g").all():
        is_inside = frame["y"] < box.bounding_box()["y"] < frame["y"] + frame["height"]
        assert is_inside == ("output/" in box.locator("text").first.text_content())


def test_a_layer_that_is_gone_is_drawn_and_a_renamed_one_only_once(opened):
    before = net(layer("data:data"), layer("a", "data:data", "b"), layer("b", "a"), layer("gone", "a"), layer("alone"))
    after = edited(net(*before.layers[:3], before.layers[4]), "a", dtype="int32")
    page = opened(of(result([comparison("net.config", before, after)])))
    assert sorted(page.locator("g.cause:visible text:not(.detail)").all_text_contents()) == ["a", "gone"]
    sides = (net(layer("data:data"), linear(name, "data:data", 6, 6), layer("output", name)) for name in ("old", "new"))
    page = opened(of(result([comparison("net.config", *sides)])))
    assert page.locator("g:visible text:not(.detail)").all_text_contents() == ["data:data", "new", "output"]


def test_no_table_clips_a_size(opened):
    name = "encoder.layers.0.conv_block.positionwise_conv1"
    sides = (net(layer(name, axes=(*layer("a").axes[:2], 40, size)), layer("output", name)) for size in (1, 16))
    for html in (of(result([comparison("net.config", *sides)])), render("html", "show", shown(decoder()))):
        page = opened(html)
        assert "F=16" in page.inner_text("table")
        overflows = "cell => cell.scrollWidth > cell.clientWidth || cell.getBoundingClientRect().right > innerWidth"
        assert not page.locator("tbody :is(th, td):visible").evaluate_all(f"cells => cells.some({overflows})")


def test_show_starts_on_the_network_and_finds_a_layer_in_it(opened):
    page = opened(render("html", "show", shown(decoder())))
    assert is_in_view(page.locator("g", has_text="data:data"))
    sought = page.locator("g", has=page.get_by_text("output/embed", exact=True))
    assert not is_in_view(sought)
    page.fill("#filter", "embed")
    assert is_in_view(sought) and "found" in sought.get_attribute("class") and page.locator("g.found").count() == 2
    page.fill("#filter", "")
    row = page.locator("tr", has=page.locator("th", has_text="output/weights"))
    assert "prev:output/weights" in row.inner_text() and "head4" not in row.inner_text()
    select(row.get_by_text("and 4 more"))
    assert "head4" in row.inner_text()


def test_a_layers_name_stays_beside_its_variables(opened):
    name = "a_layer_with_a_long_name" * 3
    page = opened(render("html", "show", shown(edited(decoder(), "head4", layer_class=name * 3))))
    row = page.locator("tr", has=page.locator("th", has_text="head3"))
    row.locator("[data-label=variables]").evaluate("cell => cell.scrollIntoView({block: 'center', inline: 'end'})")
    assert is_in_view(row.locator("[data-label=variables]")) and is_in_view(row.locator("th"))


def test_a_long_error_has_its_reason_and_unfolds(opened):
    page = opened(of(failing()))
    for place in (
        page.locator("article"),
        page.locator("li", has_text="does not build:"),
        page.locator("#case0 table"),
    ):
        assert REASON in place.inner_text() and LONG_ERROR not in place.inner_text()
        select(place.get_by_text("whole message"))
        assert LONG_ERROR in place.inner_text()


def test_the_filter_finds_by_status_config_mode_and_commit_and_hides_what_is_empty(opened):
    page = opened(of(night()))
    large, changed = ["large.config (train)", "large.config (search)"], ["small.config (train)"]
    for words, cases, headings in (
        ("changed", large + changed, 2),
        ("unchanged", ["one.config (train)", "two.config (train)"], 1),
        ("search", large[1:], 2),
        ("SMALL train", changed, 2),
        ("b" * 40, large + changed, 2),
        ("nothing", [], 0),
    ):
        page.fill("#filter", words)
        found = page.locator("details[id]:visible > summary, li:visible").all_inner_texts()
        assert [text.removesuffix(" changed") for text in found] == cases and page.locator(
            "h2:visible"
        ).count() == headings
    assert page.locator(".card:visible").count() == 0


def test_the_filter_applies_after_back_and_the_theme_is_remembered(opened):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    page = opened(of(night()))
    light = background()
    select(page.locator("#theme"))
    page.fill("#filter", "small")
    select(page.locator("article:visible a"))
    select(page.locator("#case2[open] > summary"))
    select(page.locator("article:visible a"))
    page.wait_for_selector("#case2[open]")
    opened(render_failure("html", "Any page", 3))
    assert background() != light
    for _ in range(2):
        page.go_back()
        assert page.input_value("#filter") == "small" and page.locator("details[id]:visible").count() == 1
        assert background() != light


@pytest.mark.parametrize("nan", [0, 3])
def test_a_change_in_values_is_plotted_against_the_tolerance(opened, nan):
    page = opened(of(in_values(nan)))
    limit = page.locator(".plot line.limit").evaluate("line => line.getBoundingClientRect().y")
    points = [point.bounding_box() for point in page.locator(".plot circle").all()]
    assert [point["y"] < limit for point in points] == [False] * 4 + [True] * 4 and points[2]["y"] < points[1]["y"]
    assert 0 < points[0]["x"] < points[-1]["x"] < page.viewport_size["width"]
    assert "4 are beyond the tolerance of 0.0001: first layer4" in page.inner_text(".plot figcaption")


def test_a_page_of_500_cases_marks_and_folds_and_works_by_keyboard(opened):
    page = opened(archive_page())
    first = page.locator("#case0")
    assert first.locator("svg .cause text").first.text_content() == "cause0"
    assert first.locator("svg .folded text:not(.detail)").all_text_contents() == [
        "10 more layers",
        "586 layers, 586 changed",
    ]
    assert first.locator("tbody tr").first.locator("mark").all_inner_texts() == ["F=6", "F=7"]
    assert "output/W [7,3]" in first.locator("table").last.inner_text()
    assert page.evaluate("document.querySelectorAll('*').length") < 250_000
    first.locator("g.folded").first.press("Enter")
    assert "layer8" in first.locator("output").inner_text()

    page.keyboard.press("/")
    page.keyboard.insert_text("CAUSE417")
    assert page.locator("details[id]:visible").count() == 1
    page.locator("#case417 > summary").press("Enter")
    assert page.locator("#case417 svg").is_visible()


@pytest.mark.parametrize(
    "name", ["no change", "could not finish", "untested", "values", "night", "errors", "show", "500 cases"]
)
def test_axe_finds_no_serious_violation_in_light_or_dark(opened, axe, scan, name):
    html, headline = {
        "no change": (lambda: of(result(night().comparisons[3:])), "No change"),
        "could not finish": (lambda: render_failure("html", "git could not fetch RETURNN", 3), "Could not finish"),
        "untested": (lambda: render("html", "bisect", scan), "1 case changed and changed back"),
        "values": (lambda: of(in_values()), "1 case changed"),
        "night": (lambda: of(night()), "3 cases changed"),
        "errors": (lambda: of(failing()), "1 case changed"),
        "show": (lambda: render("html", "show", shown(decoder())), "net.config"),
        "500 cases": (archive_page, "500 cases changed"),
    }[name]
    page = opened(html())
    assert page.inner_text("h1") == headline
    page.evaluate(axe)
    # The other 480 entries have the same markup, and would take minutes.
    page.evaluate(
        "document.querySelectorAll(':is(article, details):nth-of-type(n + 21)').forEach(item => item.remove())"
    )
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        found = page.evaluate("axe.run({resultTypes: ['violations'], preload: false})")
        serious = [item for item in found["violations"] if item["impact"] in ("serious", "critical")]
        assert [(item["id"], item["nodes"][0]["html"]) for item in serious] == [] and found["passes"]


def test_a_real_loop_keeps_prev_and_a_real_error_its_reason(opened, sg, history):
    flags = "--repo", history.path, "--rev", BEFORE, "--format", "html"
    page = opened(sg("show", "builtin:models/attention", "--mode", "train", *flags).out)
    assert page.locator("g:not(.previous)").count() == page.locator("tbody tr").count() > 10
    assert page.locator("rect.loop").count() == 1 and "prev:decoder/" in page.inner_text("table")
    assert not any(arrow["behind"] for arrow in arrows(page))
    flags = CONFIGS / "step_index_error.config", "--mode", "search", "--rev", "pypi:1.20210902.231933"
    (case,) = sg.json("show", *flags).json["cases"]
    page = opened(sg("show", *flags, "--format", "html").out)
    assert REASON in page.inner_text("main") and len(page.inner_text("[data-filtered]")) < len(case["error"])
    select(page.get_by_text("whole message"))
    assert REASON in case["error"] and case["error"] in page.inner_text("main")
