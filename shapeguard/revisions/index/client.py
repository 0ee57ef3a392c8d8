"""Lists and downloads a package's files. An index that fails is an error, and never a reason to ask the next one."""

import functools
import os
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

import httpx2
from packaging.utils import canonicalize_name
from packaging.version import Version
from unearth import Link, TargetPython, collector
from unearth.auth import MultiDomainBasicAuth
from unearth.errors import HashMismatchError, UnpackError
from unearth.evaluator import Evaluator
from unearth.fetchers import Fetcher, PyPIClient
from unearth.preparer import download_link
from unearth.utils import get_netrc_auth

from shapeguard.core.errors import UnfinishedError
from shapeguard.revisions.index.offer import Offer
from shapeguard.revisions.index.settings import Index, IndexSettings, without_passwords

T = TypeVar("T")
_ATTEMPTS = 3


class IndexClient:
    def __init__(self, settings: IndexSettings, python: str, note: Callable[[str], None]) -> None:
        """`python` is the version of the interpreter that the files are for."""
        self._settings, self._note = settings, note
        self._python = TargetPython(tuple(Version(python.rstrip("+")).release))

    def offers(self, index: Index, package: str) -> dict[Version, Offer]:
        """Return the best file of each release that an index has."""
        known, fitting = (Evaluator(package, self._python, ignore, allow_yanked=True) for ignore in (True, False))
        offers = [
            (Offer(index, Version(found.version), link, fitting.evaluate_link(link) is not None), link.is_wheel)
            for link in self._request(index, lambda session: self._links(session, index, package))
            if (found := known.evaluate_link(link)) and found.version
        ]
        offers.sort(key=lambda item: (item[0].fits, not item[0].link.is_yanked, item[1]))
        return {offer.version: offer for offer, _ in offers}

    def download(self, offer: Offer, folder: Path) -> Path:
        """Return the file, which has been checked against the hash that its index gives."""
        hashes = offer.link.hash_option
        return self._request(offer.source, lambda session: download_link(session, offer.link, folder, hashes))

    def _links(self, session: Fetcher, index: Index, package: str) -> list[Link]:
        place = index.address if index.is_flat else f"{index.address.rstrip('/')}/{canonicalize_name(package)}/"
        if index.is_local:
            expand = index.is_flat or not Path(place, "index.html").exists()
            return list(collector.collect_links_from_location(session, Link.from_path(place), expand))
        try:
            page = collector.fetch_page(session, Link(place))
        except collector.LinkCollectError as error:
            if "(404)" in str(error):
                return []
            # Static indexes, PyTorch's among them, answer so for a package that they do not have.
            if "(403)" in str(error) and place == without_passwords(place) and not get_netrc_auth(place):
                self._note(f"the index {index} answers 403 without a password, and is taken not to have {package}")
                return []
            raise
        return list(
            collector.parse_json_response(page) if "json" in page.content_type else collector.parse_html_page(page)
        )

    def _request(self, index: Index, action: Callable[[Fetcher], T], attempts: int = _ATTEMPTS) -> T:
        try:
            with self._session() as session:
                return action(cast(Fetcher, session))
        except (httpx2.HTTPError, collector.LinkCollectError, UnpackError, HashMismatchError, ssl.SSLError) as error:
            if attempts > 1 and (isinstance(error, httpx2.TransportError) or "Server Error" in str(error).title()):
                return self._request(index, action, attempts - 1)
            reason = without_passwords(" ".join(str(error).split())) or type(error).__name__
            raise UnfinishedError(f"the index {index} failed: {reason}") from None

    def _session(self) -> PyPIClient:
        pip = self._settings.pip
        context = _ssl_context(
            pip.get("cert"), pip.get("client-cert"), os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR")
        )
        timeout = float(pip.get("timeout") or pip.get("default-timeout") or 30)
        session = PyPIClient(
            trusted_hosts=self._settings.trusted_hosts,
            verify=context,
            timeout=timeout,
            proxy=pip.get("proxy"),
            follow_redirects=True,
        )
        urls = [index.address for index in self._settings.indexes if not index.is_local]
        session.auth = MultiDomainBasicAuth(prompting=False, index_urls=urls)
        return session


@functools.cache
def _ssl_context(authorities: str | None, client_certificate: str | None, *variables: object) -> ssl.SSLContext:
    """Return a context, which takes a tenth of a second to make. It depends on the `variables` too."""
    context = httpx2.create_ssl_context()
    if authorities:
        context.load_verify_locations(**{"capath" if Path(authorities).is_dir() else "cafile": authorities})
    if client_certificate:
        context.load_cert_chain(client_certificate)
    return context
