"""Each side runs the revision that it names and nothing else, and the cache never says otherwise."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import Library, Repo, statuses

from shapeguard.api import Guard, Options
from shapeguard.core.comparison import layers_of
from shapeguard.report import render

# As setuptools writes it for `pip install -e`: it answers for the package, and for its modules.
EDITABLE = """
import importlib.machinery, sys
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name.split(".")[0] == "mlib":
            return importlib.machinery.PathFinder.find_spec(name, [{top!r} + ("/mlib" if "." in name else "")])
sys.meta_path.append(Finder)
"""


@pytest.fixture
def site(tmp_path):
    """The packages' folder of an interpreter that has ours, and that a test may add to."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    folder = next(tmp_path.glob("venv/lib/*/site-packages"))
    for item in Path(sysconfig.get_path("purelib")).iterdir():
        if item.name != "__pycache__":
            (folder / item.name).symlink_to(item)
    return folder


def sizes(builds):
    return {Path(case.config.name).stem: layers_of(item)[-1].axes[-1].size for case, item in builds.outcomes.items()}


def test_no_code_of_the_package_comes_from_elsewhere(library, work, site, tmp_path):
    (site / "editable_mlib.py").write_text(EDITABLE.format(top=str(library.path)))
    (site / "editable_mlib.pth").write_text("import editable_mlib\n")
    library.model(2)
    library.model(2, "dropped")
    library.write({"mlib/same.txt": "", "mlib/other.txt": ""})
    library.commit("both")
    library.git("checkout", "-qb", "branch")
    library.git("rm", "-q", "mlib/dropped.py", "mlib/other.txt")
    library.commit("drop one")
    library.git("checkout", "-q", "main")
    library.git("clone", "-q", ".", str(work / "other"))
    (work / "recipe").symlink_to("repo")
    checkout = f"{library.path}/mlib"
    for name, imports in {
        "on_path": f"import sys; sys.path.insert(0, '{library.path}'); from mlib.dropped import Model",
        "extended": f"import mlib; mlib.__path__.append('{checkout}'); from mlib.dropped import Model",
        "by_name": "import importlib; Model = importlib.import_module('mlib.model').Model",
        "renamed": "import mlib; from recipe.mlib.model import Model",
        "cloned": "import mlib; from other.mlib.model import Model",
        "top_level": f"import sys, mlib; sys.path.append('{checkout}'); from model import Model",
        "as_text": f"import mlib; exec(open('{checkout}/model.py').read())",
        "by_data": "import pkgutil; assert pkgutil.get_data('mlib', 'model.py'); from mlib.model import Model",
        "same_data": f"open('{checkout}/same.txt').read(); from mlib.model import Model",
        "other_data": f"open('{checkout}/other.txt').read(); from mlib.model import Model",
        "unrelated": "SIZE = 2\n" + Library.MODEL,
    }.items():
        library.config(name, imports)
    configs = sorted(work.glob("*.config"))
    with Guard(Options(**library.options(python=tmp_path / "venv/bin/python"))) as guard:
        result = guard.diff(configs, base="main", rev="branch")
        alone = guard.diff(["unrelated.config"], base="main", rev="branch")
    assert statuses(result) == {
        **dict.fromkeys(["model", "by_name", "by_data", "same_data"], "same"),
        **dict.fromkeys(["dropped", "on_path", "extended"], "changed"),
        **dict.fromkeys(["renamed", "cloned", "top_level", "as_text", "other_data"], "unfinished"),
        "unrelated": "partial",
    }
    assert "code of mlib but not the revision's" in render("text", "diff", result)
    (dropped,) = (item for item in result.comparisons if Path(item.config).stem == "dropped")
    assert dropped.after.hint == "this revision of mlib has no such module"
    assert alone.exit_code == 3 and "never imports mlib" in render("text", "diff", alone)
    assert "never imports mlib" in ElementTree.fromstring(render("junit", "diff", alone)).find(".//skipped").text


def test_what_the_package_reads_of_its_repository_belongs_to_the_revision(library, work):
    read = "import pathlib\npath = pathlib.Path(__file__).parents[1] / 'settings/size.txt'"
    configs = [
        library.model("int(path.read_text()) if path.exists() else 1", "reads", read),
        library.model("sibling.SIZE", "imports", "import sibling"),
    ]
    for size in (2, 2, 3, 3):
        library.write({"settings/size.txt": str(size), "sibling.py": f"SIZE = {size}"})
        library.commit(f"size {size}")
    with Guard(Options(**library.options())) as guard:
        (culprit,) = guard.bisect("HEAD~3", "HEAD", configs).culprits
        assert culprit.after.commit == library.sha("HEAD~1") and len(culprit.changes) == 2
        assert sizes(guard.show(configs, rev="worktree")) == {"reads": 3, "imports": 3}


