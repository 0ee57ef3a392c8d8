import pytest


@pytest.fixture(scope="session")
def shared():
    """Every fixture that fetches a release or builds a case needs this one."""
    pytest.fail("unit tests need no package index and no framework; move this test to tests/integration")
