"""Finds the names of commits and releases in a sentence, for the formats that can link them to their pages."""

import re
from collections.abc import Iterable, Iterator, Mapping

from shapeguard.core.revision import Revision

_WORD = re.compile(r"([\w@:+!]+(?:\.[\w+]+)*(?<![:!]))")


def urls_of(revisions: Iterable[Revision]) -> dict[str, str]:
    """Return the page for each word that names one of the revisions. A word that fits several pages has none."""
    pages: dict[str, set[str]] = {}
    for item in (item for revision in revisions for item in (revision, *revision.parts)):
        for word in filter(None, (item.label, item.release)):
            pages.setdefault(word, set()).update(filter(None, [item.url]))
    return {word: urls.pop() for word, urls in pages.items() if len(urls) == 1}


def linked(text: str, urls: Mapping[str, str]) -> Iterator[tuple[str, str | None]]:
    """Yield the parts of a text, each with the page that it names."""
    start = 0
    for word in (word for word in _WORD.finditer(text) if word[0] in urls):
        yield text[start : word.start()], None
        yield word[0], urls[word[0]]
        start = word.end()
    yield text[start:], None
