"""Paths in URLs. A relative one is fixed once, since a task may change the working directory."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

#: The transport option that says where a relative path starts.
DIRECTORY = "working_directory"

_RELATIVE = re.compile(r"hermes://\.|sqlite[+\w]*:///(?!/)")


def working_directory() -> str:
    """Empty if it has been deleted, which matters only to a relative path."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


def is_unfixed(url: str, options: Mapping[str, Any]) -> bool:
    """Whether these settings hold a relative path, and do not say where it starts."""
    if options.get(DIRECTORY) or f"{DIRECTORY}=" in url:
        return False
    return _RELATIVE.search(unquote(f"{url} {options.get('database_url')}")) is not None


def fixed(url: str, options: Mapping[str, Any], directory: str = "") -> dict[str, Any]:
    """The options, with any relative path made to start at ``directory``, or else at the present one."""
    return (
        {**options, DIRECTORY: directory or working_directory()} if is_unfixed(url, options) else {**options}
    )


def absolute(path: str, directory: str) -> str:
    return os.path.abspath(os.path.join(directory, path))


def inode_of(path: str) -> int | None:
    """It changes when the file is swapped for another, as for a restored backup."""
    try:
        return os.stat(path).st_ino
    except OSError:
        return None
