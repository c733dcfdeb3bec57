"""The options and the URL of a Hermes directory."""

import functools
import os
import re
import warnings
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from kombu_hermes import paths
from kombu_hermes.errors import ConfigurationError, UnknownOptionWarning
from kombu_hermes.options import Options, flag, option
from kombu_hermes.stores.filesystem import names, system


def _mode(owner_needs: int, value: Any) -> int:
    mode = int(value, 8) if isinstance(value, str) else value
    if type(mode) is not int or not 0 <= mode <= 0o7777 or mode & owner_needs != owner_needs:
        raise ValueError(
            f"expected an octal mode that includes {owner_needs:#o}, such as {owner_needs // 8 * 9:#o}"
        )
    return mode


@dataclass(frozen=True)
class FilesystemOptions(Options):
    """The options of ``hermes://``."""

    fsync: bool = option(False, flag)
    dir_mode: int | None = option(None, functools.partial(_mode, 0o700))
    file_mode: int | None = option(None, functools.partial(_mode, 0o600))

    def __post_init__(self) -> None:
        if system.IS_WINDOWS and (self.dir_mode or self.file_mode):
            text = "Windows has no dir_mode or file_mode. New files inherit the directory's access list"
            warnings.warn(text, UnknownOptionWarning, stacklevel=2)

    def check_php_queue(self, queue: str, setting: str) -> None:
        if not names.is_hermes_queue(queue):
            raise ConfigurationError(
                f"Bad value for {setting}: PHP cannot use the queue name {queue!r}. "
                "Use letters, digits, '_', '-' and, after the first character, '.'"
            )


def root_of(url: str, directory: str = "") -> str:
    """The absolute path, with forward slashes on every system."""
    path = unquote(url.partition("://")[2])
    drive = None
    if system.IS_WINDOWS:
        path = path.replace("\\", "/")
        drive = re.match("/?([A-Za-z]:/.*)", path)
    if drive:
        path = drive[1]
    if not (drive or path.partition("/")[0] in ("", ".", "..")) or not path or "\0" in path:
        example = "C:/absolute/dir" if system.IS_WINDOWS else "absolute/dir"
        raise ConfigurationError(
            f"{url!r} names no directory. Write hermes:///{example} or hermes://./relative/dir"
        )
    return paths.absolute(path, directory).replace(os.sep, "/")
