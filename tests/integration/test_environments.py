"""Releases with their dependencies, and environments as revisions. The packages come from an index in a folder."""

import functools
import http.server
import json
import os
import subprocess
import sys
import sysconfig
import threading
import venv
import zipfile

import pytest
from support import PINNED, ROOT, Library

from shapeguard.api import Guard, Options
from shapeguard.report import render

MODEL = """
import torch
import {module} as library

class Model(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) * library.factor()

get_model = lambda: torch.nn.Sequential(Model(3, 2))
get_inputs = lambda: (torch.ones(2, 3),)
"""


def publish(index, name, version, text="", requires=(), module=None, attributes=""):
    stem = f"{name.replace('-', '_')}-{version}"
    path = index / name / f"{stem}-py3-none-any.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{module or name.replace('-', '_')}/__init__.py", f"VERSION = {version!r}\n{text}")
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join([*metadata, *(f"Requires-Dist: {r}" for r in requires)]))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    with (path.parent / "index.html").open("a") as page:
        page.write(f'<a href="{path.name}" {attributes}>x</a>')
    return path


@pytest.fixture
def index(work, shared, monkeypatch):
    """`helper` changes its number in 3. `lib` changes its own in 4, and from 7 on needs the new helper."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_")) and name != "UV_CACHE_DIR"]:
        monkeypatch.delenv(name)
    index = work / "index"
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", index.as_uri())
    monkeypatch.setenv("SHAPEGUARD_CACHE", str(shared / "cache"))
    monkeypatch.chdir(work)
    for version in range(1, 5):
        publish(index, "helper", str(version), f"NUMBER = {1 + (version >= 3)}")
    for version in range(1, 9):
        text = f"import helper\ndef factor(): return helper.NUMBER * {1 + 2 * (version >= 4)}\n"
        helper = "helper==1" if version < 4 else "helper==2" if version < 7 else "helper>=3"
        # No index here has PyTorch, and none is asked for it.
        requires = [helper, "torch>=2", "absent; extra == 'more'", "absent; python_version < '3'"]
        publish(index, "the-lib", str(version), text, requires, module="lib")
    publish(index, "the-lib", "3.5", attributes='data-yanked=""')
    (work / "model.py").write_text(MODEL.format(module="lib"))
    return index


@pytest.fixture
def returnn(release):
    """It is fetched before `index` hides the machine's own."""
    return release(PINNED)


def culprits(result):
    return [(item.after.moved_name, item.previous_release, item.after.release) for item in result.culprits]


def test_each_release_gets_its_dependencies_and_is_told_apart_from_them(index):
    publish(index, "the-lib", "5.5", requires=["absent"], module="lib")
    publish(index, "the-lib", "5.6", "raise ImportError('broken')", module="lib")
    with Guard(Options(package="the-lib")) as guard:
        result = guard.bisect("pypi:1", "pypi:8", ["model.py"], scan=True)
    assert result.exit_code == 0 and culprits(result) == [("the-lib", "3", "4"), ("the-lib", "6", "7")]
    own, of_helper = result.culprits
    assert (own.by_itself, own.dependencies) == (True, [("helper", "1", "2", False)])
    assert (of_helper.by_itself, of_helper.dependencies) == (False, [("helper", "2", "4", True)])
    assert sorted(revision.release for revision in result.search.untested) == ["3.5", "5.5", "5.6"]
    text = render("text", "bisect", result)
    assert "The change comes from helper" in text and "The change comes from the-lib itself" in text
    assert "Not tested: pypi:3.5 (it is yanked)" in text and "pypi:5.6 (ImportError: broken)" in text
    assert "https://" not in render("markdown", "bisect", result)


def test_two_lists_of_pins_bisect_to_the_package_and_its_release(index, work):
    for name in "abcdefgh":
        for version in "12":
            publish(index, name, version)
    others = [[f"{name}=={version}" for name in "abcdefgh"] for version in "12"]
    (work / "old.txt").write_text("\n".join([*others[0], "the_lib==1", "helper==1"]))
    (work / "new.txt").write_text("\n".join([*others[1], "the_lib==6", "helper==2"]))
    (work / "helper.txt").write_text("\n".join([*others[0], "the_lib==6", "helper==4"]))
    with Guard() as guard:
        result = guard.bisect("req:old.txt", "req:new.txt", ["model.py"])
        assert result.exit_code == 0 and culprits(result) == [("the-lib", "3", "4")]
        assert len(result.ends.moves) == 10
        # Without its pin, the helper takes the newest version that the library allows.
        (work / "pinned.txt").write_text("the_lib==7\nhelper==2")
        (work / "free.txt").write_text("the_lib==7")
        assert culprits(guard.bisect("req:pinned.txt", "req:free.txt", ["model.py"])) == [("helper", "2", "3")]
        # A pin holds even against what another package requires, and a search also runs downwards.
        result = guard.bisect("req:helper.txt", "req:new.txt", ["model.py"], patches=True)
        assert culprits(result) == [("helper", "3", "2")]
        for form in ("markdown", "html", "junit", "github", "json"):
            assert "helper" in render(form, "bisect", result)
        assert "--base req:helper.txt --rev req:new.txt" in result.bug_reports[0].command.replace("=", " ")


