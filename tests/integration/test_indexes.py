"""Releases, from indexes in folders and on loopback."""

import base64
import functools
import hashlib
import http.server
import io
import os
import tarfile
import threading
import zipfile

import pytest

from shapeguard.core.errors import UnfinishedError, UntestableError, UsageError
from shapeguard.revisions.index import settings


def publish(index, version, text, attributes="", stated=None, tag="py3-none-any", more=()):
    """Add a wheel to an index. The folder of its package can also serve as `find-links`."""
    path, info = index / f"mlib/mlib-{version}-{tag}.whl", f"mlib-{stated or version}.dist-info"
    path.parent.mkdir(parents=True, exist_ok=True)
    files = {
        "mlib/__init__.py": text,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: mlib\nVersion: {stated or version}\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/RECORD": "",
        **dict(more),
    }
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(zipfile.ZipInfo(name), content)
    return link_to(path, attributes)


def link_to(path, attributes=""):
    with (path.parent / "index.html").open("a") as page:
        page.write(f'<a href="{path.name}#sha256={hashlib.sha256(path.read_bytes()).hexdigest()}" {attributes}>x</a>')
    return path


@pytest.fixture(autouse=True)
def public(work, monkeypatch):
    """The default index. No other setting of this machine applies."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_")) and name != "UV_CACHE_DIR"]:
        monkeypatch.delenv(name)
    for name in ("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "HOME"):
        monkeypatch.setenv(name, str(work / "home"))
    monkeypatch.setenv("PIP_INDEX_URL", (work / "public").as_uri())
    monkeypatch.chdir(work)
    for version in ("1.0", "1.5", "2.0", "9.0"):
        publish(work / "public", version, "public")
    return work / "public"


@pytest.fixture
def private(work):
    for version in ("1.0", "1.2", "2.0"):
        publish(work / "private", version, "private")
    return work / "private"


def text_of(resolver, name):
    return (resolver.folder(resolver.resolve(name)) / "mlib/__init__.py").read_text()


def releases_between(resolver, good, bad):
    history, start, end, _ = resolver.span(resolver.resolve(good), resolver.resolve(bad))
    return [history.revision(node).release for node in history.range([start], end)][:-1]


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("PIP_EXTRA_INDEX_URL", "file://{}"),
        ("PIP_FIND_LINKS", "private/mlib"),
        ("UV_DEFAULT_INDEX", "file://{}"),
        ("UV_INDEX", "ours=file://{}"),
        ("UV_FIND_LINKS", "{}/mlib"),
        ("home/pip/pip.conf", "[install]\nextra_index_url =\n  file://{}\n"),
        ("uv.toml", '[[index]]\nurl = "private"\n'),
        ("home/uv/uv.toml", '[pip]\nextra-index-url = ["{}"]\n'),
        (
            "pyproject.toml",
            '[tool.uv.sources]\nmlib.index = "a"\n[[tool.uv.index]]\nname = "a"\nurl = "{}"\nexplicit = true\n',
        ),
    ],
)
def test_a_private_package_goes_before_a_public_one(work, private, resolver_of, monkeypatch, name, setting):
    assert text_of(resolver_of(cache=work / "trees"), "pypi:2.0") == "public"
    if name.isupper():
        monkeypatch.setenv(name, setting.format(private))
    else:
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(setting.format(private))
    resolver = resolver_of(cache=work / "trees")
    assert resolver.resolve("pypi:latest").release == "2.0" and text_of(resolver, "pypi:2.0") == "private"
    assert releases_between(resolver, "pypi:1.0", "pypi:2.0") == ["1.2"]


OURS = '[[tool.uv.index]]\nname = "ours"\nurl = "https://ours.invalid"\n'
PIN = '[tool.uv.sources]\nmlib.index = "ours"\n'


@pytest.mark.parametrize(
    "files",
    [
        {"home/pip/pip.conf": "[global]\nindex-url = https://ours.invalid\nextra-index-url = {pypi}"},
        {"venv/pip.conf": "[global]\nindex-url = https://ours.invalid"},
        {"project/member/pyproject.toml": OURS + "default = true"},
        {"project/member/pyproject.toml": PIN + OURS + "explicit = true", "project/member/uv.toml": "offline = false"},
        {"project/pyproject.toml": "[tool.uv.workspace]\n" + OURS, "project/member/pyproject.toml": "[tool.uv]"},
        {
            "project/pyproject.toml": "[tool.uv.workspace]\n" + OURS + "explicit = true",
            "project/member/pyproject.toml": PIN,
        },
    ],
)
def test_the_most_particular_setting_names_the_first_index(work, monkeypatch, files):
    (work / "project/member").mkdir(parents=True)
    monkeypatch.chdir(work / "project/member")
    monkeypatch.delenv("PIP_INDEX_URL")
    for name, text in {"home/pip/pip.conf": "[global]\nindex-url = https://mirror.invalid", **files}.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(text.format(pypi=settings.Index("").address))
    indexes = settings.read("mlib", str(work / "venv/bin/python")).indexes
    assert next(str(index) for index in indexes if not index.is_local) == "https://ours.invalid"


def test_a_stranger_does_not_fill_a_gap_in_the_private_index(work, public, private, resolver_of, monkeypatch):
    assert text_of(resolver_of(cache=work / "trees"), "pypi:1.5") == "public"
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", str(private))
    notes = []
    resolver = resolver_of(cache=work / "trees", note=notes.append)
    assert text_of(resolver, "pypi:2.0") == "private" and f"{public} has another file of that name" in notes[0]
    with pytest.raises(UsageError, match="may be a stranger's"):
        text_of(resolver, "pypi:1.5")


def test_a_release_comes_with_its_other_modules_and_its_metadata(public, resolver_of):
    publish(public, "3.0", "", more={"mlib_core.py": "core"})
    resolver = resolver_of()
    folder = resolver.folder(resolver.resolve("pypi:3.0"))
    assert (folder / "mlib_core.py").read_text() == "core" and (folder / "mlib-3.0.dist-info/METADATA").exists()


def test_a_mirror_of_some_releases_hides_none_of_the_others(work, public, resolver_of, monkeypatch):
    for version in ("1.0", "2.0"):
        publish(work / "mirror", version, "public")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", str(work / "mirror"))
    notes = []
    resolver = resolver_of(note=notes.append)
    assert releases_between(resolver, "pypi:1.0", "pypi:2.0") == ["1.5"] and text_of(resolver, "pypi:latest")
    assert notes == [f"fetching mlib 9.0 from {public}"]


def test_no_setting_of_uv_swaps_the_release(work, public, resolver_of, monkeypatch):
    publish(public, "3.0", "three")
    (work / "pyproject.toml").write_text('[tool.uv]\noverride-dependencies = ["mlib==1.0"]\n')
    (work / "pins.txt").write_text("mlib==1.0\n")
    for name in ("UV_OVERRIDE", "UV_CONSTRAINT", "PIP_CONSTRAINT"):
        monkeypatch.setenv(name, str(work / "pins.txt"))
    assert text_of(resolver_of(), "pypi:3.0") == "three"


def test_the_latest_release_is_one_that_can_be_installed(public, resolver_of):
    publish(public, "10.0", "", 'data-requires-python="&gt;=3.99"')
    publish(public, "11.0", "", tag="cp27-cp27m-win32")
    publish(public, "12.0", "yanked", "data-yanked=broken")
    publish(public, "13.0rc1", "")
    resolver = resolver_of()
    assert resolver.resolve("pypi:latest").release == "9.0" and text_of(resolver, "pypi:12.0") == "yanked"
    with pytest.raises(UntestableError, match=r"needs Python >=3\.99"):
        text_of(resolver, "pypi:10.0")
    with pytest.raises(UsageError, match=r"no release 1\.7\. The nearest: pypi:1\.5 or pypi:2\.0"):
        text_of(resolver, "pypi:1.7")


def test_what_arrives_is_checked_and_the_installers_error_is_shown(public, resolver_of):
    publish(public, "3.0", "", stated="1.0")
    publish(public, "4.0", "").write_bytes(b"altered")
    with tarfile.open(public / "mlib/mlib-5.0.tar.gz", "w:gz") as archive:
        project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        for name, text in {
            "pyproject.toml": project,
            "backend.py": "raise SystemExit('needs a Fortran compiler')",
        }.items():
            entry = tarfile.TarInfo(f"mlib-5.0/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    link_to(public / "mlib/mlib-5.0.tar.gz")
    resolver = resolver_of()
    for version, said in (("3.0", r"1\.0"), ("4.0", "(?i)hash"), ("5.0", "needs a Fortran compiler")):
        with pytest.raises(UnfinishedError, match=said):
            text_of(resolver, f"pypi:{version}")


def test_a_file_that_is_replaced_in_a_folder_is_fetched_again(work, private, resolver_of, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(private / "mlib"))
    assert text_of(resolver_of(cache=work / "trees"), "pypi:2.0") == "private"
    (private / "mlib/index.html").unlink()
    publish(private, "2.0", "built again")
    assert text_of(resolver_of(cache=work / "trees"), "pypi:2.0") == "built again"


class WithPassword(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == "Basic " + base64.b64encode(b"user:right").decode():
            super().do_GET()
        else:
            self.send_error(403 if self.path.startswith("/bucket") else 401)


def test_a_private_index_that_refuses_is_an_error_and_not_a_reason_to_ask_the_next(private, resolver_of, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(WithPassword, directory=private))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address, notes = f"127.0.0.1:{server.server_port}", []
    try:
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"http://user:right@{address}")
        assert text_of(resolver_of(note=notes.append), "pypi:2.0") == "private"
        assert notes[0].startswith(f"fetching mlib 2.0 from http://{address}; ")
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"http://user:wrong@{address}")
        with pytest.raises(UnfinishedError, match=f"the index http://{address} failed: .*401"):
            text_of(resolver_of(), "pypi:2.0")
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"http://user:wrong@{address}/bucket")
        with pytest.raises(UnfinishedError, match="403"):
            text_of(resolver_of(), "pypi:2.0")
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"http://{address}/bucket")
        assert text_of(resolver_of(note=notes.append), "pypi:2.0") == "public" and "answers 403" in notes[1]
    finally:
        server.shutdown()
        server.server_close()


def test_a_release_of_a_private_index_does_not_link_to_a_strangers_page(resolver_of, monkeypatch):
    assert resolver_of().resolve("pypi:1.0").url is None
    monkeypatch.delenv("PIP_INDEX_URL")
    assert resolver_of().resolve("pypi:1.0").url.endswith("/project/mlib/1.0/")
