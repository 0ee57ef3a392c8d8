"""Each option is declared once, so the command line, the settings and the API accept and refuse the same values."""

import inspect
import json
import pickle
import shlex
import subprocess

import numpy
import pytest
import typer

from shapeguard.api import Guard, Options, UsageError
from shapeguard.cli import app, flags, main
from shapeguard.core.errors import SwappedError, UntestableError
from shapeguard.settings.options import COMMANDS, DiffArguments, FuzzArguments, RecordArguments, command_line
from shapeguard.settings.project import Project


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, as far as it gets without a framework."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr("sys.argv", ["shapeguard", *words])
        with pytest.raises(SystemExit) as done:
            main()
        return done.value.code, capsys.readouterr()

    return run


def settings(folder, text):
    (folder / "shapeguard.toml").write_text(text)
    return Project.find(folder)


@pytest.mark.parametrize(
    ("name", "value", "flag", "toml"),
    [
        ("jobs", 0, "--jobs=0", "0"),
        ("jobs", "many", "--jobs=many", '"many"'),
        ("jobs", 1.5, "--jobs=1.5", "1.5"),
        ("epoch", 0, "--epoch=0", "0"),
        ("timeout", -1, "--timeout=-1", "-1"),
        ("timeout", float("nan"), "--timeout=nan", "nan"),
        ("memory", 0, "--memory=0", "0"),
        ("rtol", -0.1, "--rtol=-0.1", "-0.1"),
        ("atol", float("inf"), "--atol=inf", "inf"),
        ("modes", ["trian"], "--mode=trian", '["trian"]'),
    ],
)
def test_a_bad_value_is_refused_in_the_same_words_everywhere(command, tmp_path, name, value, flag, toml):
    advice = f"Give {Options.flags()[name].rule.expected}."
    with pytest.raises(UsageError, match=advice):
        Options(**{name: value})
    code, output = command("show", "net.config", flag)
    assert code == 2 and flag.partition("=")[0] in output.err and advice in output.err
    with pytest.raises(UsageError, match=f"shapeguard.toml: {name} is .*{advice}"):
        settings(tmp_path, f"{name} = {toml}")


@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda: DiffArguments(kind="dtypes"), "one of build, layer"),
        (lambda: DiffArguments("net.config"), "a list"),
        (lambda: DiffArguments(strict="no"), "true or false"),
        (lambda: DiffArguments(base_overrides=["a=1"]), "KEY=VALUE"),
        (lambda: FuzzArguments("a", "b", examples=0), "1 or more"),
        (lambda: FuzzArguments("a", "b", layer_class="conv"), "a list"),
        (lambda: Options(modes="train"), "a list"),
        (lambda: Options(shard=(3, 2)), "I/N"),
    ],
)
def test_the_api_refuses_what_the_command_line_would(make, word):
    with pytest.raises(UsageError, match=word):
        make()


def test_flags_win_over_settings_and_settings_over_defaults(tmp_path):
    project = settings(tmp_path, 'repo = "clone"\ntimeout = 5\nrtol = 0.5\nvalues = true\npython = "python3"')
    options = project.complete(Options(rtol=0, values=False))
    assert (*options.repos, options.python, options.timeout, options.memory) == (tmp_path / "clone", "python3", 5, 16)
    assert (options.rtol, options.atol, options.values) == (0, 1e-6, False)


def test_later_patterns_win_and_overrides_add_up(tmp_path):
    text = 'set = {a = 1}\nimport_paths = ["x"]\n[configs."n*"]\nset = {b = 2}\nepoch = 1\nimport_paths = ["y"]\n'
    found = settings(tmp_path, text + '[configs."net.config"]\nepoch = 2').for_config(tmp_path / "net.config")
    assert (found.overrides, found.epoch, found.import_paths) == ({"a": 1, "b": 2}, 2, ("y", "x"))


@pytest.mark.parametrize(
    "text", ['scheduler = "x"', "overrides = {}", "[configs.a]\njobs = 1", "corpus = 1", "configs = 1"]
)
def test_a_setting_that_does_not_exist_or_has_the_wrong_type_is_refused(tmp_path, text):
    with pytest.raises(UsageError, match=text.splitlines()[-1].split()[0]):
        settings(tmp_path, text)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_a_method_of_guard_with_its_flags_as_keywords(name):
    assert set(COMMANDS[name].flags()) <= set(inspect.signature(getattr(Guard, name)).parameters)


def test_a_printed_command_parses_back_to_the_same_options():
    arguments = RecordArguments(["a b.config", "./-c"], rev="v1", golden="it's", prune=True)
    kept = {"modes": ["train", "eval"], "overrides": {"a": "-1 + b=2"}, "epoch": 3, "values": True, "atol": 0}
    kept |= {
        "repo": ["-clone", "other"],
        "checkpoint": "a.pt",
        "package": "ourlib",
        "returnn": "pypi:1",
        "python": "old/python",
        "rtol": 0.5,
    }
    _, name, *words = shlex.split(command_line(arguments, Options(**kept, jobs=2, verbose=True)))
    texts = typer.main.get_command(app).commands[name].make_context(name, words).params
    assert RecordArguments(**flags.parse(RecordArguments, texts)) == arguments
    assert Options(**flags.parse(Options, texts)) == Options(**kept)


def test_a_printed_command_keeps_a_flag_that_overrides_the_settings_with_the_default(tmp_path):
    options = settings(tmp_path, "rtol = 0.5").stated(Options(rtol=1e-4))
    assert command_line(RecordArguments(["-c"]), options) == "shapeguard record ./-c --rtol 0.0001"


def test_numpy_scalars_are_taken_as_numbers(tmp_path):
    options = settings(tmp_path, "").stated(Options(rtol=numpy.float64(0.5), values=numpy.True_))
    assert command_line(RecordArguments(), options) == "shapeguard record --values --rtol 0.5"


@pytest.mark.parametrize("words", [["--repo", "x", "diff"], ["check"], ["diff", "--kind", "dtypes"]])
def test_a_wrong_command_line_stops_git_bisect_run(command, words):
    assert command(*words, "--git-bisect")[0] == 128


@pytest.mark.parametrize("error", [SwappedError.of("a", "b"), UntestableError("no import", "v1")])
def test_errors_can_pass_between_processes(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


@pytest.mark.parametrize(
    "wrong", [["--kind", "dtypes"], ["--jobs=0"], ["--no-such-flag"], ["--format", "pdf"], ["--rev"]]
)
def test_the_report_of_a_refused_command_has_the_exit_code_of_the_process(command, tmp_path, wrong):
    (tmp_path / "-out").mkdir()
    (tmp_path / "-out/result.json").write_text('{"exit_code": 0}')
    code, _ = command("diff", "--report", "-out", "--python", "no-such-python", *wrong)
    assert code == json.loads((tmp_path / "-out/result.json").read_text())["exit_code"] == 2
    assert "Could not finish" in (tmp_path / "-out/summary.md").read_text()


def test_a_printed_command_gives_a_shell_a_name_that_is_not_printable():
    command = command_line(RecordArguments(["caf\udce9 'a'\n.py"]), Options())
    done = subprocess.run(["bash", "-c", f'shapeguard() {{ printf %s "$2"; }}; {command}'], capture_output=True)
    assert command.isprintable() and done.stdout == b"caf\xe9 'a'\n.py"
