"""Turns a finished search into the entries of the atlas, and finds the behaviour versions that guard them."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from atlas_search import Key, Search, causes, is_versioned

from shapeguard.core.case import Case
from shapeguard.core.change import BuildState, Change
from shapeguard.probe.protocol.messages import Build
from shapeguard.report.causes import Cause

_MOST_EXAMPLES = 4
"""For one kind of change in one commit. The other classes are only named."""


class Finding(NamedTuple):
    case: Case
    start: int
    end: int
    """The positions of the two builds. The case cannot be built at any between them."""
    key: Key
    change: Change


def atlas(search: Search) -> dict[str, Any]:
    state, examples = search.state, dict[tuple[int, Key], Finding]()
    # The plainest case that shows a change is its example.
    for item in sorted(_findings(search), key=lambda item: (is_versioned(item.case), *_plainness(item))):
        examples.setdefault((item.end, item.key), item)
    guards = _guards(search, [item for item in examples.values() if is_versioned(item.case)])
    groups: dict[int, dict[tuple[str, int | None, int], list[Finding]]] = defaultdict(lambda: defaultdict(list))
    for _, item in sorted(examples.items(), key=lambda pair: pair[0]):
        groups[item.end][item.key.kind, guards.get(item[:4]), item.start].append(item)
    first, last = search.revision(0), search.revision(len(state.commits) - 1)
    return {
        "repository": "https://github.com/rwth-i6/returnn",
        "first": {"commit": first.commit, "date": first.date},
        "last": {"commit": last.commit, "date": last.date},
        "environment": last.versions,
        "commits": len(state.commits),
        "cases": len(search.tracks),
        "builds": state.builds,
        "untestable": [state.commits[position] for position in sorted({item for _, item in state.untestable})],
        "unfinished": sum(len(track.unfinished) for track in search.tracks.values()),
        "entries": [
            {
                "commit": state.commits[end],
                "date": search.revision(end).date,
                "changes": [
                    {
                        "kind": kind,
                        "classes": [item.key.subject for item in items],
                        "behavior_version": guard,
                        "since": state.commits[start + 1] if start + 1 < end else None,
                        "examples": [
                            _example(item)
                            for item in sorted(items, key=_plainness)[: 1 if kind == "builds" else _MOST_EXAMPLES]
                        ],
                    }
                    for (kind, guard, start), items in groups[end].items()
                ],
            }
            for end in sorted(groups, reverse=True)
        ],
    }


def as_json(atlas: dict[str, Any]) -> str:
    """Return the atlas with one line for each entry, so that a new one adds a line."""
    head = json.dumps({key: value for key, value in atlas.items() if key != "entries"})
    return head.removesuffix("}") + ', "entries": [\n' + ",\n".join(map(json.dumps, atlas["entries"])) + "\n]}\n"


def _plainness(item: Finding) -> tuple[object, ...]:
    name = item.case.config.name
    return item.end - item.start, f"/{item.key.subject}@" not in name, not name.endswith("plain"), len(name), name


def _findings(search: Search) -> Iterator[Finding]:
    """Yield the changes between neighbouring commits, and across those at which a case does not build."""
    for case, track in search.tracks.items():
        for start, end in (pair for pair in sorted(track.neighbours()) if not search.untried(case, *pair)):
            for key, change in causes(case, track.snapshots[start], track.snapshots[end]):
                yield Finding(case, start, end, key, change)


def _guards(search: Search, findings: list[Finding]) -> dict[tuple[Any, ...], int]:
    """Return the lowest behaviour version that shows each finding, unless it also shows without any."""
    twins = {(case.config.name, case.mode): case for case in search.tracks}

    def shown(tries: list[tuple[Finding, Case, int | None]]) -> Iterator[tuple[Finding, int | None]]:
        sides = [
            (search.revision(position), [search.at(case, position, version)])
            for item, case, version in tries
            for position in (item.start, item.end)
        ]
        outcomes = [outcome for found in search.session.runner.build(sides) for outcome in found.values()]
        for (item, case, version), old, new in zip(tries, outcomes[::2], outcomes[1::2], strict=True):
            is_built = isinstance(old, Build) and isinstance(new, Build)
            if is_built and item.key in dict(causes(case, old.snapshot, new.snapshot)):  # type: ignore[union-attr]
                yield item, version

    plain = (
        (item, twins.get((item.case.config.name.replace("versioned", "plain"), item.case.mode))) for item in findings
    )
    unguarded = {item[:4] for item, _ in shown([(item, twin, None) for item, twin in plain if twin])}
    lowest = [(item, search.state.versions[item.end]) for item in findings if item[:4] not in unguarded]
    guards = {}
    while lowest:
        guards.update({item[:4]: version for item, version in lowest if version})
        lowest = list(shown([(item, item.case, version - 1) for item, version in lowest if version and version > 1]))
    return guards


def _example(item: Finding) -> dict[str, str | None]:
    def text(side: object) -> str:
        # An error's message is RETURNN's prose, and is often long.
        is_failure = isinstance(side, BuildState) and side.failure
        return f"fails with {side.failure.exception}" if is_failure else str(side or "absent")  # type: ignore[attr-defined]

    change = item.change
    return {
        "case": item.case.config.name,
        "mode": item.case.mode,
        "layer": change.layer,
        "class": item.key.subject,
        "what": Cause([change], [], case_fits=True).headline,
        "before": text(change.old),
        "after": text(change.new),
    }
