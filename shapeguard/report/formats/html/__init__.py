"""One HTML file that works offline. Jinja escapes all text, and the page's script reads none of it as markup."""

import base64
import difflib
import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shapeguard.commands.record import Builds
from shapeguard.core.change import Change
from shapeguard.core.comparison import Comparison
from shapeguard.probe.protocol.messages import Build
from shapeguard.report import plain
from shapeguard.report import sentences as summary
from shapeguard.report.causes import counted, listing
from shapeguard.report.formats import text
from shapeguard.report.formats.html import graph
from shapeguard.report.overview import Digest

_FOLDER = Path(__file__).parent
# What the cases of one page share out among them, so that it stays quick.
_ROWS, _NODES = 12_000, 5_000
_MOST_NODES = 30


@dataclass(frozen=True)
class _Case:
    item: Comparison
    changes: list[Change]
    left_out: int
    drawing: graph.Drawing | None
    lines: list[str]

    @property
    def unfit(self) -> list[Change]:
        return [change for change in self.changes if change.breaks_checkpoints]


def render(digest: Digest) -> str:
    changed = [item for item in digest.diff.comparisons if digest.changes_of(item)]
    share = max(len(changed), 1)
    cases = [
        _case(digest, item, max(_ROWS // share, 10), min(max(_NODES // share, 6), _MOST_NODES)) for item in changed
    ]
    others = defaultdict(list)
    for item in digest.diff.comparisons:
        if not digest.changes_of(item):
            others[summary.STATUSES[item.status]].append(item)
    anchors = {case.item.label: f"case{index}" for index, case in enumerate(cases)}
    return _page(
        "diff.html",
        title=digest.headline,
        state=digest.state,
        digest=digest,
        cases=cases,
        others=others,
        anchors=anchors,
    )


def show(builds: Builds) -> str:
    networks: list[tuple[str, graph.Drawing | None, list[list[str]], str | None]] = []
    for case, outcome in builds.outcomes.items():
        if isinstance(outcome, Build) and not outcome.snapshot.failure:
            networks.append((case.label, graph.whole(outcome.snapshot.layers), text.layer_rows(outcome), None))
        else:
            networks.append((case.label, None, [], summary.trouble(case.label, outcome)))
    title = listing(list(dict.fromkeys(case.config.name for case in builds.outcomes)), 3)
    return _page("show.html", title=title, state="", networks=networks, revision=builds.revision)


def failed(message: str) -> str:
    return _page("page.html", title="Could not finish", state="unfinished", message=message)


def _case(digest: Digest, item: Comparison, rows: int, nodes: int) -> _Case:
    changes = sorted(
        digest.changes_of(item), key=lambda change: (bool(change.caused_by), not change.breaks_checkpoints)
    )
    sides = [side.snapshot.layers for side in (item.after, item.before) if isinstance(side, Build)]
    # A layer that is gone is drawn too.
    layers = {layer.name: layer for side in (*sides, *sides[:1]) for layer in side}
    drawing = graph.folded(list(layers.values()), digest.changes_of(item), nodes) if layers else None
    lines = [next(summary.verdict(culprit, 1)) for culprit in digest.culprits_of(item)]
    return _Case(item, changes[:rows], max(len(changes) - rows, 0), drawing, [*lines, *summary.exceptions_of(item)])


def _marked(one: str | None, other: str | None) -> list[tuple[str, bool]]:
    """The parts of `one`, each with whether `other` lacks it."""
    own, others = (re.findall(r"[\w=?.*+/-]+|.", side or "absent", re.DOTALL) for side in (one, other))
    steps = difflib.SequenceMatcher(None, own, others, autojunk=False).get_opcodes()
    return [("".join(own[start:end]), tag != "equal") for tag, start, end, _, _ in steps if start < end]


def _page(name: str, **values: Any) -> str:
    import jinja2
    import markupsafe

    def as_text(value: Any) -> Any:
        return plain.printable(value) if type(value) is str else value

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        finalize=as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    script, style = (
        markupsafe.Markup((_FOLDER / file).read_text(encoding="utf-8")) for file in ("page.js", "page.css")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    helpers = {"summary": summary, "counted": counted, "listing": listing, "marked": _marked}
    return environment.get_template(name).render(script=script, style=style, script_hash=digest, **helpers, **values)
