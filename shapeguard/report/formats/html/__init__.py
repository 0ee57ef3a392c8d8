"""One HTML file that works offline. Jinja escapes all text, and the page's script reads none of it as markup."""

import base64
import difflib
import hashlib
import re
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import markupsafe

from shapeguard.core.case import Case
from shapeguard.core.comparison import is_built
from shapeguard.core.results import Bisection, Builds, Diff
from shapeguard.probe.protocol.messages import Build, Unfinished
from shapeguard.report import errors, folding, links, plain, searches, sentences, tally
from shapeguard.report.formats.html.cases import cards
from shapeguard.report.formats.html.graph import Drawing, Network
from shapeguard.report.layer_table import layer_rows
from shapeguard.report.overview import Overview
from shapeguard.report.plain import counted, listing

_FOLDER = Path(__file__).parent
# The cases of a page share this many further causes with their details.
_CAUSES = 1_000


class _ShownCase(NamedTuple):
    case: Case
    outcome: Build | Unfinished
    drawing: Drawing | None
    rows: list[dict[str, list[str]]]


def diff(result: Diff | Bisection, verbose: bool) -> str:
    overview = Overview(result)
    own = cards(overview)
    return page(
        _FOLDER / "diff.html",
        overview.headline,
        overview.state,
        overview=overview,
        cards=own,
        anchors={card.item.label: f"case{index}" for index, card in enumerate(own)},
        items={item.label: item for item in overview.diff.comparisons},
        most_causes=max(_CAUSES // max(len(own), 1), 3),
        urls=overview.urls,
        has_more_words=_has_more_words,
    )


bisect = diff


def show(builds: Builds, verbose: bool) -> str:
    cases = []
    for case, outcome in builds.outcomes.items():
        if is_built(outcome) and outcome.snapshot.layers:
            network = Network(outcome.snapshot.layers)
            cases.append(_ShownCase(case, outcome, network.draw(network.whole()), layer_rows(outcome)))
        else:
            cases.append(_ShownCase(case, outcome, None, []))
    title = listing(list(dict.fromkeys(case.config.name for case in builds.outcomes)), 3)
    urls = links.urls_of([builds.revision])
    return page(_FOLDER / "show.html", title, "", cases=cases, revision=builds.revision, urls=urls)


def failure(message: str, exit_code: int) -> str:
    return page(_FOLDER / "page.html", "Could not finish", "unfinished", message=message)


def _marked(one: str | None, other: str | None) -> list[tuple[str, bool]]:
    """Return the parts of `one`, each with whether `other` lacks it."""
    own, others = (re.findall(r"[\w=?.*+/-]+|.", side or "absent", re.DOTALL) for side in (one, other))
    steps = difflib.SequenceMatcher(None, own, others, autojunk=False).get_opcodes()
    return [("".join(own[start:end]), tag != "equal") for tag, start, end, _, _ in steps if start < end]


def _has_more_words(lines: list[str], shorter: list[str]) -> bool:
    words, fewer = (set(re.findall(r"\w+", " ".join(texts))) for texts in (lines, shorter))
    return bool(words - fewer)


def page(template: Path, title: str, state: str, urls: dict[str, str] | None = None, **values: Any) -> str:
    """Render a template that is or extends page.html. `urls` has the page of each revision that it names."""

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
    environment.globals.update(searches=searches, sentences=sentences, tally=tally, zip=zip)
    environment.globals.update(brief=errors.brief, folded=folding.folded)
    environment.globals.update(counted=counted, marked=_marked, with_pages=lambda text: links.linked(text, urls or {}))
    render = environment.get_template(template.name).render
    return render(title=title, state=state, script=script, style=style, script_hash=digest, **values)
