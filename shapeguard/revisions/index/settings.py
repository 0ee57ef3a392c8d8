"""Reads the indexes from the settings of both pip and uv, into one list that serves for listing and for fetching."""

import configparser
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

import platformdirs
from packaging.utils import canonicalize_name

from shapeguard.core.errors import UsageError

_PYPI = "https://pypi.org/simple"
_YES = ("1", "true", "yes", "on")


class Index(NamedTuple):
    location: str
    """A URL, or an absolute path."""
    is_flat: bool = False
    """Whether it lists the files of all packages in one place, as `find-links` does."""

    @classmethod
    def at(cls, text: str, is_flat: bool = False, base: Path = Path()) -> "Index":
        text = unquote(urlsplit(text).path, errors="surrogateescape") if text.startswith("file:") else text
        return cls(text if "://" in text else os.path.abspath(base / os.path.expanduser(text)), is_flat)

    @property
    def is_local(self) -> bool:
        return "://" not in self.location

    def __str__(self) -> str:
        return without_passwords(self.location)


def without_passwords(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


@dataclass(frozen=True)
class IndexSettings:
    indexes: tuple[Index, ...]
    """In the order in which they are asked: the further ones, and then the default one."""
    pip: dict[str, str]
    """pip's options, of which those about the network apply."""
    trusted_hosts: tuple[str, ...]


def read(package: str) -> IndexSettings:
    """Return the indexes for a package. Variables come before files, and uv's variables before pip's."""
    pip, environ = _pip_options(), os.environ
    further = [_uv_index(text) for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL") for text in environ.get(name, "").split()]
    flat = [Index.at(text, True) for text in environ.get("UV_FIND_LINKS", "").split(",") if text]
    flat += [Index.at(text, True) for text in pip.get("find-links", "").split()]
    defaults = [_uv_index(environ[name]) for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL") if environ.get(name)]
    no_index = pip.get("no-index", "").lower() in _YES
    if not no_index:
        further += map(Index.at, pip.get("extra-index-url", "").split())
        defaults += map(Index.at, pip.get("index-url", "").split())
    hosts = [*pip.get("trusted-host", "").split(), *environ.get("UV_INSECURE_HOST", "").split()]
    pinned = None
    for path, table in _uv_tables():
        try:
            sources = {canonicalize_name(name): item for name, item in table.get("sources", {}).items()}
            source = sources.get(canonicalize_name(package), {})
            names = {item.get("index") for item in (source if isinstance(source, list) else [source])} - {None}
            for item in table.get("index", ()):
                index = _uv_index(item["url"], item.get("name"), item.get("format") == "flat", path.parent)
                pinned = pinned or (index if item.get("name") in names else None)
                if not item.get("explicit"):
                    (defaults if item.get("default") else further).append(index)
            further += (Index.at(text, False, path.parent) for text in table.get("extra-index-url", ()))
            flat += (Index.at(text, True, path.parent) for text in table.get("find-links", ()))
            defaults += [Index.at(table["index-url"], False, path.parent)] if "index-url" in table else []
            hosts += table.get("allow-insecure-host", ())
            no_index = no_index or bool(table.get("no-index"))
        except (AttributeError, KeyError, TypeError):
            raise UsageError(f"{path} names its indexes in a way that uv does not know. Correct it.") from None
    default = defaults[:1] or ([] if no_index else [Index(_PYPI)])
    indexes = [pinned] if pinned else [*(item for item in (*flat, *further) if item not in default), *default]
    return IndexSettings(tuple(dict.fromkeys(indexes)), pip, tuple(host.rpartition("://")[2] for host in hosts))


def _pip_options() -> dict[str, str]:
    """Return the options that `pip install` would have, from the files and variables that pip documents."""
    given = os.environ.get("PIP_CONFIG_FILE", "")
    dirs = platformdirs.PlatformDirs("pip", multipath=True)
    folders = [*dirs.site_config_dir.split(os.pathsep), "/etc"]
    if not os.path.exists(given):
        folders += ["~/.pip", "~/.config/pip" if sys.platform == "darwin" else "", dirs.user_config_dir]
    files = [os.path.expanduser(f"{folder}/pip.conf") for folder in (*folders, sys.prefix) if folder]
    parser = configparser.RawConfigParser()
    try:
        parser.read([] if given == os.devnull else [*files, given], encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise UsageError(f"pip's settings cannot be read: {' '.join(str(error).split())}") from None
    items = [item for section in ("global", "install") if section in parser for item in parser.items(section)]
    items += [(name.removeprefix("PIP_"), value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in items if value}


def _uv_tables() -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield uv's settings from the nearest project, the user and the system, each after its `pip` section."""
    if given := os.environ.get("UV_CONFIG_FILE"):
        levels = [[Path(given)]]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in _YES:
        levels = []
    else:
        dirs, here = platformdirs.unix.Unix("uv", multipath=True), Path.cwd()
        levels = [
            [folder / name for folder in (here, *here.parents) for name in ("uv.toml", "pyproject.toml")],
            [Path(dirs.user_config_dir, "uv.toml")],
            [Path(folder, "uv.toml") for folder in (*dirs.site_config_dir.split(os.pathsep), "/etc/uv")],
        ]
    for paths in levels:
        for path in filter(os.path.isfile, paths):
            try:
                table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
                raise UsageError(f"{path}, which may name an index, cannot be read: {error}") from None
            if (own := table.get("tool", {}).get("uv") if path.name == "pyproject.toml" else table) is not None:
                yield from ((path, own.get("pip", {})), (path, own))
                break


def _uv_index(text: str, name: str | None = None, is_flat: bool = False, base: Path = Path()) -> Index:
    """Return an index that may be written `NAME=URL`, with the credentials that uv takes from variables."""
    if named := re.match(r"([\w.-]+)=(.*)", text):
        name, text = named.groups()
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name or "").upper()
    user, password = (quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    if name and (user or password) and text.startswith("http"):
        text = without_passwords(text).replace("://", f"://{user}:{password}@", 1)
    return Index.at(text, is_flat, base)
