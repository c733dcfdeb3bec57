"""Sphinx's settings for the manual. ``make docs`` builds it."""

import importlib.metadata
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

project = "kombu-hermes"
release = version = importlib.metadata.version(project)

extensions = ["sphinx.ext.autodoc", "sphinx_click", "page_links"]
exclude_patterns = ["_build"]
highlight_language = "text"
smartquotes = False  # It would turn the two hyphens of a flag into a dash.

autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
