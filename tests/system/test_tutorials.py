"""Runs the commands of each tutorial, and checks the output that it shows. There, `...` stands for any text."""

import re
import shlex
import subprocess

import pytest
from support import PINNED, ROOT, Repo, tutorial_files

from shapeguard.core.revision import UPSTREAM

TUTORIALS = sorted(path.stem for path in (ROOT / "docs/tutorials").glob("*.md"))


@pytest.mark.parametrize("name", TUTORIALS)
def test_a_tutorial_gives_what_it_shows(name, sg, work, tmp_path, release):
    text = (ROOT / f"docs/tutorials/{name}.md").read_text()
    assert f"docs/tutorials/{name}.md" in (ROOT / "README.md").read_text()
    for file, content in tutorial_files(name).items():
        (work / file).write_text(content)
    if UPSTREAM in text:
        (upstream := Repo(tmp_path / "returnn")).replace_package(release(PINNED) / "returnn")
        (upstream.path / ".gitignore").write_text("__pycache__")
        upstream.git("init", "-q")
        upstream.commit("The pinned release")
        text = text.replace(UPSTREAM, str(upstream.path))
    folder, output, checked = work, "", 0
    for language, block in re.findall(r"```(sh|text)\n(.*?)```", text, re.DOTALL):
        if language == "text":
            pattern = "".join(
                ".*" if part.startswith("...") else re.escape(part)
                for part in re.split(r"(^\.\.\.\n|\.\.\.)", block, flags=re.M)
            )
            assert re.fullmatch(pattern, output, re.DOTALL), output
            checked += 1
            continue
        for program, *words in map(shlex.split, block.splitlines()):
            if program == "shapeguard":
                result = sg(*words, cwd=folder)
                assert result.code == (words[0] == "diff" and "unchanged" not in result.out), result
                output = result.out
            elif program == "cd":
                folder /= words[0]
            else:
                subprocess.run([program, *words], cwd=folder, check=True)
    assert checked == text.count("\nshapeguard ") > 1
