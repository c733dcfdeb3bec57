"""The manual's pages, parsed without Sphinx, and their examples run as a reader would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

from docutils import nodes
from docutils.core import publish_doctree

from tests.support.project import ENVIRONMENT

ROOT = Path(__file__).parents[2]
MANUAL = sorted((ROOT / "docs").glob("*.rst"))


def parse(page, strict=False):
    """With ``strict``, it raises at the first warning. Without, it passes over Sphinx's own directives."""
    levels = {"halt_level": 2} if strict else {"halt_level": 5, "report_level": 5}
    return publish_doctree(page.read_text("utf-8"), str(page), settings_overrides=levels)


def snippet(page, name, replacing=None):
    """The code block with this ``:name:``. ``replacing`` maps its paths and hosts to the test's own."""
    [block] = [each for each in parse(ROOT / page).findall(nodes.literal_block) if name in each["names"]]
    text = block.astext() + "\n"
    for shown, own in (replacing or {}).items():
        text = text.replace(shown, own)
    return text


def shell(project, command):
    """Run a command line in the project, with the tests' own ``python`` and ``celery``, for its output."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | ENVIRONMENT | {"PATH": path}
    done = subprocess.run(
        command, shell=True, cwd=project.path, env=environment, capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stderr + done.stdout


def play(project, page, name, before_last=lambda: None, replacing=None):
    """Run each command of a console block. It must print the lines shown, where … stands for any text."""
    steps = re.split(r"^\$ ", snippet(page, name, replacing), flags=re.MULTILINE)[1:]
    for step in steps:
        if step is steps[-1]:
            before_last()
        command, *shown = step.splitlines()
        printed = [" ".join(line.split()) for line in shell(project, command).splitlines()]
        assert len(printed) == len(shown), (command, printed)
        for line in shown:
            pattern = ".*".join(re.escape(" ".join(part.split())) for part in line.split("…"))
            assert any(re.fullmatch(pattern, each) for each in printed), (command, line, printed)
