"""Finds the web pages of a repository's commits from the address that it was cloned from."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from shapeguard.revisions.git import Git

_MOST_CLONES = 5
# A user's name and password are left out. So is the port of ssh, which is not that of the pages.
_ADDRESS = re.compile(
    r"(?:(?P<web>https?)://|(?P<other>ssh|git|git\+ssh)://)?(?:[^/]*@)?(?:ssh\.)?(?P<host>[\w-]+(?:\.[\w-]+)+)"
    r"(?(web)(?P<port>:\d+)?/|(?(other)(?::\d+)?/|:/?))(?P<path>[^?#]+?)(?:\.git)?/*",
    re.ASCII,
)


def home_page(settings: Mapping[str, str], folder: Path) -> str | None:
    """Return the page of the repository that has these git settings. The clone of a local clone has that one's."""
    for _ in range(_MOST_CLONES):
        remotes = [value for key, value in settings.items() if re.fullmatch(r"remote\..*\.url", key)]
        address = settings.get("remote.origin.url") or next(iter(remotes), "")
        folder = folder / address.removeprefix("file://")
        if match := _ADDRESS.fullmatch(address):
            path = quote(unquote(match["path"]), errors="replace")
            return f"{match['web'] or 'https'}://{match['host']}{match['port'] or ''}/{path}"
        if not (address and os.path.isdir(folder)):
            break
        listed = Git(folder).maybe("config", "--local", "-z", "--list") or ""
        settings = dict(item.partition("\n")[::2] for item in listed.split("\0"))
    return None


def commit_page(home: str, sha: str) -> str:
    """Return a commit's page. GitHub, GitLab, Gitea and their own installations agree on its path."""
    return f"{home}/{'commits' if '//bitbucket.org/' in home else 'commit'}/{sha}"
