"""The package as pip installs it, away from the checkout and without the tests' own packages."""

import shutil
import subprocess
import sys

import pytest

from tests.manual.pages import ROOT
from tests.support.processes import free_port, require


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def commit_sources(clone):
    """A repository of the files as they are now. So a file that .gitignore hides is missed, as by a user."""
    for name in ("celery_hermes", "kombu_hermes"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".gitignore", "README.rst", "pyproject.toml", "setup.cfg"):
        shutil.copy(ROOT / name, clone)
    git = ("git", "-C", clone, "-c", "user.name=Test", "-c", "user.email=test@example.com")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-verify", "--no-gpg-sign", "--message=Sources")


def files(directory):
    paths = [path for path in directory.glob("*_hermes/**/*") if "__pycache__" not in path.parts]
    return {path.relative_to(directory) for path in paths if path.is_file()}


@pytest.mark.timeout(600)
def test_it_installs_whole_from_a_wheel_and_from_a_git_url(tmp_path):
    require("git")
    clone, python = tmp_path / "clone", tmp_path / "env" / "bin" / "python"
    commit_sources(clone)
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    [installed] = (tmp_path / "env").glob("lib/*/site-packages")
    pip = (sys.executable, "-m", "pip", "--python", python)

    # The wheel is built from the sdist, which must therefore be whole too.
    run(sys.executable, "-m", "build", "--outdir", tmp_path, clone)
    run(*pip, "install", "--no-compile", *tmp_path.glob("*.whl"))
    assert files(installed) == files(ROOT)
    shutil.copytree(ROOT / "examples" / "demo", tmp_path / "demo")
    assert "reminded of 'monthly'" in run(python, "run.py", cwd=tmp_path / "demo")

    run(*pip, "uninstall", "--yes", "kombu-hermes")
    assert files(installed) == set()
    run(*pip, "install", "--no-compile", f"git+{clone.as_uri()}")
    assert files(installed) == files(ROOT)
    command = [python, "-m", "celery", "-b", f"hermes-redis://127.0.0.1:{free_port()}", "hermes", "status"]
    assert "[redis]" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr


@pytest.mark.long
@pytest.mark.timeout(600)
def test_the_redis_extra_is_enough_to_migrate_from_stock_redis(tmp_path, redis_url):
    require("git")
    clone, python = tmp_path / "clone", tmp_path / "env" / "bin" / "python"
    commit_sources(clone)
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", f"{clone}[redis]")
    stock, celery = redis_url.replace("hermes-redis", "redis"), (python, "-m", "celery")

    run(*celery, "-b", stock, "call", "add", cwd=tmp_path)
    run(*celery, "-b", stock, "migrate", "--timeout", "1", stock, "hermes://./queues", cwd=tmp_path)

    assert len(list((tmp_path / "queues" / "celery").rglob("*.json"))) == 1
