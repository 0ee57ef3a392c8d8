"""Starts child processes, with scratch space, that do not outlive this process even after `kill -9`."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

# `read` returns when our end of the pipe closes, however we die. The pause lets writers fail first.
_GUARD = 'trap "" TERM; read _; kill -TERM 0; sleep 0.05; rm -rf "$1"; kill -KILL 0'


class ProcessGroup:
    """A process group with a scratch folder. Both go on `close`, or when this process dies."""

    def __init__(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="shapeguard-")).resolve()
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "shapeguard-guard", self.scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._children = [self._guard]

    def start(self, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        child = subprocess.Popen(command, process_group=self._guard.pid, **options)
        self._children.append(child)
        return child

    def run(self, command: list[str], env: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
        child = self.start(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=env)
        out, err = (text.decode(errors="replace") for text in child.communicate())
        return subprocess.CompletedProcess(command, child.returncode, out, err)

    def close(self) -> None:
        os.killpg(self._guard.pid, signal.SIGKILL)
        for child in self._children:
            with contextlib.suppress(BrokenPipeError), child:
                child.wait()
        shutil.rmtree(self.scratch, ignore_errors=True)
