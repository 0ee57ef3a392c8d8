"""Reads the indexes from the settings of both pip and uv, into one list that serves for listing and for fetching."""

import configparser
import functools
import os
import re
import sys
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

import platformdirs
from packaging.utils import canonicalize_name

from shapeguard.core.errors import UsageError

_YES = ("1", "true", "yes", "on")
_Tables = list[tuple[Path, dict[str, Any]]]
"""uv's settings, each with the file that it is from."""


class Index(NamedTuple):
    location: str
    """A URL or an absolute path. It is empty for the default one, which is PyPI."""
    is_flat: bool = False
    """Whether it lists the files of all packages in one place, as `find-links` does."""

    @classmethod
    def at(cls, text: str, is_flat: bool = False, base: Path = Path()) -> "Index":
        text = unquote(urlsplit(text).path, errors="surrogateescape") if text.startswith("file:") else text
        return cls(text if "://" in text else os.path.abspath(base / os.path.expanduser(text)), is_flat)

    @property
    def is_local(self) -> bool:
        return os.path.isabs(self.location)

    @property
    def address(self) -> str:
        """The URL or the path, also for the default one."""
        return self.location or default_url()

    @property
    def is_pypi(self) -> bool:
        if self.is_local or not self.location:
            return not self.location
        return urlsplit(self.location).hostname == urlsplit(default_url()).hostname

    def __str__(self) -> str:
        return without_passwords(self.location) or "PyPI"


@functools.cache
def default_url() -> str:
    # unearth is slow to import, and only a run on releases needs it.
    from unearth import PackageFinder

    return PackageFinder().sources[0]["url"]


