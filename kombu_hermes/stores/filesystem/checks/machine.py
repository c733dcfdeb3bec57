"""Checks of the filesystem under a Hermes directory."""

import errno
import os
import re
import shlex
import shutil
import stat
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from kombu_hermes.stores.checks import Checks, Finding, Level
from kombu_hermes.stores.filesystem.options import FilesystemOptions

MOUNTS = Path("/proc/self/mounts")
INOTIFY_LIMITS = Path("/proc/sys/fs/inotify")

_NETWORK = re.compile(
    r"nfs\d?|cifs|smb3|smbfs|9p|afs|ceph|lustre|gpfs|gfs2|ocfs2|virtiofs|vboxsf"
    r"|fuse\.(sshfs|glusterfs|ceph-fuse|s3fs|gcsfuse|rclone|juicefs)"
)
_SHORT_LIVED = {"tmpfs": "a reboot", "ramfs": "a reboot", "overlay": "replacing the container"}
#: The least that Linux has by default.
_USUAL_LIMITS = {"max_user_instances": 128, "max_user_watches": 8192, "max_queued_events": 16384}
_MIB = 1024 * 1024


def checks(directory: Path, options: FilesystemOptions, users: Sequence[str]) -> Checks:
    existing = next(path for path in (directory, *directory.parents) if os.path.exists(path))
    return {
        "directory": partial(_directory, directory),
        "permissions": partial(_permissions, existing if existing == directory else None, options, users),
        "filesystem": partial(_filesystem, existing),
        "disk space": partial(_space, existing),
        "inotify": partial(_inotify, existing),
    }


def _directory(directory: Path) -> Iterator[Finding]:
    try:
        is_directory = stat.S_ISDIR(directory.stat().st_mode)
    except PermissionError:
        yield Finding(
            "problem", f"This user cannot reach {directory}.", "Allow it x on each directory above."
        )
        return
    except (FileNotFoundError, NotADirectoryError):
        yield Finding(
            "problem",
            f"{directory} does not exist.",
            f"Check the URL. If it is right, run: mkdir -p {shlex.quote(str(directory))}",
        )
        return
    if not is_directory:
        yield Finding("problem", f"{directory} is not a directory.", "Check the URL.")


def _permissions(
    directory: Path | None, options: FilesystemOptions, users: Sequence[str]
) -> Iterator[Finding]:
    if sys.platform == "win32":
        yield Finding("skipped", "Windows has no unix users.")
        return
    from kombu_hermes.stores.filesystem.checks.permissions import check_permissions

    yield from check_permissions(directory, options, users)


def _filesystem(path: Path) -> Iterator[Finding]:
    if not MOUNTS.exists():
        yield Finding("skipped", "Only Linux lists its mounts.")
        return
    kinds = {}
    for line in os.fsdecode(MOUNTS.read_bytes()).split("\n")[:-1]:
        _, mount_point, kind = line.split(" ")[:3]
        kinds[Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), mount_point))] = kind
    path = path.resolve()
    kind = next((kinds[each] for each in (path, *path.parents) if each in kinds), "")
    if _NETWORK.fullmatch(kind):
        yield Finding(
            "problem",
            f"{path} is on a network filesystem ({kind}), where claims, locks and wake-ups are not reliable.",
            "Use a local disk. For several machines, go to Redis: hermes move --to-url hermes-redis://...",
        )
    elif kind in _SHORT_LIVED:
        yield Finding(
            "warning",
            f"{path} is on {kind}, so {_SHORT_LIVED[kind]} loses every message.",
            "Put the directory on a disk or a volume that lasts.",
        )


def _space(path: Path) -> Iterator[Finding]:
    fix = "Free some, or cancel old failed messages. On a full disk every publish fails."
    total, _, free = shutil.disk_usage(path)
    if free < min(total / 10, 1024 * _MIB):
        level: Level = "problem" if free < min(total / 100, 100 * _MIB) else "warning"
        yield Finding(level, f"Only {free // _MIB:,} MiB of {total // _MIB:,} MiB are free.", fix)
    if sys.platform == "win32":  # It has no inodes to run out of.
        return
    usage = os.statvfs(path)
    if usage.f_favail < min(usage.f_files / 10, 100_000):
        level = "problem" if usage.f_favail < 1000 else "warning"
        yield Finding(level, f"Only {usage.f_favail:,} inodes are free, and each message takes one.", fix)


def _inotify(path: Path) -> Iterator[Finding]:
    if sys.platform != "linux":
        yield Finding("skipped", "Only Linux has inotify. Workers here use watchdog.")
        return
    from inotify_simple import INotify, flags

    try:
        with INotify() as inotify:
            inotify.add_watch(path, flags.MOVED_TO)
    except OSError as error:
        if error.errno not in (errno.EMFILE, errno.ENOSPC):
            raise
        name = "max_user_instances" if error.errno == errno.EMFILE else "max_user_watches"
        yield Finding(
            "warning",
            f"This user has used up fs.inotify.{name}, so a new worker will poll, and wake late.",
            f"Run: sysctl -w fs.inotify.{name}={2 * int((INOTIFY_LIMITS / name).read_text())}",
        )
    for name, usual in _USUAL_LIMITS.items():
        if (limit := int((INOTIFY_LIMITS / name).read_text())) < usual:
            yield Finding(
                "warning",
                f"fs.inotify.{name} is only {limit}. Past it, workers poll or rescan.",
                f"Run: sysctl -w fs.inotify.{name}={usual}",
            )
