"""The text of `init`. Its last line is the command to run next."""

import json
from collections.abc import Iterator

from shapeguard.core.setup import Setup
from shapeguard.report.formats.text.changes import record
from shapeguard.report.plain import join, listing


def init(result: Setup, verbose: bool) -> str:
    recorded = record(result.recording, verbose) if result.recording else ""
    fetch = f", after `{result.fetch_command}`" if result.fetch_command else ""
    is_diff = result.next_command.startswith("shapeguard diff")
    lead = f"To see what has changed since{fetch}:" if is_diff else "To record the cases that did not finish:"
    rest = join(_files(result), _workflow(result), [lead, f"  {result.next_command}"])
    return "\n\n".join(filter(None, [recorded, rest]))


def _files(result: Setup) -> Iterator[str]:
    if result.settings is not None:
        yield f"Wrote {result.settings_file}:"
        yield from (f"  {key} = {json.dumps(value, ensure_ascii=False)}" for key, value in result.settings.items())
    if result.other_libraries:
        yield f"The files also import {listing(result.other_libraries, 5)}. To guard one of those, set `package` to it."
    if result.kept:
        yield f"Kept as they are: {listing(list(map(str, result.kept)), 5)}."
    if result.recording is None:
        yield "`shapeguard record` records the goldens again."
    if result.written:
        yield f"To commit: {listing(list(map(str, result.written)), 5)}."


def _workflow(result: Setup) -> Iterator[str]:
    workflow = result.workflow
    if workflow is None or workflow.file in result.kept:
        return
    if workflow.file not in result.written:
        yield f"To have GitHub check this every night, `shapeguard init --workflow` writes {workflow.file}."
        return
    yield f"Wrote {workflow.file}, with which GitHub checks this every night."
    if workflow.has_placeholder:
        yield "In it, replace OWNER/shapeguard with the repository that you have shapeguard from."
    if workflow.needs:
        yield f"Add steps to it that provide what the settings need: {listing(workflow.needs, 5)}."
