import contextlib
import os
import platform
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from nets import ENVIRONMENT
from support import AFTER, BEFORE, EARLY, LATE, Library, Repo, Shell

from shapeguard.revisions.environment import describe_environment
from shapeguard.revisions.kinds import Workspace
from shapeguard.revisions.repository import Repository
from shapeguard.revisions.resolver import Resolver
from shapeguard.revisions.trees import Trees
from shapeguard.system.processes import ProcessGroup

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")
# A shell starts background jobs with SIGINT ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One folder for all workers of this run."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def release(shared):
    """The folder that holds a release's package."""
    with contextlib.closing(ProcessGroup()) as processes:
        trees = Trees(shared / "cache/trees")
        resolver = Resolver(Workspace("returnn", describe_environment(None, processes), trees, processes))
        yield lambda name: resolver.folder(resolver.resolve("pypi:" + name.removeprefix("pypi:")))


@pytest.fixture(scope="session")
def history(shared, release):
    """Four releases as commits, each tagged with its version. Tests leave it as it is."""
    repo = Repo(shared / "history")
    with FileLock(shared / "history.lock"):
        if not repo.path.exists():
            repo.path.mkdir()
            repo.git("init", "-q", "-b", "main")
            for version in (EARLY, BEFORE, AFTER, LATE):
                repo.replace_package(release(version) / "returnn")
                repo.commit(f"Release {version}", day=f"{version[2:6]}-{version[6:8]}-{version[8:10]}")
                repo.git("tag", version)
    return repo


@pytest.fixture
def clone(history, tmp_path):
    history.git("clone", "-q", ".", str(tmp_path / "clone"))
    return Repo(tmp_path / "clone")


@pytest.fixture
def fork(clone):
    """A clone whose tag `start` takes patches."""
    clone.git("reset", "-q", "--hard", BEFORE)
    clone.accept_patches()
    clone.git("tag", "start")
    return clone


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def sg(work, shared):
    return Shell(work, shared / "cache", is_warm=True)


@pytest.fixture
def library(work, shared, monkeypatch):
    """A repository with the model library `mlib`. The current folder is beside it."""
    monkeypatch.chdir(work)
    monkeypatch.setenv("SHAPEGUARD_CACHE", str(shared / "cache"))
    return Library.create(work / "repo")


@pytest.fixture
def resolver_of(tmp_path, monkeypatch):
    """Makes a resolver of `mlib`, for tests that build nothing."""
    monkeypatch.setenv("SHAPEGUARD_CACHE", str(tmp_path / "cache"))
    environment = ENVIRONMENT._replace(executable=sys.executable, python=platform.python_version())
    with contextlib.closing(ProcessGroup()) as processes:

        def make(repository=None, note=lambda text: None, cache=None):
            (returnn := tmp_path / "returnn").mkdir(exist_ok=True)
            trees = Trees(cache or Path(tempfile.mkdtemp(dir=tmp_path)))
            given = repository and Repository(repository, "mlib")
            with_returnn = environment._replace(modules=(("returnn", str(returnn)),))
            return Resolver(Workspace("mlib", with_returnn, trees, processes, given, note=note))

        yield make
