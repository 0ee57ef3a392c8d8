"""The page of a commit, from the address that its clone has."""

import pytest
from support import Repo

from shapeguard.revisions.hosts import commit_page, home_page


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("https://github.com/team/lib.git", "https://github.com/team/lib/commit/abc"),
        ("git@github.com:team/lib.git", "https://github.com/team/lib/commit/abc"),
        ("ssh://git@ssh.github.com:443/team/lib", "https://github.com/team/lib/commit/abc"),
        ("https://me:p@ss@git.example.org:8443/a/b/lib/", "https://git.example.org:8443/a/b/lib/commit/abc"),
        ("git@bitbucket.org:team/lib.git", "https://bitbucket.org/team/lib/commits/abc"),
        ('https://example.org/a") <b>', "https://example.org/a%22%29%20%3Cb%3E/commit/abc"),
        ("https://example.org/lib?token=secret", None),
        ("javascript:alert(1)//example.org/a", None),
        ("javascript://example.org/%0Aalert(1)", None),
        ("git@github.com-work:me/lib.git", "https://github.com/me/lib/commit/abc"),
        ("me@login.example.org:src/lib", None),
        ("git@example.org:/srv/lib.git", None),
        ("alias:team/lib", None),
        ("/no/such/folder", None),
        ("", None),
    ],
)
def test_an_address_gives_a_web_page_without_secrets_or_none(tmp_path, address, expected):
    home = home_page({"remote.origin.url": address}, tmp_path)
    assert (home and commit_page(home, "abc")) == expected


def test_the_clone_of_a_local_clone_has_that_ones_page(tmp_path):
    Repo(tmp_path).git("init", "-q", "first")
    Repo(tmp_path / "first").git("remote", "add", "upstream", "git@example.org:team/lib")
    assert home_page({"remote.origin.url": "first"}, tmp_path) == "https://example.org/team/lib"
    Repo(tmp_path / "first").git("remote", "set-url", "upstream", ".")
    assert home_page({"remote.origin.url": "first"}, tmp_path) is None
