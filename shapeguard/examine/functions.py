"""Names the function in which a cause arises.

There are two kinds of evidence: a function's code was edited and has run, and a call of it gives other results on the
same arguments. A function is named only if the evidence leaves no other.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from shapeguard.compare.tolerance import looseness
from shapeguard.core.kinds import Tolerance
from shapeguard.examine.edits import Edit
from shapeguard.examine.package_edits import PackageEdits
from shapeguard.probe.protocol.inspection import Findings, Function, FunctionCall
from shapeguard.probe.protocol.messages import Build
from shapeguard.probe.protocol.snapshot import Values

# Results differ from this share of the tolerance on, as a later function may let the difference grow. Arguments have
# to agree to this share of that, or else a difference would only be passed on.
_SHARE = 0.1


class FunctionFinder:
    def __init__(self, edits: PackageEdits | None, before: Build, after: Build) -> None:
        """`edits` is None if the two sides differ in anything else too, such as a setting."""
        self._edits, self._coverage = edits, (before.coverage, after.coverage)

    @cached_property
    def only_edited(self) -> Function | None:
        """The function whose edits have run, if there is one such, and nothing else that ran was edited."""
        if not self._edits or not all(name.endswith(".py") for name in self._edits.files):
            return None
        if any(side.get(name) == "" for side in self._coverage for name in self._edits.files):
            return None
        found = list(itertools.islice(self._edits_run(self._edits.files), 2))
        return self._as_function(found[0]) if len(found) == 1 and found[0].function and found[0].span else None

    def in_layer(
        self, names: tuple[str, str], findings: tuple[Findings, Findings], tolerance: Tolerance
    ) -> Function | None:
        """Return the function for a layer, by what an inspection has traced of it. `names` are its old and its new."""
        old, new = (
            [call for call in side.calls if call.layer == name] for side, name in zip(findings, names, strict=True)
        )
        # Other results of a closure that was not edited may come from what it has captured.
        suspects = [call for call in new if not call.has_closure or self._edit_of(call.function)]
        first = _first_differing(old, suspects, tolerance)
        if first and (edit := self._edit_of(first)):
            return self._as_function(edit)
        executed = filter(None, map(self._edit_of, findings[1].functions.get(names[1], ())))
        edited = {(edit.file, edit.function): edit for edit in executed}
        # The trace clears a function that has computed tensors without being the first to differ.
        for edit in filter(None, (self._edit_of(call.function) for call in new if first)):
            edited.pop((edit.file, edit.function), None)
        if len(edited) == 1 and not self._has_edited_settings(*next(iter(edited))):
            return self._as_function(*edited.values())
        # That a module's own call gives other results tells nothing new.
        is_helper = first and not first.name.endswith(("forward", "__call__"))
        return self.only_edited or (first if is_helper else None)

    def _edits_run(self, files: Iterable[str]) -> Iterator[Edit]:
        assert self._edits
        for name in (name for name in files if any(name in side for side in self._coverage)):
            for edit in self._edits.of(name):
                # A name that is new or gone, such as an import, matters only through the functions that use it.
                is_redefined = edit.added and edit.removed
                if (edit.function or is_redefined) and edit.lines_run(*self._coverage):
                    yield edit

    def _has_edited_settings(self, file: str, function: str) -> bool:
        """Return whether a function's file has edits in what it may read: its constants, or a constructor."""
        others = (edit for edit in self._edits_run([file]) if edit.function != function)
        return any(not edit.function or edit.function.endswith("__init__") for edit in others)

    def _edit_of(self, function: Function) -> Edit | None:
        edits = self._edits.of(function.file) if self._edits and function.file in self._edits.files else []
        around = (edit for edit in edits if edit.function and function.line in edit.span)
        return next((edit for edit in around if edit.lines_run(*self._coverage)), None)

    def _as_function(self, edit: Edit) -> Function:
        return Function(edit.qualified_name, edit.file, edit.lines_run(*self._coverage)[0])


def _first_differing(old: Sequence[FunctionCall], new: Sequence[FunctionCall], tolerance: Tolerance) -> Function | None:
    """Return the first function to return other results on the same arguments, which is the innermost such."""
    earlier = defaultdict(list)
    for call in old:
        earlier[call.batch, call.function.name, call.settings].append(call)
    for call in new:
        limit = tolerance.rtol * _SHARE
        candidates = (
            item for item in earlier[call.batch, call.function.name, call.settings] if _lengths_agree(item, call)
        )
        alike = [item for item in candidates if _distance(item.arguments, call.arguments) <= limit * _SHARE]
        if alike and all(_distance(item.results, call.results) > limit * looseness(call.batch) for item in alike):
            return call.function
    return None


def _lengths_agree(old: FunctionCall, new: FunctionCall) -> bool:
    """Return whether two calls had the same sequence lengths, as far as both sides have computed them."""
    return all(one == other for one, other in zip(old.lengths, new.lengths, strict=False) if one and other)


def _distance(old: Sequence[Values], new: Sequence[Values]) -> float:
    distances = (one.relative_distance(other) for one, other in zip(old, new, strict=False))
    return max(distances, default=0) if len(old) == len(new) else float("inf")
