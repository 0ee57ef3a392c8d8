import os
import sys

import pytest
from support import AFTER, BEFORE, EARLY, LATE, SPLIT, Library, Repo, by_config, causes, write_config

REV = ("--rev", f"pypi:{BEFORE}")


def assert_refused(result, *words):
    assert (result.code, result.out) == (2, "")
    message = result.err.splitlines()[-1]
    assert message.startswith("shapeguard: error: ") and len(message) < 400
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("bisect", "nonsense", LATE, SPLIT), ("unknown revision 'nonsense'", "git fetch")),
        (("show", SPLIT, "--rev=--output=x"), ("unknown revision",)),
        (("bisect", LATE, EARLY, SPLIT), ("swapped", "older revision first")),
        (("bisect", f"pypi:{LATE}", f"pypi:{EARLY}", SPLIT), ("swapped",)),
        (("bisect", "2021-13-45", LATE, SPLIT), ("not a date",)),
        (("bisect", "1999-01-01", LATE, SPLIT), ("no commit on or before",)),
        (("bisect", EARLY, LATE, SPLIT, "--layer", "imgae"), ("no case has a layer", "shapeguard show")),
        (("bisect", EARLY, LATE, SPLIT, "--reduce", SPLIT), ("would overwrite",)),
        (("bisect", EARLY, LATE, SPLIT, "--reduce", "x", "--log", "x"), ("another output",)),
        (("bisect", EARLY, LATE, SPLIT, "--log", SPLIT / "x"), ("cannot write",)),
        (("show", SPLIT, "--rev", "pypi:1.20210922.145803"), ("no release", f"pypi:{AFTER}")),
        (("show", SPLIT, "--rev", "pypi:new"), ("not a version",)),
        (("show", SPLIT, "--rev", "pypi:1.20190927.121701"), ("no returnn/ package", "2020-08-05")),
        (("show", SPLIT, "--python", "/no/such/python"), ("no such interpreter",)),
        (("show", SPLIT, "--python", "true"), ("Python 3.8 or newer",)),
        (("show", "absent.config"), ("absent.config", "no such")),
        (("show", "builtin:absent"), ("builtin:layers",)),
        (("show", SPLIT, "--set", "size"), ("KEY=VALUE",)),
        (("record", "."), ("no RETURNN network",)),
        (("diff", SPLIT), ("holds no goldens", "shapeguard record")),
        (("diff", SPLIT, "--base", EARLY, "--golden", "x"), ("one of them",)),
    ],
)
def test_bad_usage_gets_the_cause_and_the_next_step(sg, history, arguments, words):
    assert_refused(sg(*arguments, "--repo", history.path), *words)


def test_a_folder_that_is_not_a_repository(sg, work):
    assert_refused(sg("bisect", "a", "b", SPLIT), "not a git repository", "--repo")
    assert_refused(sg("bisect", "a", "b", SPLIT, "--repo", work), "not a git repository")
    assert_refused(sg("show", SPLIT), "not installed", "pypi:latest")


def test_a_shallow_clone(sg, history, tmp_path):
    history.git("clone", "-q", "--depth=1", history.path.as_uri(), str(tmp_path / "shallow"))
    shallow = Repo(tmp_path / "shallow")
    assert_refused(sg("bisect", "HEAD~3", "HEAD", SPLIT, cwd=shallow.path), "git fetch --unshallow")
    shallow.git("fetch", "-q", "--depth=1", "origin", "tag", EARLY)
    assert_refused(sg("bisect", EARLY, "HEAD", SPLIT, cwd=shallow.path), "git fetch --unshallow")


def test_an_interpreter_without_tensorflow(sg, tmp_path):
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    bare.chmod(0o755)
    assert_refused(sg("show", SPLIT, *REV, "--python", bare), "has no TensorFlow", "pip install")


@pytest.mark.parametrize(("content", "word"), [("jobs = 'many'", "jobs"), ("colour = 1", "colour"), ("= =", "line 1")])
def test_wrong_settings(sg, work, content, word):
    (work / "shapeguard.toml").write_text(content)
    assert_refused(sg("show", SPLIT, *REV), "shapeguard.toml", word)


def test_a_config_past_the_size_limit(sg, work):
    with (work / "huge.config").open("w") as file:
        file.truncate(33 << 20)
    assert_refused(sg("show", "huge.config", *REV), "32 MiB")


