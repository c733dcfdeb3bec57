"""The manual's pages, parsed."""

from pathlib import Path

from docutils import nodes
from docutils.core import publish_doctree

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.rst", *sorted((ROOT / "docs").glob("*.rst"))]


def parse(page):
    """Raises at the first warning."""
    return publish_doctree(page.read_text("utf-8"), str(page), settings_overrides={"halt_level": 2})


def snippet(page, name):
    """The code block with this ``:name:``."""
    [block] = [each for each in parse(ROOT / page).findall(nodes.literal_block) if name in each["names"]]
    return block.astext() + "\n"
