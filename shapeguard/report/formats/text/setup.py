"""The text of `init`. Its last line is the command to run next."""

import json
from collections.abc import Iterator

from shapeguard.core.errors import Exit
from shapeguard.core.setup import Setup
from shapeguard.report import sentences
from shapeguard.report.formats.text.changes import record
from shapeguard.report.plain import join, listing, most_items


def init(result: Setup, verbose: bool) -> str:
    if result.failed:
        lead = f"Nothing was written, as no case builds at {result.failed.revision.label}. Mend that, and run:"
        return join(sentences.failure_lines(result.failed, verbose), [lead, f"  {result.next_command}"])
    lead = "To see what has changed since" + (f", after `{result.fetch_command}`:" if result.fetch_command else ":")
    if result.exit_code == Exit.UNFINISHED:
        lead = "To record the cases that did not finish:"
    rest = join(_files(result, most_items(verbose)), _workflow(result), [lead, f"  {result.next_command}"])
    return f"{record(result.recording, verbose)}\n\n{rest}" if result.recording else rest


def _files(result: Setup, most: int) -> Iterator[str]:
    if result.settings is not None:
        yield f"Wrote {result.settings_file}:"
        yield from (f"  {key} = {json.dumps(value, ensure_ascii=False)}" for key, value in result.settings.items())
    if result.other_libraries:
        yield f"The files also import {listing(result.other_libraries, most)}. `package` in the settings chooses one."
    if result.kept:
        yield f"Kept as they are: {listing(list(map(str, result.kept)), most)}."
    if result.record_command:
        yield f"So --rev was not used. To replace the goldens: {result.record_command}"
    if result.not_in_corpus:
        yield f"Not guarded, as the corpus in {result.settings_file} lacks them: {listing(result.not_in_corpus, most)}."
    if result.written:
        yield f"To commit: {listing(list(map(str, result.written)), most)}."


def _workflow(result: Setup) -> Iterator[str]:
    workflow, purpose = result.workflow, "compares the newest commit or release with the goldens every night"
    if workflow is None:
        yield "There is no workflow for GitHub, as the files import no library whose new releases it could try."
        yield "`package` in the settings names one. Without that, compare after you update your environment."
    elif workflow.file in result.written:
        yield f"Wrote {workflow.file}, with which GitHub {purpose}."
        if workflow.has_placeholder:
            yield "In it, replace OWNER/shapeguard with the repository that you have shapeguard from."
        if workflow.needs:
            yield f"Add to it what the settings and the files need: {listing(workflow.needs, 5)}."
    elif workflow.file not in result.kept:
        yield f"`shapeguard init --workflow` writes a file with which GitHub {purpose}."
