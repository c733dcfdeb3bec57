"""Whether every unix user that shares a Hermes directory can use all of it."""

import contextlib
import itertools
import os
import pwd
import shlex
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kombu_hermes.errors import UsageError
from kombu_hermes.stores.checks import SAMPLE, Finding
from kombu_hermes.stores.filesystem.options import FilesystemOptions

#: A message lies three levels down, and a record under .kombu/ four.
_DEPTH = 4
_EVERYTHING = os.R_OK | os.W_OK | os.X_OK


class User(NamedTuple):
    """A unix user, with its groups."""

    name: str
    uid: int
    groups: frozenset[int]

    def may(self, access: int, status: os.stat_result) -> bool:
        shift = 6 if status.st_uid == self.uid else 3 if status.st_gid in self.groups else 0
        return (status.st_mode >> shift) & access == access


def check_permissions(
    directory: Path | None, options: FilesystemOptions, named: Sequence[str]
) -> Iterator[Finding]:
    """Judge for the named users, whoever owns something there, and ourselves. Root can do anything."""
    users = {user.uid: user for user in map(_named_user, named)}
    if directory is None:
        yield Finding("skipped", "There is no directory to check.")
        return
    directory = directory.resolve()
    entries = {directory: directory.stat(), **dict(_walk(directory, _DEPTH))}
    owners = {status.st_uid for status in entries.values()}
    for uid in (owners | {os.geteuid()}) - users.keys():
        users[uid] = _user(uid, {status.st_gid for status in entries.values() if status.st_uid == uid})

    place = shlex.quote(str(directory))
    obstacles = {user.name: _obstacle(user, directory, entries) for user in users.values() if user.uid}
    for name, obstacle in obstacles.items():
        if obstacle:
            yield Finding(
                "problem",
                f"The user {name} cannot {obstacle}.",
                "Put both users in one group. If dir_mode, file_mode or another program's umask shuts "
                f"that group out, change it. Then run: chgrp -R GROUP {place} && "
                f"chmod -R g+rwX,-t {place} && find {place} -type d -exec chmod g+s {{}} +",
            )
    sharers = sorted(user.name for user in users.values() if user.uid in owners or user.name in named)
    # New entries follow the directory's own mode, unless it is sticky: see access.py.
    follows_umask = entries[directory].st_mode & stat.S_ISVTX and not (options.dir_mode and options.file_mode)
    if len(sharers) > 1 and follows_umask and not any(obstacles.values()):
        yield Finding(
            "warning",
            f"{' and '.join(sharers)} share the directory, but it is sticky, "
            "so what is made there next follows the umask.",
            "Give the queues a directory that belongs to a group of both users, and has the mode 2770.",
        )


def _obstacle(user: User, directory: Path, entries: dict[Path, os.stat_result]) -> str | None:
    for parent in reversed(directory.parents):
        if not user.may(os.X_OK, parent.stat()) and not _has_acl(parent):
            return f"pass through {_describe(parent, parent.stat())}, which needs chmod o+x or a shared group"
    for path, status in entries.items():
        if not stat.S_ISDIR(status.st_mode):
            if not user.may(os.R_OK, status) and not _has_acl(path):
                return f"read {_describe(path, status)}"
        elif not user.may(_EVERYTHING, status) and not _has_acl(path):
            return f"write in {_describe(path, status)}"
        elif status.st_mode & stat.S_ISVTX and status.st_uid != user.uid and path != directory:
            return f"claim another user's files in {_describe(path, status)}, which is sticky"
    return None


def _walk(directory: Path, depth: int) -> Iterator[tuple[Path, os.stat_result]]:
    """A sample of each directory. What vanishes was claimed, and what is closed to us is reported anyway."""
    found = []
    with contextlib.suppress(FileNotFoundError, PermissionError), os.scandir(directory) as listing:
        for entry in itertools.islice(listing, SAMPLE):
            with contextlib.suppress(FileNotFoundError):
                if entry.name != "lost+found":
                    found.append((Path(entry.path), entry.stat()))
    for path, status in sorted(found):
        yield path, status
        if stat.S_ISDIR(status.st_mode) and depth > 1:
            yield from _walk(path, depth - 1)


def _has_acl(path: Path) -> bool:
    """Then the mode bits do not tell who may do what."""
    try:
        return hasattr(os, "listxattr") and "system.posix_acl_access" in os.listxattr(path)
    except OSError:
        return False


def _describe(path: Path, status: os.stat_result) -> str:
    return f"{path} (owner {_user(status.st_uid, set()).name}, mode {stat.S_IMODE(status.st_mode):04o})"


def _named_user(name: str) -> User:
    try:
        return _user(pwd.getpwnam(name).pw_uid, set())
    except KeyError:
        raise UsageError(f"There is no unix user {name!r}.") from None


def _user(uid: int, groups_seen: set[int]) -> User:
    try:
        account = pwd.getpwuid(uid)
    except KeyError:  # As for a user of another container.
        name, groups = f"#{uid}", groups_seen
    else:
        name, groups = account.pw_name, set(os.getgrouplist(account.pw_name, account.pw_gid))
    if uid == os.geteuid():
        groups = {os.getegid(), *os.getgroups()}
    return User(name, uid, frozenset(groups))
