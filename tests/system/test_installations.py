"""shapeguard from its wheel, and the probe under an old Python and TensorFlow."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import uv
from support import AFTER, BEFORE, EARLY, LATE, PINNED, ROOT, SPLIT, Library, causes, write_config


def test_the_wheel_bisects_releases_with_no_clone(sg, tmp_path):
    run = [uv.find_uv_bin(), "--quiet"]
    subprocess.run([*run, "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    target = ["--python", sys.executable, "--no-deps", "--target", tmp_path / "site"]
    subprocess.run([*run, "pip", "install", *target, *tmp_path.glob("*.whl")], check=True)
    ends = (f"pypi:{EARLY}", f"pypi:{LATE}")
    result = sg.json("bisect", *ends, "builtin:models/conv_frontend", env={"PYTHONPATH": str(tmp_path / "site")})
    (culprit,) = result.json["culprits"]
    assert result.code == 0
    assert (culprit["commit"], culprit["release"], culprit["previous_release"]) == (None, AFTER, BEFORE)
    assert (culprit["release_commit"], culprit["previous_commit"]) == ("28dca92", "d2d5e58")
    assert culprit["url"].endswith(f"/project/returnn/{AFTER}/")
    text = sg("bisect", *ends, "builtin:models/conv_frontend", "--mode", "train").out
    assert "shapeguard bisect d2d5e58 28dca92 builtin:models/conv_frontend --mode train --repo ../returnn\n" in text
    assert causes(culprit["changes"]) == {("image", "feature_axis")}


@pytest.mark.parametrize("platform", ["x86_64-manylinux_2_28", "aarch64-apple-darwin"])
def test_wheels_alone_install_it_on_the_oldest_python(platform):
    floor = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"]
    target = ["--python-version", floor.removeprefix(">="), "--python-platform", platform, "--only-binary", ":all:"]
    command = [uv.find_uv_bin(), "pip", "compile", "--quiet", ROOT / "pyproject.toml", "--extra", "cluster", *target]
    done = subprocess.run(command, capture_output=True, text=True)
    assert floor == ">=3.11" and "tensorflow==" in done.stdout, done.stderr


@pytest.fixture
def python38(tmp_path):
    """An environment as RETURNN's own CI has it, with no shapeguard in it."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    found = [*pyenv.glob("versions/3.8*/bin/python"), *filter(None, [shutil.which("python3.8")])]
    if not found:
        assert not os.environ.get("CI"), "CI needs Python 3.8"
        pytest.skip("needs Python 3.8")
    run, python = [uv.find_uv_bin(), "--quiet"], tmp_path / "old/bin/python"
    subprocess.run([*run, "venv", "--no-project", "--python", found[0], tmp_path / "old"], check=True)
    subprocess.run([*run, "pip", "install", "--python", python, "tensorflow==2.10.1", "dm-tree"], check=True)
    return python


def test_python_3_8_with_tensorflow_2_10_builds_the_same(sg, work, history, python38):
    # Its pathlib has its own references to the functions through which a partial copy learns what is asked for.
    (recipes := Library(work / "recipes")).write({"__init__.py": "", "size.txt": ""})
    recipes.git("init", "-q")
    asks = "import pathlib, recipes\nsize = 1 / pathlib.Path(recipes.__file__).with_name('size.txt').exists()"
    config = write_config(work / "asks.config", before=asks)
    assert sg("show", config, "--repo", recipes.path, "--returnn", PINNED, "--python", python38).code == 0
    result = sg.json("bisect", EARLY, LATE, SPLIT, "--repo", history.path, "--python", python38)
    assert [culprit["commit"] for culprit in result.json["culprits"]] == [history.sha(AFTER)]
    result = sg(
        "diff", "builtin:models", "--golden", ROOT / "golden", "--rev", PINNED, "--python", python38, "--strict"
    )
    assert result.code == 0, result.out
    assert "not build" not in result.out
    flags = ["--golden", ROOT / "golden", "--rev", PINNED, "--python", python38, "--values"]
    assert sg("diff", "builtin:models/conformer", "builtin:models/transformer", *flags).code == 0
