"""The options and the URL of a Hermes directory."""

import functools
import os
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from kombu_hermes.errors import ConfigurationError
from kombu_hermes.options import Options, flag, option
from kombu_hermes.stores.filesystem import names


def _mode(owner_needs: int, value: Any) -> int:
    mode = int(value, 8) if isinstance(value, str) else value
    if type(mode) is not int or not 0 <= mode <= 0o7777 or mode & owner_needs != owner_needs:
        raise ValueError(
            f"expected an octal mode that includes {owner_needs:#o}, such as {owner_needs // 8 * 9:#o}"
        )
    return mode


@dataclass(frozen=True)
class FilesystemOptions(Options):
    fsync: bool = option(False, flag)
    dir_mode: int | None = option(None, functools.partial(_mode, 0o700))
    file_mode: int | None = option(None, functools.partial(_mode, 0o600))

    def check_php_queue(self, queue: str, setting: str) -> None:
        if not names.is_hermes_queue(queue):
            raise ConfigurationError(
                f"Bad value for {setting}: PHP cannot use the queue name {queue!r}. "
                "Use letters, digits, '_', '-' and, after the first character, '.'"
            )


def root_of(url: str) -> str:
    path = unquote(url.partition("://")[2])
    if path.partition("/")[0] not in ("", ".", "..") or not path or "\0" in path:
        raise ConfigurationError(
            f"{url!r} names no directory. Write hermes:///absolute/dir or hermes://./relative/dir"
        )
    return os.path.abspath(path)
