"""Unpacks or builds one downloaded file with uv, and checks that the result is the release that was asked for."""

import importlib.metadata
import os
import tempfile
from pathlib import Path

import uv
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from shapeguard.core.errors import UntestableError
from shapeguard.core.revision import RETURNN
from shapeguard.revisions.index.settings import IndexSettings, without_passwords
from shapeguard.system.processes import ProcessGroup

# The others could put another release in the file's place.
_KEPT_VARIABLES = (
    "UV_BUILD_CONSTRAINT",
    "UV_CACHE_DIR",
    "UV_HTTP_",
    "UV_KEYRING_PROVIDER",
    "UV_NATIVE_TLS",
    "UV_NO_BUILD",
    "UV_NO_CACHE",
    "UV_OFFLINE",
    "UV_SYSTEM_CERTS",
)


def install(
    file: Path, package: str, version: Version, python: str, settings: IndexSettings, processes: ProcessGroup
) -> Path:
    """Return a folder with all that the release installs: the package, any modules beside it, and its metadata."""
    target = Path(tempfile.mkdtemp(dir=processes.scratch))
    options = ["--no-deps", "--link-mode=copy", "--target", str(target), "--index-strategy=unsafe-first-match"]
    run_uv(["install", *options, file.absolute().as_uri()], f"install {file.name}", python, settings, processes)
    arrived = [(item.name, item.version) for item in importlib.metadata.distributions(path=[str(target)])]
    if not any(_is_release(*item, package, version) for item in arrived):
        raise UntestableError(f"{file.name} holds {' and '.join(map(' '.join, arrived))}, and not {package} {version}")
    if package == RETURNN and not (target / package).is_dir():
        raise UntestableError(f"{file.name} has no {package}/ package")
    return target


def run_uv(arguments: list[str], purpose: str, python: str, settings: IndexSettings, processes: ProcessGroup) -> None:
    """Run `uv pip` on the indexes of the settings, and on no others."""
    options = ["--no-config", "--quiet", "--python", python, *_index_options(settings)]
    done = processes.run([uv.find_uv_bin(), "pip", *arguments, *options], _variables(settings))
    if done.returncode:
        said = without_passwords(" ".join(done.stderr.split()))
        said = said if len(said) < 1500 else f"{said[:300]} ... {said[-1200:]}"
        raise UntestableError(f"uv cannot {purpose}: {said}")


def _is_release(name: str, text: str, package: str, version: Version) -> bool:
    try:
        return canonicalize_name(name) == canonicalize_name(package) and Version(text).public == version.public
    except InvalidVersion:
        return False


def _index_options(settings: IndexSettings) -> list[str]:
    """Return the options with which uv finds dependencies, and the tools that a source distribution is built with."""
    options = [f"--allow-insecure-host={host}" for host in settings.trusted_hosts]
    flat = (index for index in settings.indexes if index.is_flat)
    options += [f"--find-links={item.location}" for item in flat if not item.is_local or os.path.exists(item.location)]
    return options if _index_urls(settings) else [*options, "--no-index"]


def _index_urls(settings: IndexSettings) -> list[str]:
    indexes = (item for item in settings.indexes if not item.is_flat)
    there = (item for item in indexes if not item.is_local or os.path.exists(item.location))
    return [Path(item.location).as_uri() if item.is_local else item.address for item in there]


def _variables(settings: IndexSettings) -> dict[str, str]:
    kept = {
        key: item for key, item in os.environ.items() if not key.startswith("UV_") or key.startswith(_KEPT_VARIABLES)
    }
    # The URLs can hold passwords, which other users would see in a command line.
    *further, default = _index_urls(settings) or [""]
    given = {"UV_INDEX": " ".join(further), "UV_DEFAULT_INDEX": default}
    names = {"SSL_CERT_FILE": "cert", "SSL_CLIENT_CERT": "client-cert", "ALL_PROXY": "proxy"}
    given |= {variable: settings.pip.get(option, "") for variable, option in names.items()}
    return {key: item for key, item in given.items() if item} | kept
