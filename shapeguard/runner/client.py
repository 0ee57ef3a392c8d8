"""The host's end of the probe's protocol: see `probe.serve`."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.json import decode

from shapeguard.errors import UnfinishedError
from shapeguard.processes import ProcessGroup
from shapeguard.runner.environment import PROBE, Environment, probe_variables
from shapeguard.runner.outcome import Build, Outcome, Unfinished, Untestable


class _Reply(Struct):
    job: int | None = None
    build: Build | None = None
    untestable: str | None = None
    unfinished: str | None = None
    done: bool = False


class Probe:
    def __init__(self, environment: Environment, processes: ProcessGroup, cache: Path, *, verbose: bool) -> None:
        self._python = environment.executable
        self._log = processes.scratch / "probe.log"
        self._verbose = verbose
        self._scratch = processes.scratch
        with self._log.open("wb") as log:
            self._process = processes.start(
                [self._python, str(PROBE / "__main__.py"), "serve", str(cache)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=sys.__stderr__ if verbose else log,
                env=probe_variables(),
                cwd=processes.scratch,
            )

    def run(self, jobs: list[dict[str, Any]], **request: Any) -> Iterator[tuple[int, Outcome]]:
        """One outcome for each job, with the job's index, as they arrive."""
        assert self._process.stdin and self._process.stdout
        request.update(jobs=jobs, scratch=str(self._scratch), quiet=not self._verbose)
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        waiting = set(range(len(jobs)))
        rest: Outcome = Unfinished("the probe gave no answer")
        for line in self._process.stdout:
            if not line.startswith(b'{"'):
                continue
            reply = decode(line, type=_Reply)
            if reply.done:
                yield from ((index, rest) for index in sorted(waiting))
                return
            if reply.job is None:
                rest = Untestable(reply.untestable) if reply.untestable else Unfinished(reply.unfinished or "")
            else:
                waiting.remove(reply.job)
                yield reply.job, reply.build or Unfinished(reply.unfinished or "")
        said = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise UnfinishedError(
            f"{self._python} ended with status {self._process.wait()} while it loaded or ran TensorFlow"
            f"{': ' + said if said else ''}. Run again with -v to see its output."
        )
