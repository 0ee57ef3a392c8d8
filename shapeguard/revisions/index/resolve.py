"""Lets uv pick the versions that meet requirements, staying with those that are installed wherever it can."""

import contextlib
import itertools
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from shapeguard.core.errors import UntestableError
from shapeguard.revisions.index.install import run_uv
from shapeguard.revisions.index.settings import IndexSettings
from shapeguard.system.processes import ProcessGroup

# The first index with a package may mirror only a part of it. A later one may hold a stranger's package, so nothing of
# it is built here, and the catalog checks it before it is fetched.
_STRATEGIES = ["--index-strategy=unsafe-first-match", "--no-build"], ["--index-strategy=first-index"]


def resolve(
    requirements: Sequence[str],
    *,
    constraints: Sequence[str],
    wishes: Sequence[str],
    versions: Mapping[str, str],
    held: Collection[str],
    before: str | None,
    python: str,
    settings: IndexSettings,
    processes: ProcessGroup,
) -> dict[str, str]:
    """Return the version of each distribution that is needed, other than the `held` ones.

    Those stay as `versions` has them. The result suits them, and the `wishes`, if any result does. With
    `before`, it has only files that were published before that time.
    """
    folder = Path(tempfile.mkdtemp(dir=processes.scratch))

    def file(name: str, lines: Iterable[str]) -> str:
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
        return str(folder / name)

    def attempt(suits_held: bool, strategy: Sequence[str]) -> dict[str, str]:
        stubs = [name for name in held if name in versions and suits_held]
        at_hand = [f"{name} @ {_stub(folder, name, versions[name]).as_uri()}" for name in stubs]
        left_out = [f"{name}; os_name == 'none'" for name in held if name not in stubs]
        # uv takes the versions in its output file as preferences.
        result = file("result.txt", (f"{name}=={versions[name]}" for name in versions if name not in held))
        arguments = ["compile", file("requirements.txt", requirements), *strategy, "--no-header", "--no-annotate"]
        arguments += [
            "--constraint",
            file("constraints.txt", [*constraints, *(wishes if suits_held else ()), *at_hand]),
        ]
        arguments += ["--override", file("overrides.txt", left_out), "--output-file", result]
        arguments += [f"--exclude-newer={before}"] if before else []
        run_uv(arguments, f"resolve {', '.join(requirements)}", python, settings, processes)
        lines = filter(str.strip, Path(result).read_text().splitlines())
        found = {canonicalize_name(item.name): item for item in map(Requirement, lines)}
        return {name: _version(item) for name, item in found.items() if name not in held}

    *earlier, last = itertools.product((True, False), _STRATEGIES)
    for choice in earlier:
        with contextlib.suppress(UntestableError):
            return attempt(*choice)
    return attempt(*last)


def _version(pin: Requirement) -> str:
    if pin.url:
        raise UntestableError(f"it needs {pin.name} from a URL; install that in the interpreter")
    return next(iter(pin.specifier)).version


def _stub(folder: Path, name: str, version: str) -> Path:
    """Write an empty wheel that stands for an installed distribution, whose build no index may have."""
    stem = f"{name.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    return path
