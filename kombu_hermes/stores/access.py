"""Gives new files and directories the owner, group and mode that let several unix users share them."""

import contextlib
import os
import stat
import sys
import time

#: A check costs system calls, so what it finds is trusted for this long.
_TRUST_SECONDS = 1.0


class Access:
    """New entries follow the directory ``model``, except where a mode is given.

    Only root can give a file away, and others only to a group of their own. What cannot be given is skipped.
    A sticky directory such as /tmp is open to all without meaning to share, so it is followed only if asked.
    """

    def __init__(
        self, model: str, dir_mode: int | None, file_mode: int | None, *, follows_sticky: bool = False
    ) -> None:
        self._model = model
        self._dir_mode = dir_mode
        self._file_mode = file_mode
        self._follows_sticky = follows_sticky
        self._status: os.stat_result | None = None
        self._new_file_mode: int | None = None
        self._files_fit = False
        self._look_at = 0.0

    def create(self, path: str, flags: int) -> int:
        """Open a file that is not there yet."""
        if time.monotonic() >= self._look_at:
            self._look()
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, self._new_file_mode or 0o666)
        if not self._files_fit:
            try:
                self._files_fit = self._give(descriptor, self._new_file_mode, self._file_mode is not None)
            except OSError:
                os.close(descriptor)
                raise
        return descriptor

    def make_directory(self, path: str) -> None:
        self._look()
        mode = self._dir_mode or (self._status and self._status.st_mode & 0o2777 | 0o700)
        os.mkdir(path, mode or 0o775)
        if sys.platform != "win32":
            # By descriptor, so that root cannot be led along a link that another user has put there.
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                self._give(descriptor, mode, self._dir_mode is not None)
            finally:
                os.close(descriptor)
        self._look_at = 0.0  # This may be the directory whose owner and mode new files copy, so look again.

    def _look(self) -> None:
        try:
            found = os.stat(self._model)
        except FileNotFoundError:
            status = None
        else:
            status = found if self._follows_sticky or not found.st_mode & stat.S_ISVTX else None
        self._status = status
        self._new_file_mode = self._file_mode or (status and status.st_mode & 0o666 | 0o600)
        self._files_fit = False
        self._look_at = time.monotonic() + _TRUST_SECONDS

    def _give(self, descriptor: int, mode: int | None, is_required: bool) -> bool:
        """Return whether the next file will need no change either."""
        if sys.platform == "win32":  # There, entries inherit their directory's access list by themselves.
            return True
        model, status, fits = self._status, os.fstat(descriptor), True
        if model:
            owner = model.st_uid if status.st_uid == 0 else status.st_uid
            fits = bool(model.st_mode & stat.S_ISGID) or model.st_gid == os.getegid()
            if (status.st_uid, status.st_gid) != (owner, model.st_gid):
                fits = not _change_owner(descriptor, owner, model.st_gid)
        # An inherited setgid bit stays: it is what keeps two users' files in one group.
        if mode and (mode := mode | status.st_mode & stat.S_ISGID) != stat.S_IMODE(status.st_mode):
            try:
                os.fchmod(descriptor, mode)
            except OSError:  # Some filesystems have no modes.
                if is_required:
                    raise
            return False
        return fits


def _change_owner(descriptor: int, owner: int, group: int) -> bool:
    """Whether anything was changed."""
    for user in (owner, -1):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, user, group)
            return True
    return False
