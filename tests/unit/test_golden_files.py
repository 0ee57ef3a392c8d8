"""The golden format, on generated snapshots and on released files."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nets import layer, net, snapshots, variable
from support import CONFIGS, Repo, tree_state

from shapeguard.core.errors import UsageError
from shapeguard.core.revision import Origin
from shapeguard.golden import text
from shapeguard.golden.folder import Goldens, Slot
from shapeguard.probe.protocol.snapshot import Failure, NotRun, Snapshot

ORIGIN = Origin("pypi:1", None, {"python": "3"})
failures = st.builds(Snapshot, failure=st.builds(Failure, st.text(), st.none() | st.text(), exception=st.none()))


files = st.dictionaries(st.sampled_from(["train", "search"]), snapshots(st.text()) | failures, min_size=1)


@given(files, st.sampled_from([b"", b"\xef\xbb\xbf"]), st.sampled_from([b"\n", b"\r\n"]))
def test_round_trip(cases, bom, newline):
    with tempfile.TemporaryDirectory() as folder:
        goldens, path = Goldens(Path(folder)), Path(folder, "a.config.golden")
        slots = {Slot("a.config", case): snapshot for case, snapshot in cases.items()}
        goldens.write(slots, ORIGIN, Path(folder, "locks"))
        assert path.read_bytes().count(b"\n") == 1 + sum(1 + len(item.layers) for item in cases.values())
        path.write_bytes(bom + path.read_bytes().replace(b"\n", newline))
        assert goldens.read(["a.config"]) == slots
        assert goldens.origins(["a.config"]) == dict.fromkeys(slots, ORIGIN)


@given(files, st.data())
def test_a_golden_cut_anywhere_is_refused(cases, data):
    content = text.dump(cases)
    ends = [index + 1 for index, byte in enumerate(content[:-1]) if byte == 10]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.golden")
        path.write_bytes(content[: data.draw(st.integers(0, len(content) - 2) | st.sampled_from(ends))])
        with pytest.raises(UsageError, match="truncated"):
            text.parse(path, text.read(path))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"dtype": "float32", "variables"', '"variables"'),
        ('"sources"', '"source"'),
        ('"class"', '"layer_class"'),
        ('"trainable"', '"trainible"'),
        ('"detail"', '"more": 1, "detail"'),
        ('"sources"', '"place": ["a", "b"], "sources"'),
        ('[6, "size6"]', '[6, "size6", 1]'),
        ('"feature_axis": 2', '"feature_axis": "2"'),
    ],
)
def test_a_field_that_is_missing_unknown_or_of_another_type_is_refused(old, new):
    frozen = layer("a", "a", variables=(variable("W", (2,), trainable=False),), not_run=NotRun("idle", "no step"))
    content = text.dump({"train": net(frozen)}).decode()
    assert text.parse(Path("a.golden"), content) == {"train": net(frozen)} and old in content
    with pytest.raises(UsageError, match="damaged at line 3"):
        text.parse(Path("a.golden"), content.replace(old, new))


def test_goldens_of_a_released_format_load_without_loss():
    """These files stay as they are when the format moves on."""
    goldens = Goldens(CONFIGS.parent / "format1")
    snapshots = goldens.read(goldens.names())
    assert snapshots.keys() == goldens.origins(goldens.names()).keys() and len(goldens.names()) == 4
    for name in goldens.names():
        own = {slot.case: snapshot for slot, snapshot in snapshots.items() if slot.name == name}
        assert text.dump(own) == (goldens.folder / f"{name}.golden").read_bytes()


def test_a_write_that_fails_leaves_the_old_golden(tmp_path, monkeypatch):
    goldens, slot = Goldens(tmp_path / "golden"), Slot("a.config", "train")
    goldens.write({slot: net(layer("old"))}, ORIGIN, tmp_path)
    before = tree_state(goldens.folder)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        goldens.write({slot: net(layer("new"))}, ORIGIN, tmp_path)
    assert tree_state(goldens.folder) == before


@pytest.mark.parametrize("start", ["nothing", "format 1", "today's format"])
def test_two_branches_that_each_add_a_golden_merge(tmp_path, start):
    repo, locks = Repo(tmp_path / "project"), tmp_path / "locks"
    goldens = Goldens(repo.path / "golden")
    repo.path.mkdir()
    repo.git("init", "-q", "-b", "main")
    if start == "format 1":
        shutil.copytree(CONFIGS.parent / "format1", goldens.folder)
    elif start != "nothing":
        goldens.write({Slot("a.config", "train"): net(layer("a"))}, ORIGIN, locks)
    repo.commit("start")
    snapshots, origins = goldens.read(goldens.names()), goldens.origins(goldens.names())
    # Each branch records all its configs, at a revision of its own.
    for branch in ("b", "c"):
        repo.git("checkout", "-qb", branch, "main")
        origins[slot := Slot(f"{branch}.config", "train")] = Origin("worktree", branch, {})
        goldens.write({**snapshots, slot: net(layer(branch))}, origins[slot], locks)
        repo.commit(branch)
    repo.git("merge", "-q", "--no-edit", "b")
    assert goldens.origins(goldens.names()) == origins
    assert goldens.read(goldens.names()).items() > snapshots.items()


def test_two_branches_that_record_the_same_golden_at_different_revisions_merge(tmp_path):
    repo, slot = Repo(tmp_path / "project"), Slot("a.config", "train")
    goldens = Goldens(repo.path / "golden")
    repo.path.mkdir()
    repo.git("init", "-q", "-b", "main")
    for branch in ("main", "b", "c"):
        if branch != "main":
            repo.git("checkout", "-qb", branch, "main")
        goldens.write({slot: net(layer("a"))}, Origin("worktree", branch, {}), tmp_path / "locks")
        repo.commit(branch)
    repo.git("merge", "-q", "--no-edit", "b")
    assert goldens.origins([slot.name])[slot].commit in ("b", "c")