def test_a_release_and_its_dependency_can_each_make_a_part_of_the_change(index, work):
    source = MODEL.format(module="lib").replace("Sequential(Model(3, 2))", "Sequential(Model(3, 2), Second())")
    second = "import helper\nclass Second(torch.nn.Module):\n    forward = lambda self, x: x + helper.NUMBER\n"
    (work / "model.py").write_text(source + second)
    publish(index, "the-lib", "10", "factor = lambda: 1", ["helper==2"], module="lib")
    publish(index, "the-lib", "11", "factor = lambda: 2", ["helper==3"], module="lib")
    with Guard(Options(package="the-lib")) as guard:
        result = guard.bisect("pypi:10", "pypi:11", ["model.py"])
    assert "A part of the change comes from the-lib itself, and a part from helper" in render("text", "bisect", result)


def environment(folder, *wheels):
    """Make an interpreter that has these wheels, before all that ours has."""
    venv.create(folder)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "outer.pth").write_text(sysconfig.get_path("purelib"))
    command = [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-deps", "--python", folder / "bin/python"]
    subprocess.run([*command, *wheels], check=True)
    return f"env:{folder}"


def test_two_interpreters_bisect_under_a_returnn_config_too(returnn, index, work):
    old, new = (
        environment(work / name, *index.glob(f"the-lib/*-{lib}-*"), *index.glob(f"helper/*-{helper}-*"))
        for name, lib, helper in (("old", 7, 2), ("new", 8, 4))
    )
    imports = MODEL.format(module="lib").partition("get_model")[0] + "Model = lambda usual=Model: usual(4, 2)"
    (work / "net.config").write_text(Library.CONFIG.format(imports=imports))
    with Guard(Options(returnn=str(returnn), values=True)) as guard:
        result = guard.bisect(old, new, ["net.config"])
    assert result.exit_code == 0 and culprits(result) == [("helper", "2", "3")]


def test_a_pin_can_replace_a_module_that_the_framework_has_imported(index, work):
    import typing_extensions

    source = f"exec(open({typing_extensions.__file__!r}).read())\n"
    for version in ("98", "99"):
        publish(index, "typing-extensions", version, f"{source}def factor(): return {version}")
        (work / f"{version}.txt").write_text(f"typing_extensions=={version}")
    (work / "model.py").write_text(MODEL.format(module="typing_extensions"))
    with Guard() as guard:
        assert guard.diff(["model.py"], base="req:98.txt", rev="req:99.txt").comparisons[0].impact.inference


@pytest.fixture
def dated_index(index, monkeypatch):
    """Serves the index with dates: version N of each package is from the year 2000 + N."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if not self.path.endswith("/"):
                return super().do_GET()
            years = {path.name: 2000 + int(float(path.name.split("-")[1])) for path in index.glob(f".{self.path}*.whl")}
            files = [
                {"filename": name, "url": name, "hashes": {}, "upload-time": f"{year}-01-01T00:00:00Z"}
                for name, year in years.items()
            ]
            self.send_response(200)
            self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
            self.end_headers()
            self.wfile.write(json.dumps({"meta": {"api-version": "1.1"}, "files": files}).encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=index)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{server.server_port}")
        yield index
        server.shutdown()


def test_a_release_that_a_later_dependency_breaks_gets_those_of_its_day(dated_index):
    publish(dated_index, "helper", "20", "RENAMED = 2")
    for version, name in (("10", "NUMBER"), ("21", "RENAMED")):
        text = f"from helper import {name}\nfactor = lambda: {name}"
        publish(dated_index, "the-lib", version, text, ["helper"], module="lib")
    with Guard(Options(package="the-lib")) as guard:
        result = guard.diff(["model.py"], base="pypi:10", rev="pypi:21")
    assert result.exit_code == 0 and result.moves == [("helper", "4", "20", None)]


def test_the_nightly_job_traces_the_newest_release_from_the_goldens(index, sg):
    assert sg("record", "model.py", "--package", "the_lib", "--rev", "pypi:6").code == 0
    command = [sys.executable, ROOT / "scripts/nightly.py", "model.py", "--package", "the-lib"]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "GITHUB_ACTIONS": ""})
    assert done.returncode == 1 and "First changed in the-lib 7" in done.stdout, done.stdout + done.stderr
