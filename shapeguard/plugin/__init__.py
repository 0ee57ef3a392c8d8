"""The pytest plugin: a test for each case, and a fixture. Every pytest run imports this, and the rest only on use."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from shapeguard.plugin.checker import Checker

_CHECKER = pytest.StashKey["Checker"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("shapeguard")
    group.addoption("--shapeguard", action="store_true", help="add a test for each case of the corpus")
    group.addoption("--shapeguard-update", action="store_true", help="write the goldens instead of comparing")
    group.addoption("--shapeguard-rev", metavar="REV", help="the revision to build; default: worktree, else installed")
    group.addoption("--shapeguard-repo", metavar="DIR", help="a clone of RETURNN or of another package")
    group.addoption("--shapeguard-package", metavar="NAME", help="the package whose revisions vary")


def _checker(config: pytest.Config) -> "Checker":
    if _CHECKER not in config.stash:
        from shapeguard.plugin.checker import Checker

        config.stash[_CHECKER] = Checker(config)
    return config.stash[_CHECKER]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("--shapeguard"):
        from shapeguard.plugin.items import CorpusCollector

        items += session.genitems(
            CorpusCollector.from_parent(session, name="shapeguard", nodeid="shapeguard", checker=_checker(config))
        )


@pytest.fixture
def shapeguard_snapshot(request: pytest.FixtureRequest) -> Callable[..., None]:
    """Compare with a golden: `shapeguard_snapshot(network, extern_data, **config)`, or the path of a model file."""
    from shapeguard.plugin.fixture import Snapshots

    return Snapshots(request, _checker(request.config))
