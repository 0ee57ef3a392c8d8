"""Unpacks or builds one downloaded file with uv, and checks that the result is the release that was asked for."""

import importlib.metadata
import os
import tempfile
from pathlib import Path

import uv
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from shapeguard.core.errors import UntestableError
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
    options = ["--no-config", "--quiet", "--no-deps", "--link-mode=copy", "--python", python, "--target", str(target)]
    command = [uv.find_uv_bin(), "pip", "install", *options, *_index_options(settings), file.absolute().as_uri()]
    done = processes.run(command, _variables(settings))
    if done.returncode:
        said = without_passwords(" ".join(done.stderr.split()))
        said = said if len(said) < 1500 else f"{said[:300]} ... {said[-1200:]}"
        raise UntestableError(f"uv cannot install {file.name}: {said}")
    arrived = [(item.name, item.version) for item in importlib.metadata.distributions(path=[str(target)])]
    if not any(_is_release(*item, package, version) for item in arrived):
        raise UntestableError(f"{file.name} holds {' and '.join(map(' '.join, arrived))}, and not {package} {version}")
    if not (target / package).is_dir():
        raise UntestableError(f"{file.name} has no {package}/ package")
    return target


def _is_release(name: str, text: str, package: str, version: Version) -> bool:
    try:
        return canonicalize_name(name) == canonicalize_name(package) and Version(text).public == version.public
    except InvalidVersion:
        return False


def _index_options(settings: IndexSettings) -> list[str]:
    """Return the options with which uv finds the tools that a source distribution is built with."""
    options = ["--index-strategy=unsafe-first-match", *(f"--allow-insecure-host={x}" for x in settings.trusted_hosts)]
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