def without_passwords(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


@dataclass(frozen=True)
class IndexSettings:
    indexes: tuple[Index, ...]
    """In the order in which they are asked: the further ones, the default one, and PyPI always last."""
    pip: dict[str, str]
    """pip's options, of which those about the network apply."""
    trusted_hosts: tuple[str, ...]


@dataclass
class _Source:
    """What one file, or one tool's variables, say about indexes."""

    flat: list[Index] = field(default_factory=list)
    further: list[Index] = field(default_factory=list)
    defaults: list[Index] = field(default_factory=list)
    named: dict[str, Index] = field(default_factory=dict)
    pins: list[str] = field(default_factory=list)
    """The names of the indexes that `tool.uv.sources` gives for the package."""
    trusted_hosts: list[str] = field(default_factory=list)
    no_index: bool = False


def read(package: str, python: str) -> IndexSettings:
    """Return the indexes for a package. `python` is the interpreter that builds, which may have a pip.conf."""
    variables = _pip_variables()
    pip = _pip_files(python) | variables
    of_pip = _pip(pip)
    of_pip_variables = _pip({name: value for name, value in pip.items() if name in variables or name == "no-index"})
    of_project, of_user = (_uv_files(tables, package) for tables in _uv_tables())
    # The more particular a setting is, the earlier it comes.
    sources = [_uv_variables(), of_pip_variables, *of_project, of_pip, *of_user]
    hosts = (host.rpartition("://")[2] for source in sources for host in source.trusted_hosts)
    return IndexSettings(_in_order(sources), pip, tuple(dict.fromkeys(hosts)))


def _in_order(sources: list[_Source]) -> tuple[Index, ...]:
    named = {name: index for source in reversed(sources) for name, index in source.named.items()}
    if pinned := [named[name] for source in sources for name in source.pins if name in named]:
        return (pinned[0],)
    flat = [index for source in sources for index in source.flat]
    further = [index for source in sources for index in source.further]
    default = [index for source in sources for index in source.defaults][:1]
    if not default and not any(source.no_index for source in sources):
        default = [Index("")]
    indexes = dict.fromkeys([*flat, *further, *default])
    return tuple(sorted(indexes, key=lambda index: (index.is_pypi, index in default)))


def _pip(options: dict[str, str]) -> _Source:
    source = _Source(trusted_hosts=options.get("trusted-host", "").split())
    source.flat = [Index.at(text, True) for text in options.get("find-links", "").split()]
    source.no_index = options.get("no-index", "").lower() in _YES
    if not source.no_index:
        source.further = list(map(Index.at, options.get("extra-index-url", "").split()))
        source.defaults = list(map(Index.at, options.get("index-url", "").split()))
    return source


def _pip_variables() -> dict[str, str]:
    return _pip_options((name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_"))


def _pip_files(python: str) -> dict[str, str]:
    """Return the options of `pip install` from the files that pip documents."""
    given = os.environ.get("PIP_CONFIG_FILE", "")
    dirs = platformdirs.PlatformDirs("pip", multipath=True)
    folders = [*dirs.site_config_dir.split(os.pathsep), "/etc"]
    if not os.path.exists(given):
        folders += ["~/.pip", "~/.config/pip" if sys.platform == "darwin" else "", dirs.user_config_dir]
    folders += [sys.prefix, str(Path(python).parent.parent)]
    files = [os.path.expanduser(f"{folder}/pip.conf") for folder in folders if folder]
    parser = configparser.RawConfigParser()
    try:
        parser.read([] if given == os.devnull else [*files, given], encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise UsageError(f"pip's settings cannot be read: {' '.join(str(error).split())}") from None
    sections = (section for section in ("global", "install") if section in parser)
    return _pip_options(item for section in sections for item in parser.items(section))


def _pip_options(items: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {name.lower().replace("_", "-"): value for name, value in items if value}


def _uv_variables() -> _Source:
    def indexes(*names: str) -> list[Index]:
        return [_uv_index(text) for name in names for text in os.environ.get(name, "").split()]

    return _Source(
        flat=[Index.at(text, True) for text in os.environ.get("UV_FIND_LINKS", "").split(",") if text],
        further=indexes("UV_INDEX", "UV_EXTRA_INDEX_URL"),
        defaults=indexes("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
        trusted_hosts=os.environ.get("UV_INSECURE_HOST", "").split(),
    )


def _uv_tables() -> tuple[_Tables, _Tables]:
    """Return uv's settings of the project, and those of the user and the system."""
    if given := os.environ.get("UV_CONFIG_FILE"):
        return _read_tables(Path(given)), []
    if os.environ.get("UV_NO_CONFIG", "").lower() in _YES:
        return [], []
    project: _Tables = []
    for folder in (Path.cwd(), *Path.cwd().parents):
        tables = _read_tables(folder / "uv.toml", folder / "pyproject.toml")
        # The nearest folder with settings counts, and so does the root of a workspace.
        if not project or any("workspace" in table for _, table in tables):
            project += tables
    dirs = platformdirs.unix.Unix("uv", multipath=True)
    system = (Path(folder, "uv.toml") for folder in (*dirs.site_config_dir.split(os.pathsep), "/etc/uv"))
    return project, _read_tables(Path(dirs.user_config_dir, "uv.toml")) + _read_tables(*system)[:1]


def _read_tables(*paths: Path) -> _Tables:
    tables = []
    for path in filter(os.path.isfile, paths):
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise UsageError(f"{path}, which may name an index, cannot be read: {error}") from None
        if (own := table.get("tool", {}).get("uv") if path.name == "pyproject.toml" else table) is not None:
            tables.append((path, own))
    return tables


def _uv_files(tables: _Tables, package: str) -> list[_Source]:
    """Return for each file what its `pip` section says, and then what the rest does."""
    sources = []
    for path, table in tables:
        try:
            sources += [_uv_table(part, path.parent, package) for part in (table.get("pip", {}), table)]
        except (AttributeError, KeyError, TypeError):
            raise UsageError(f"{path} names its indexes in a way that uv does not know. Correct it.") from None
    return sources


def _uv_table(table: dict[str, Any], folder: Path, package: str) -> _Source:
    source = _Source(trusted_hosts=list(table.get("allow-insecure-host", ())), no_index=bool(table.get("no-index")))
    by_package = {canonicalize_name(name): item for name, item in table.get("sources", {}).items()}
    pins = by_package.get(canonicalize_name(package), {})
    source.pins = [item["index"] for item in (pins if isinstance(pins, list) else [pins]) if "index" in item]
    for item in table.get("index", ()):
        index = _uv_index(item["url"], item.get("name"), item.get("format") == "flat", folder)
        if "name" in item:
            source.named[item["name"]] = index
        if not item.get("explicit"):
            (source.defaults if item.get("default") else source.further).append(index)
    source.flat += (Index.at(text, True, folder) for text in table.get("find-links", ()))
    source.further += (Index.at(text, False, folder) for text in table.get("extra-index-url", ()))
    if "index-url" in table:
        source.defaults.append(Index.at(table["index-url"], False, folder))
    return source


def _uv_index(text: str, name: str | None = None, is_flat: bool = False, base: Path = Path()) -> Index:
    """Return an index that may be written `NAME=URL`, with the credentials that uv takes from variables."""
    if named := re.match(r"([\w.-]+)=(.*)", text):
        name, text = named.groups()
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name or "").upper()
    user, password = (quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    if name and (user or password) and text.startswith("http"):
        text = without_passwords(text).replace("://", f"://{user}:{password}@", 1)
    return Index.at(text, is_flat, base)
