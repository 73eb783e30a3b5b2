"""The commands live beside a user's own `pipelines`."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from daskgmm.commands.main import COMMANDS

ROOT = Path(__file__).parents[2]


def python(folder, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def project(tmp_path):
    (tmp_path / "pipelines").mkdir()
    (tmp_path / "pipelines/train.py").write_text("print('mine')")
    return tmp_path


@pytest.mark.parametrize("command", COMMANDS)
def test_a_users_package_does_not_break_the_command(project, command):
    (project / "pipelines/__init__.py").touch()
    script = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["daskgmm"]
    code = f"import pkgutil; pkgutil.resolve_name({script!r})()"
    assert f"usage: daskgmm {command}" in python(project, "-c", code, command, "--help")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_users_folder_and_ours_both_run(project, command):
    assert python(project, "-m", "pipelines.train") == "mine\n"
    assert f"usage: daskgmm {command}" in python(project, "-m", f"pipelines.{command}", "--help")
