"""A real filesystem that a test can fill: a tmpfs in a mount namespace, which ends with its process."""

import errno
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.processes import Process, require

_UNSHARE = ("unshare", "--map-root-user", "--mount")


class SmallDisk(Process):
    """``path`` leads to it from any process. PHP resolves that link itself, and so needs ``inside``."""

    def __init__(self, mount_point, megabytes=4, inodes=1000):
        require("unshare", "nsenter", "mount")
        if subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
            pytest.skip("A disk that can fill up needs user namespaces, which this machine forbids")
        mount_point.mkdir()
        options = f"size={megabytes}m,nr_inodes={inodes}"
        script = 'mount -t tmpfs -o "$1" small "$2" && echo mounted && exec sleep 7200'
        super().__init__([*_UNSHARE, "sh", "-c", script, "sh", options, mount_point], f"{mount_point}.log")
        self.wait_for_log("mounted")
        self.mount_point = mount_point
        self.path = Path(f"/proc/{self.pid}/root{mount_point}")
        self._fillers = []

    def inside(self, command):
        """The command, run where ``mount_point`` is this disk."""
        return ["nsenter", "--target", str(self.pid), "--user", "--mount", "--preserve-credentials", *command]

    def fill(self, inodes=False):
        """Use up the space that is free now, and the inodes too if asked."""
        try:
            with self._new_filler().open("wb", buffering=0) as filler:
                while True:
                    filler.write(bytes(1 << 20))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        while inodes and os.statvfs(self.path).f_favail:
            self._new_filler().touch()

    def empty(self):
        while self._fillers:
            self._fillers.pop().unlink(missing_ok=True)

    def _new_filler(self):
        self._fillers.append(self.path / f"filler-{len(self._fillers)}")
        return self._fillers[-1]