def test_a_sibling_of_the_package_is_the_revisions_and_a_helper_of_the_config_is_not(library, work):
    first = f"import sys; sys.path.insert(0, '{library.path}')"
    library.model("common.SIZE", "shared", "import common")
    library.model("deep.SIZE", "nested", "import deep")
    library.model("late.SIZE", "lacking", "import os, late")
    library.model(2, "plain")
    imports = {
        "shared": "import common",
        "nested": f"sys.path.append('{library.path}/third')",
        "lacking": "import late",
        "plain": "import helper",
    }
    configs = [library.config(name, f"{first}; {imports[name]}\nfrom mlib.{name} import Model") for name in imports]
    for size in (2, 3):
        library.write(dict.fromkeys(["common/__init__.py", "third/deep.py"], f"SIZE = {size}"))
        library.write(dict.fromkeys(["late.py", "helper.py"] if size == 3 else [], "SIZE = 3"))
        library.commit(str(size))
    with Guard(Options(**library.options())) as guard:
        result = guard.diff(configs, base="HEAD~1", rev="HEAD")
    assert statuses(result) == {"shared": "changed", "nested": "unfinished", "lacking": "unfinished", "plain": "same"}
    assert f"mlib imports {library.path}/third/deep.py from your checkout" in render("text", "diff", result)


def test_a_package_that_lists_the_top_of_its_repository_sees_all_of_it(library):
    config = library.model("len(list(pathlib.Path(__file__).parents[1].glob('*.json')))", before="import pathlib")
    for name in "ab":
        library.write({f"{name}.json": ""})
        library.commit(name)
    with Guard(Options(**library.options())) as guard:
        assert [sizes(guard.show(config, rev=rev))["model"] for rev in ("HEAD~1", "HEAD")] == [1, 2]


def test_a_submodule_that_the_clone_lacks_is_never_reported_as_unchanged(library, work, tmp_path):
    vendor = Library.create(tmp_path / "vendor")
    for size in (2, 3):
        vendor.write({"size.py": f"SIZE = {size}"})
        vendor.commit(str(size))
    library.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(vendor.path), "mlib/vendor")
    fallback = "try:\n    from .vendor.size import SIZE\nexcept ImportError:\n    SIZE = 2"
    configs = [library.model("SIZE", "uses", fallback), library.model(2, "ignores")]
    for name in ("main~1", "main"):
        Repo(library.path / "mlib/vendor").git("checkout", "-q", name)
        library.commit(name)
    library.git("clone", "-q", ".", str(tmp_path / "clone"))
    with Guard(Options(**library.options(repo=tmp_path / "clone"))) as guard:
        for rev in ("HEAD", "worktree"):
            result = guard.diff(configs, base="HEAD~1", rev=rev)
            assert statuses(result) == {"uses": "unfinished", "ignores": "same"}
            assert "git submodule update --init" in result.comparisons[0].after.reason


