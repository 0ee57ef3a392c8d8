"""One HTML file that works offline. Jinja escapes all text, and the page's script reads none of it as markup."""

import base64
import difflib
import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import markupsafe

from shapeguard.core.change import Change
from shapeguard.core.comparison import Comparison, Status, is_built, layers_of
from shapeguard.core.results import Bisection, Builds, Diff
from shapeguard.report import plain, searches, sentences
from shapeguard.report.formats.html import graph
from shapeguard.report.formats.text.layers import layer_rows
from shapeguard.report.impact import impact_line
from shapeguard.report.overview import Overview
from shapeguard.report.plain import counted, listing

_FOLDER = Path(__file__).parent
# The table rows and the boxes of one page, which its cases share, so that it loads quickly.
_ROWS, _NODES = 12_000, 5_000
_MOST_NODES = 30


@dataclass(frozen=True)
class _Case:
    item: Comparison
    changes: list[Change]
    left_out: int
    drawing: graph.Drawing | None
    lines: list[str]
    impact: str

    @property
    def unfit(self) -> list[Change]:
        return [change for change in self.changes if change.breaks_checkpoints]


def diff(result: Diff | Bisection, verbose: bool) -> str:
    overview = Overview(result)
    changed: list[Comparison] = []
    others: dict[Status, list[Comparison]] = defaultdict(list)
    for item in overview.diff.comparisons:
        (changed if overview.changes_of(item) else others[item.status]).append(item)
    share = max(len(changed), 1)
    rows, nodes = max(_ROWS // share, 10), min(max(_NODES // share, 6), _MOST_NODES)
    cases = [_case(overview, item, rows, nodes) for item in changed]
    anchors = {item.label: f"case{index}" for index, item in enumerate(changed)}
    return page(
        _FOLDER / "diff.html",
        overview.headline,
        overview.state,
        overview=overview,
        cases=cases,
        others=others,
        anchors=anchors,
    )


bisect = diff


def show(builds: Builds, verbose: bool) -> str:
    networks: list[tuple[str, graph.Drawing | None, list[list[str]], str | None]] = []
    for case, outcome in builds.outcomes.items():
        if is_built(outcome):
            networks.append((case.label, graph.whole(outcome.snapshot.layers), layer_rows(outcome), None))
        else:
            networks.append((case.label, None, [], sentences.failure_line(case.label, outcome)))
    title = listing(list(dict.fromkeys(case.config.name for case in builds.outcomes)), 3)
    return page(_FOLDER / "show.html", title, "", networks=networks, revision=builds.revision)


def failure(message: str, exit_code: int) -> str:
    return page(_FOLDER / "page.html", "Could not finish", "unfinished", message=message)


def _case(overview: Overview, item: Comparison, rows: int, nodes: int) -> _Case:
    found = overview.changes_of(item)
    changes = sorted(found, key=lambda change: (bool(change.caused_by), not change.breaks_checkpoints))
    # A layer that is gone is drawn too.
    layers = {layer.name: layer for side in (item.after, item.before, item.after) for layer in layers_of(side)}
    drawing = graph.folded(list(layers.values()), found, nodes) if layers else None
    lines = [next(searches.culprit_lines(culprit, 1)) for culprit in overview.culprits_of(item)]
    lines += sentences.not_compared(item)
    return _Case(
        item, changes[:rows], max(len(changes) - rows, 0), drawing, lines, impact_line([overview.case_impact(item)])
    )


def _marked(one: str | None, other: str | None) -> list[tuple[str, bool]]:
    """Return the parts of `one`, each with whether `other` lacks it."""
    own, others = (re.findall(r"[\w=?.*+/-]+|.", side or "absent", re.DOTALL) for side in (one, other))
    steps = difflib.SequenceMatcher(None, own, others, autojunk=False).get_opcodes()
    return [("".join(own[start:end]), tag != "equal") for tag, start, end, _, _ in steps if start < end]


def page(template: Path, title: str, state: str, **values: Any) -> str:
    """Render a template that is or extends page.html."""

    def as_text(value: Any) -> Any:
        return plain.printable(value) if type(value) is str else value

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, _FOLDER]),
        autoescape=True,
        finalize=as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    script, style = (markupsafe.Markup((_FOLDER / file).read_text("utf-8")) for file in ("page.js", "page.css"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(searches=searches, sentences=sentences, counted=counted, listing=listing, marked=_marked)
    render = environment.get_template(template.name).render
    return render(title=title, state=state, script=script, style=style, script_hash=digest, **values)