def test_a_revision_that_cannot_be_imported_is_no_result(sg, fork, work):
    fork.patch("broken", "import no_such_module")
    result = sg("record", SPLIT, "--repo", fork.path)
    assert result.code == 3 and "cannot be imported" in result.err and "no_such_module" in result.err
    assert not (work / "golden").exists()


def test_a_config_that_cannot_build_gets_one_line(sg, work):
    (work / "syntax.config").write_text("\n\n#!rnn.py\nuse_tensorflow = True\nnetwork = {]\n")
    write_config(work / "layer.config", "{\n'output': {'class': 'copy', 'from': 'inner'},\n'inner': {'class': 'x'}}")
    (work / "plain.config").write_text(SPLIT.read_text().partition("\n")[2])
    (work / "wide.config").write_text(SPLIT.read_text(), encoding="utf-16")
    result = sg("record", ".", *REV)
    layer, plain, syntax, wide = result.out.splitlines()[:4]
    assert result.code == 1
    assert layer.startswith("layer.config (train) does not build: line 7, layer inner: ") and "'x'" in layer
    assert "starts with #!" in plain
    assert "line 5, SyntaxError" in syntax and "correct the syntax" in syntax
    assert "save the file as UTF-8" in wide
    assert "Traceback" in sg("show", "layer.config", *REV, "-v").err
    for command in (("diff", "--base", REV[1], *REV), ("bisect", REV[1], f"pypi:{AFTER}")):
        result = sg(*command, "syntax.config")
        assert result.code == 3 and "SyntaxError" in result.out


def test_files_as_users_save_them_give_the_same_result(sg, work, history, tmp_path):
    folder, clean = work / "mes modèles (copie)", SPLIT.read_bytes()
    folder.mkdir()
    variants = {
        "clean": clean,
        "crlf": clean.replace(b"\n", b"\r\n"),
        "bom": b"\xef\xbb\xbf" + clean,
        "größe [1]": clean + "# Größe\n".encode(),
    }
    for name, content in variants.items():
        (folder / f"{name}.config").write_bytes(content)
    history.git("clone", "-q", ".", str(tmp_path / "dépôt 1"))
    options = {"cwd": tmp_path / "dépôt 1", "env": {"LC_ALL": "C"}}
    result = sg.json("bisect", EARLY, LATE, folder, **options).json
    assert set(by_config(result["cases"])) == {f"{name}.config" for name in variants}
    (culprit,) = result["culprits"]
    for case in result["cases"]:
        changes = [change for change in culprit["changes"] if change["config"] == case["config"]]
        assert causes(changes) == {("image", "feature_axis")} and len(changes) == len(culprit["changes"]) / 4


def test_names_that_are_not_utf_8(sg, work):
    name = os.fsdecode(b"caf\xe9")
    (work / name).mkdir()
    library = Library.create(work / name / "repo")
    config = library.model(2).rename(work / name / f"{name}.config")
    library.write({f"mlib/{name}.txt": ""})
    library.commit("first")
    options = {"cwd": work / name, "env": {"PYTHONPATH": str(work / name)}}
    assert sg("record", ".", *library.flags(), "--rev", "HEAD", **options).code == 0
    library.model(3).unlink()
    culprit = library.commit("second")
    result = sg("diff", config, *library.flags(), "--bisect", "--report", "out", **options)
    assert result.code == 1 and culprit[:9] in result.out and "caf\\udce9.config" in result.out
    assert all("caf" in path.read_text(encoding="utf-8") for path in (work / name / "out").iterdir())


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_users_text_stays_text(sg, clone, work, form):
    nasty = "[bold]<script>`x`\x1b[31m @someone"
    clone.git("reset", "-q", "--hard", AFTER)
    clone.git("commit", "-q", "--amend", "-m", nasty)
    config = work / "a`b\n<i>.config"
    config.write_bytes(SPLIT.read_bytes())
    out = sg("bisect", BEFORE, "HEAD", config.name, "--repo", clone.path, "--format", form).out
    assert "\x1b" not in out and "a`b\\n<i>.config" in out
    if form == "text":
        assert "[bold]<script>`x`\\x1b[31m @someone" in out
    else:
        assert r"\[bold\]\<script\>\`x\`" in out and "@someone" not in out