def test_the_cache_follows_what_is_read_on_import_and_the_code_of_dependencies(library, work, site, monkeypatch):
    latin = os.fsdecode(bytes(work) + b"/caf\xe9.txt")
    sources = {
        "variable": "int(os.environ['MLIB_SIZE'])",
        "file": f"int(open('{work}/size.txt').read())",
        "latin": f"int(open({latin!r}).read())",
        "linked": "int(open(os.path.dirname(__file__) + '/link.txt').read())",
        "module": "__import__('helper').SIZE",
        "dependency": "__import__('dependency').SIZE",
        "its_data": f"int(open('{site}/size.txt').read())",
        "preloaded": "sys.modules['preloaded'].SIZE",
        "parent_of_link": f"int(open('{work}/away/link/../size.txt').read())",
        "appending": f"int(os.pread(os.open('{work}/size.txt', os.O_RDWR | os.O_CREAT), 1, 0))",
        "link_target": f"int(os.path.realpath('{work}/current')[-1])",
        "copied": "int(__import__('collections').UserDict(os.environ)['MLIB_SIZE'])",
        "compiled": "__import__('ctypes').CDLL('libsize.so').size()",
        "new_module": "__import__('growing').SIZE",
        "plugins": f"len(os.listdir('{site}/plugins'))",
    }
    for folder in (work / "away", site / "growing", site / "plugins"):
        folder.mkdir()
    (work / "away/link").symlink_to(library.path)
    (site / "growing/__init__.py").write_text("try:\n    from .fast import SIZE\nexcept ImportError:\n    SIZE = 2")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(work / "away"), prepend=os.pathsep)
    (library.path / "mlib/link.txt").symlink_to(work / "size.txt")
    (site / "preloaded.pth").write_text("import preloaded\n")
    monkeypatch.setenv("PYTHONPATH", str(work))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    # Each source has a commit of its own, so that none is rebuilt only because another one is.
    config = library.model("mlib.SIZE", before="import mlib")
    sources |= {"all": "int(dict(os.environ)['MLIB_SIZE'])", "command": f"int(os.popen('cat {work}/size.txt').read())"}
    if not shutil.which("g++") or sys.platform != "linux":
        del sources["compiled"]
    commits = {}
    for name, source in sources.items():
        library.write({"mlib/__init__.py": f"import os, sys\nSIZE = {source}\n"})
        commits[name] = library.commit(name)

    def write(size, *paths):
        for path in map(Path, paths):
            times = path.stat() if path.exists() else None
            path.write_text(f"SIZE = {size}" if path.suffix == ".py" else str(size))
            # As `cp -p` and `rsync -t` may leave it.
            os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns)) if times else None

    def set_up_the_rest(size):
        (work / "current").unlink(missing_ok=True)
        (work / "current").symlink_to(f"absent{size}")
        for number in range(size):
            (site / f"plugins/{number}").touch()
        command = ["g++", "-shared", "-x", "c", "-", "-o", work / "away/libsize.so"]
        if "compiled" in sources:
            subprocess.run(command, input=f"int size() {{ return {size}; }}", text=True, check=True)
        monkeypatch.setenv("MLIB_SIZE", str(size))

    def size_at(guard, name):
        return sizes(guard.show(config, rev=commits[name]))["model"]

    files = work / "size.txt", latin, work / "helper.py", site / "dependency.py", site / "size.txt"
    options = Options(**library.options(python=site.parents[2] / "bin/python"))
    write(2, *files, site / "preloaded.py")
    set_up_the_rest(2)
    with Guard(options) as guard:
        assert {size_at(guard, name) for name in commits} == {2}
    write(3, *files, site / "growing/fast.py")
    set_up_the_rest(3)
    with Guard(options) as guard:
        assert [name for name in commits if size_at(guard, name) != 3] == ["preloaded"]
        # These are in processes that the guard keeps running.
        write(4, work / "size.txt")
        assert [size_at(guard, name) for name in ("command", "file")] == [4, 4]
        write(4, site / "preloaded.py")
        assert size_at(guard, "preloaded") == 4
        monkeypatch.setenv("MLIB_SIZE", "4")
        assert size_at(guard, "variable") == 4


def test_what_a_package_does_in_passing_does_not_defeat_the_cache(library, work):
    source = f"""
import ctypes.util, os, platform, tempfile
platform.platform(), ctypes.util.find_library("m")
with tempfile.TemporaryDirectory() as folder:
    open(folder + "/file", "w+").read()
with open("{work}/log", "a") as log:
    log.write("imported")
os.stat("{work}/log")
"""
    library.write({"mlib/__init__.py": source})
    config = library.model(2)
    with Guard(Options(**library.options())) as guard:
        assert [guard.show(config).exit_code for _ in range(2)] == [0, 0]
    assert (work / "log").read_text() == "imported" and not guard._session.runner.built


def test_a_wrongly_reused_snapshot_does_not_decide_the_culprit(library):
    """The model's size is the number of a line, which no footprint shows."""
    shas = []
    for number, size in enumerate((2, 2, 3, 3, 3, 3)):
        source = "#\n" * size + f"import sys; LINE = sys._getframe().f_lineno; LAST = abs({number == 5})"
        config = library.model("LINE", before=source)
        shas.append(library.commit(str(number)))
    with Guard(Options(**library.options(jobs=1))) as guard:
        result = guard.bisect(shas[0], shas[-1], [config])
    assert (result.exit_code, [culprit.after.commit for culprit in result.culprits]) == (0, [shas[2]])


def test_tracking_does_not_disturb_a_config_whose_working_directory_is_gone(library):
    before = """import os, shutil, tempfile
folder = tempfile.mkdtemp()
os.makedirs(folder + "/outer/inner")
os.chdir(tempfile.mkdtemp())
os.rmdir(os.getcwd())
shutil.rmtree(folder)
assert not os.path.exists("relative")"""
    config = library.model(2, before=before)
    with Guard(Options(**library.options())) as guard:
        assert sizes(guard.show(config)) == {"model": 2}
