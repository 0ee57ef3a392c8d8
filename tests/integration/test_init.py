"""`init`, in the folders that users start from."""

import os
import pty
import shlex
import shutil
import subprocess
import tomllib

import pytest
import yaml
from support import AFTER, BEFORE, PINNED, SPLIT, Repo, tree_state, write_config

from shapeguard.api import Guard, Options

WORKFLOW = ".github/workflows/shapeguard.yml"


def settings_in(folder):
    return tomllib.loads((folder / "shapeguard.toml").read_text())


def inputs_of(workflow):
    if shutil.which("actionlint"):
        subprocess.run(["actionlint", workflow], check=True)
    return yaml.safe_load(workflow.read_text())["jobs"]["guard"]["steps"][-1].get("with")


def test_the_last_line_leads_from_a_folder_of_configs_to_a_report_with_the_culprit(sg, work, history):
    history.git("clone", "-q", ".", str(work.parent / "returnn"))
    Repo(work.parent / "returnn").git("reset", "-q", "--hard", BEFORE)
    shutil.copy(SPLIT, work / 'my "net".config')
    result = sg("init", stdin=subprocess.DEVNULL)
    assert result.code == 0 and "init --workflow" in result.out and not (work / ".github").exists()
    assert settings_in(work) == {"corpus": ["."], "repo": "../returnn"}
    for _ in range(2):
        night = sg(*shlex.split(result.out.splitlines()[-1])[1:])
        assert (
            night.code == 1
            and f"with the goldens recorded at the working tree of {history.sha(BEFORE)[:9]}" in night.out
        )
        assert (
            history.sha(AFTER) in (work / "shapeguard-report/report.html").read_text()
            and "Passed over" not in night.out
        )

    before = tree_state(work)
    assert sg.json("init").json["kept"] == ["shapeguard.toml", "golden"]
    assert (
        f"--rev was not used. To replace the goldens: shapeguard record --rev {AFTER}" in sg("init", "--rev", AFTER).out
    )
    # The working tree may have had edits, so its commit cannot stand for it.
    assert "To add them: shapeguard record --rev worktree --values" in sg("diff").out
    assert "To add them: record them again with --values" in sg("diff", "--rev", BEFORE).out
    refused = sg("init", "--values")
    assert refused.code == 2 and "Set values in that file" in refused.err and tree_state(work) == before

    terminal, its_end = pty.openpty()
    process = sg.start("init", stdin=its_end, stderr=its_end)
    os.write(terminal, b"y\n")
    assert f"Wrote {WORKFLOW}" in process.communicate()[0] and inputs_of(work / WORKFLOW) is None
    (work / WORKFLOW).write_text("mine")
    assert sg("init", "--workflow").code == 0 and (work / WORKFLOW).read_text() == "mine"


def test_a_clone_in_the_folder_is_the_repository_and_no_part_of_the_corpus(sg, work, history):
    Repo(work).git("init", "-q")
    project = work / "asr"
    history.git("clone", "-q", ".", str(project / "tools/crnn"))
    Repo(project / "tools/crnn").git("remote", "set-url", "origin", "git@example.org:fork/returnn.git")
    for name in ("tools/crnn/demos/demo", "tools/own", "configs/a", "configs/b/c"):
        write_config(project / f"{name}.config")
    assert sg("init", "--workflow", "--mode", "train", "--set", "size=3", cwd=project).code == 0
    expected = {
        "corpus": ["configs", "tools/own.config"],
        "repo": "tools/crnn",
        "modes": ["train"],
        "set": {"size": "3"},
    }
    assert settings_in(project) == expected and sg("diff", cwd=project).code == 0
    write_config(project / "new/d.config")
    assert sg.json("init", cwd=project / "new").json["not_in_corpus"] == ["d.config"]
    assert inputs_of(work / WORKFLOW) == {
        "working-directory": "asr",
        "arguments": "--upstream=https://example.org/fork/returnn",
    }


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["absent.config"],
        ["builtin:layers/cast", "--rev", "pypi:x"],
        ["builtin:layers/cast", "--golden", "caf\udce9"],
    ],
)
def test_a_run_that_fails_leaves_nothing(sg, work, words):
    result = sg("init", "--workflow", *words)
    assert result.code == 2 and "error:" in result.err and tree_state(work) == {}


def test_nothing_is_written_until_a_case_builds(sg, work):
    write_config(work / "net.config", before="typo")
    before, result = tree_state(work), sg("init", "--rev", f"pypi:{BEFORE}")
    assert result.code == 1 and "NameError" in result.out and tree_state(work) == before
    write_config(work / "net.config")
    assert sg(*result.out.splitlines()[-1].split()[1:]).code == 0 and (work / "golden/net.config.golden").exists()


def test_helpers_and_the_projects_own_modules_are_not_taken_for_the_models_library(sg, work):
    (work / "models").mkdir()
    (work / "utils.py").write_text("import packaging, einops\nfrom x_transformers import Decoder")
    (work / "models/model.py").write_text("import torch, yaml, utils\ndef get_model(): ...\ndef get_inputs(): ...")
    result = sg("init", "--rev", "pypi:x")
    assert result.code == 2 and "init took x-transformers from the files' imports; --package names" in result.err


def test_the_current_repository_is_guarded_if_the_files_import_its_package(library, monkeypatch):
    library.model(2)
    library.config("model", "import yaml\nfrom mlib.model import Model").rename(library.path / "model.config")
    library.commit("A model")
    monkeypatch.chdir(library.path)
    with Guard(Options(returnn=PINNED)) as guard:
        result = guard.init(workflow=True)
    assert result.exit_code == 0 and settings_in(library.path) == {"corpus": ["."], "repo": ".", "returnn": PINNED}
    assert inputs_of(library.path / WORKFLOW) == {"repo": ".", "install": f"torch\npyyaml=={yaml.__version__}"}
    assert result.next_command == "shapeguard diff --bisect --report shapeguard-report"


def test_a_model_without_a_library_is_guarded_against_the_environment(sg, work):
    (work / "layers.py").write_text("import torch, os.path\nModel = torch.nn.Linear")
    functions = "def get_model():\n    return Model(2, 3)\ndef get_inputs():\n    return (torch.ones(1, 2),)\n"
    (work / "model.py").write_text(f'"""\nimport nothing\n"""\nimport torch\nfrom layers import Model\n{functions}')
    result = sg.json("init", "--workflow").json
    assert (result["exit_code"], result["settings"], result["workflow"]) == (0, {"corpus": ["."]}, None)
    assert "There is no workflow" in sg("init", "--workflow").out
    assert sg(*result["next"].split()[1:]).code == 0
