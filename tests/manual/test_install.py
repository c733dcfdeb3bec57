"""The package as pip installs it, away from the checkout and with none of the extras."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.manual.pages import ROOT
from tests.support.processes import require


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(directory):
    """Through the sdist, which must therefore be whole too."""
    run(sys.executable, "-m", "build", "--outdir", directory, ROOT)
    [built] = directory.glob("*.whl")
    sources = {str(path.relative_to(ROOT)) for path in ROOT.glob("*_hermes/**/*.*")}
    needed = {name for name in sources if name.endswith((".py", ".lua", "py.typed"))}
    assert needed <= set(zipfile.ZipFile(built).namelist())
    return built


def git_url(directory):
    require("git")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_runs_the_demo(tmp_path, source):
    python = tmp_path / "env" / "bin" / "python"
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(python, "-m", "pip", "install", source(tmp_path))
    shutil.copytree(ROOT / "examples" / "demo", tmp_path / "demo")

    assert "reminded of 'monthly'" in run(python, "run.py", cwd=tmp_path / "demo")
    command = [python, "-m", "celery", "-b", "hermes-redis://127.0.0.1:1", "hermes", "status"]
    assert "[redis]" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
