"""What the tests share: real releases, real git repositories and the real command line."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import warm_servers

ROOT = Path(__file__).parent.parent
CONFIGS = Path(__file__).parent / "configs"
SPLIT = CONFIGS / "split_feature_axis.config"

PINNED = json.loads((ROOT / "golden/_builtin/models/attention.origin").read_text())["origin"]["revision"]
# Releases around the commit that moved the feature axis of split_dims.
EARLY, BEFORE, AFTER, LATE = "1.20210915.123050", "1.20210922.141349", "1.20210922.145802", "1.20211001.101325"

GIT_ENVIRON = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_AUTHOR_NAME": "test",
    "GIT_AUTHOR_EMAIL": "test@example.org",
    "GIT_COMMITTER_NAME": "test",
    "GIT_COMMITTER_EMAIL": "test@example.org",
}


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


class Shell:
    """Runs shapeguard as a user does. With `is_warm`, a plain call uses servers that are running already."""

    def __init__(self, cwd, cache, is_warm=False):
        self.cwd, self.cache, self.is_warm = cwd, cache, is_warm

    def start(self, *args, cwd=None, env=None, program=("-m", "shapeguard"), **options):
        return subprocess.Popen(
            [sys.executable, *program, *map(str, args)],
            cwd=cwd or self.cwd,
            env={**os.environ, "SHAPEGUARD_CACHE": str(self.cache), **(env or {})},
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
        )

    def __call__(self, *args, **options):
        if self.is_warm and options.keys() <= {"cwd"} and (sockets := warm_servers.sockets_for(self.cache)):
            options |= {"program": ("-P", warm_servers.__file__, json.dumps(sockets)), "pass_fds": sockets.values()}
        process = self.start(*args, **options)
        out, err = process.communicate()
        assert "-v" in args or "Traceback" not in err, err
        return Result(process.returncode, out, err)

    def json(self, *args, **options):
        return self(*args, "--format", "json", **options)


class Repo:
    def __init__(self, path):
        self.path = path

    def git(self, *args, env=None, check=True, stdin=None):
        environ = {**os.environ, **GIT_ENVIRON, **(env or {})}
        done = subprocess.run(["git", *args], cwd=self.path, env=environ, capture_output=True, text=True, input=stdin)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def sha(self, name):
        return self.git("rev-parse", name)

    def commit(self, subject, day=None):
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-qm", subject, env=day and {"GIT_COMMITTER_DATE": f"{day}T12:00:00Z"})
        return self.sha("HEAD")

    def replace_package(self, package):
        shutil.rmtree(self.path / "returnn", ignore_errors=True)
        shutil.copytree(package, self.path / "returnn", copy_function=shutil.copyfile)

    def accept_patches(self):
        """From here on, each file in returnn/patches runs after the layer classes are defined, in their module."""
        (self.path / "returnn/patches").mkdir()
        (self.path / "returnn/patches/README").write_text("")
        with (self.path / "returnn/tf/layers/basic.py").open("a") as file:
            file.write(
                "\nimport glob, os\n"
                "for _patch in sorted(glob.glob(os.path.dirname(__file__) + '/../../patches/*.py')):\n"
                "  exec(open(_patch).read())\n"
            )
        return self.commit("Accept patches")

    def patch(self, name, source=None):
        """Add, replace or with no source remove a patch. Patches with other names merge without conflict."""
        path = self.path / f"returnn/patches/{name}.py"
        if source is None:
            path.unlink()
        else:
            path.write_text(source)
        return self.commit(f"{'Remove' if source is None else 'Write'} {name}")

    def filler(self, count=1):
        for _ in range(count):
            sha = self.patch(f"filler{self.sha('HEAD')[:8]}", "pass")
        return sha


class Library(Repo):
    """The package `mlib`, whose model has as many outputs as `mlib.model.SIZE` says."""

    MODEL = "import torch\nclass Model(torch.nn.Linear):\n    def __init__(self):\n        super().__init__(4, SIZE)\n"
    CONFIG = """#!returnn.py
{imports}
backend = "torch"
extern_data = {{"data": {{"dim": 4}}}}
def get_model(**_):
    return Model()
def forward_step(*, model, extern_data, **_):
    model(extern_data["data"].raw_tensor)
"""

    @classmethod
    def create(cls, path, *options):
        path.mkdir()
        library = cls(path)
        library.git("init", "-q", "-b", "main", *options)
        library.write({"mlib/__init__.py": "", ".gitignore": "__pycache__\n"})
        return library

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)

    def model(self, size, name="model", before=""):
        """Write a module with the model, and a config of the same name beside the repository. Return the config."""
        self.write({f"mlib/{name}.py": f"{before}\nSIZE = {size}\n{self.MODEL}"})
        return self.config(name, f"from mlib.{name} import Model")

    def config(self, name, imports):
        path = self.path.parent / f"{name}.config"
        path.write_text(self.CONFIG.format(imports=imports))
        return path

    def options(self, **more):
        return {"repo": self.path, "package": "mlib", "returnn": PINNED, "modes": ["eval"], **more}

    def flags(self):
        return ["--repo", self.path, "--package", "mlib", "--returnn", PINNED, "--mode", "eval"]


def statuses(result):
    """The status of each case of a `Diff`, by its config's name."""
    return {Path(item.config).stem: item.status for item in result.comparisons}


def with_option(layer_class, **options):
    """A patch that forces options on a layer class."""
    return (
        f"def _transform(cls, d, network, get_layer, _usual={layer_class}.transform_config_dict.__func__):\n"
        f"  _usual(cls, d, network, get_layer)\n"
        f"  d.update({options!r})\n"
        f"{layer_class}.transform_config_dict = classmethod(_transform)\n"
    )


def raising(layer_class, error):
    """A patch that breaks a layer class."""
    return f"def _init(self, **kwargs):\n  raise {error}\n{layer_class}.__init__ = _init\n"


def write_config(path, network=None, before="", extern_data=None):
    network = network or {"output": {"class": "linear", "activation": None, "n_out": 3, "from": "data"}}
    extern_data = extern_data or {"data": {"dim": 6}}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!rnn.py\n{before}\nuse_tensorflow = True\nextern_data = {extern_data}\nnetwork = {network}\n")
    return path


def tutorial_files(name):
    """The files that a tutorial tells its reader to save."""
    text = (ROOT / f"docs/tutorials/{name}.md").read_text()
    return dict(re.findall(r"Save this as `(\S+)`[^`]*```python\n(.*?)```", text, re.DOTALL))


def tree_state(folder):
    """Every file and folder, with its content."""
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def causes(changes):
    return {(item["layer"], item["kind"]) for item in changes if not item["caused_by"] and item["level"] == "change"}


def by_config(cases):
    return {Path(case["config"]).name: case for case in cases if case["mode"] == "train"}


def compare_sides(shell, texts):
    """Write configs, and compare all with themselves under another value of `side`. Return the cases by name."""
    for name, text in texts.items():
        if not (path := shell.cwd / f"{name}.config").exists():
            path.write_text(text)
    flags = ["--base", PINNED, "--rev", PINNED, "--base-set", "side=0", "--values", "--mode", "train"]
    result = shell.json("diff", ".", *flags).json
    cases = by_config(result["cases"])
    for name, case in cases.items():
        case["changes"] = [change for change in result["changes"] if change["config"] == name]
        case["run"] = lambda *more, name=name: shell("diff", name, *flags, *more)
    return {name.removesuffix(".config"): case for name, case in cases.items()}
