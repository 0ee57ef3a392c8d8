"""Finds the web pages of a repository's commits from the address that it was cloned from."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from shapeguard.revisions.git import Git, GitError

_MOST_CLONES = 5
_HOST, _PATH = r"(?P<host>[\w-]+(?:\.[\w-]+)+)", r"(?P<path>[^/~?#][^?#]*?)(?:\.git)?/*"
# A user's name and password are left out.
_WEB = re.compile(rf"(?P<scheme>https?)://(?:[^/]*@)?{_HOST}(?P<port>:\d+)?/{_PATH}", re.ASCII)
# A host with pages has one account for all, such as `git`. A machine on which users log in has no pages.
_ACCOUNT = r"(?:git|gitlab|gitea|forgejo)@(?:ssh\.)?"
_SSH_AND_GIT = [
    re.compile(rf"(?:(?:git\+)?ssh://{_ACCOUNT}|git://){_HOST}(?::\d+)?/{_PATH}", re.ASCII),
    re.compile(rf"{_ACCOUNT}{_HOST}:{_PATH}", re.ASCII),
]


def home_page(settings: Mapping[str, str], folder: Path) -> str | None:
    """Return the page of the repository that has these git settings. The clone of a local clone has that one's."""
    for _ in range(_MOST_CLONES):
        remotes = [value for key, value in settings.items() if re.fullmatch(r"remote\..*\.url", key)]
        address = settings.get("remote.origin.url") or next(iter(remotes), "")
        folder = folder / address.removeprefix("file://")
        if page := _page(address):
            return page
        if not (address and os.path.isdir(folder)):
            break
        try:
            settings = Git(folder).settings("--local")
        except GitError:
            break
    return None


def _page(address: str) -> str | None:
    if match := _WEB.fullmatch(address):
        site = f"{match['scheme']}://{match['host']}{match['port'] or ''}"
    elif match := next(filter(None, (form.fullmatch(address) for form in _SSH_AND_GIT)), None):
        # An alias for a second key is usually written as `github.com-work`.
        site = "https://" + re.sub(r"(\.[a-zA-Z]+)[-_][\w-]*$", r"\1", match["host"])
    else:
        return None
    return f"{site}/{quote(unquote(match['path']), errors='replace')}"


def commit_page(home: str, sha: str) -> str:
    """Return a commit's page. GitHub, GitLab, Gitea and their own installations agree on its path."""
    return f"{home}/{'commits' if '//bitbucket.org/' in home else 'commit'}/{sha}"
