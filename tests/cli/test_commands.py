"""Commands that need no Ray."""

import json
import subprocess
import sys
import zipfile
from io import BytesIO

import pytest

from tests.stack.running import environment, theotune
from tests.verdict.synthetic import NASTY
from theotune import display, specs
from theotune.bundle import bundle
from theotune_spaces.problems import SpecError


def test_check_prints_the_plan_and_starts_nothing(tmp_path):
    checked = json.loads(theotune(tmp_path / "home", "check", "digits", "--json").stdout)
    assert (checked["plan"]["trials"], checked["spec"]["task"]["name"]) == (8 * 15, "digits")
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize("command", ["check", "run", "submit"])
def test_mistakes_are_refused_before_anything_starts(tmp_path, command):
    (tmp_path / "spec.yaml").write_text("task: digts\noptimizers: {adam: {lr: 0}}")
    done = theotune(tmp_path / "home", command, tmp_path / "spec.yaml", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "did you mean 'digits'" in done.stderr and "optimizers.adam.lr" in done.stderr
    assert not (tmp_path / "home").exists()


def test_a_wrong_name_gets_the_nearest_preset(tmp_path):
    assert "did you mean 'digits'" in theotune(tmp_path, "check", "digit", check=False).stderr


def test_with_no_service_running_the_stored_experiments_still_open(tmp_path):
    spec = json.dumps({"name": NASTY, "extends": "toy"})
    id = theotune(tmp_path, "submit", "-", input=spec).stdout.strip()
    ascii_only = environment(tmp_path, LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert NASTY in theotune(tmp_path, "list", env=ascii_only, encoding="utf-8").stdout
    assert theotune(tmp_path, "cancel", id).stdout == "cancelled\n"
    theotune(tmp_path, "export", id, "-o", tmp_path / "table.tex")
    assert r"\begin{table}" in (tmp_path / "table.tex").read_text()
    assert theotune(tmp_path, "token").stdout.strip() == (tmp_path / "token").read_text()
    missing = theotune(tmp_path, "show", "nothing", check=False)
    assert (missing.returncode, missing.stderr) == (1, "Error: There is no experiment 'nothing'.\n")


def test_the_quick_commands_load_no_heavy_library():
    script = "import sys, theotune.cli, theotune.specs, theotune.stack; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"torch", "ray", "mlflow", "fastapi", "sqlalchemy", "numpy"}


def test_control_sequences_do_not_reach_the_terminal():
    assert display.inert("a\x1b]0;title\x07\x9b2J\n") == "a�]0;title��2J\n"


def test_a_bundle_holds_the_code_and_changes_only_with_it(tmp_path):
    files = ["mine.py", "pkg/part.py", "data/x.csv", "notes.txt", ".git/h.py", "env/pyvenv.cfg", "env/lib.py"]
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    spec, _ = specs.load({"task": "mine:task", "optimizers": ["sgd"], "include": ["data"]})
    first = bundle(spec, tmp_path)
    assert zipfile.ZipFile(BytesIO(first)).namelist() == ["data/x.csv", "mine.py", "pkg/part.py"]
    (tmp_path / "notes.txt").write_text("edited")
    (tmp_path / "mine.py").touch()
    assert bundle(spec, tmp_path) == first
    (tmp_path / "data/x.csv").write_text("edited")
    assert bundle(spec, tmp_path) != first
    with pytest.raises(SpecError, match="matches no file"):
        bundle(spec.model_copy(update={"include": ["*.npy"]}), tmp_path)
    assert bundle(specs.load("digits")[0], tmp_path) is None


@pytest.mark.parametrize("home", ["state", "deep/state", "."])
@pytest.mark.parametrize("include", [[], ["**/*"], ["*"]])
def test_a_home_in_the_specs_folder_is_not_uploaded(tmp_path, monkeypatch, home, include):
    monkeypatch.setenv("THEOTUNE_HOME", str(tmp_path / home))
    spec, _ = specs.load({"task": "mine:task", "optimizers": ["sgd"], "include": include})
    (tmp_path / "mine.py").touch()
    before = bundle(spec, tmp_path)
    state = ["token", "theotune.db", "files/incoming/x", "cache/code-1/mine.py"]
    state.append("theotune-environments/1.json")
    for name in [f"{folder}/{name}" for folder in (home, "an-earlier-home") for name in state]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("secret")
    (tmp_path / "link.py").symlink_to(tmp_path / home / "token")
    assert bundle(spec, tmp_path) == before
