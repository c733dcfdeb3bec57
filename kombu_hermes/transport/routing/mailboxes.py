"""A worker's queue for remote control. kombu names it after the node, but it belongs to one connection.

Otherwise two workers of one name would take each other's commands, and a successor would obey old ones.
"""

import os
import socket
import uuid
from collections.abc import Iterable


def is_mailbox(queue: str) -> bool:
    return queue.endswith(".pidbox") and queue.split(".")[-3:-2] != ["reply"]


def new_suffix() -> str:
    return f"#{socket.gethostname()}#{os.getpid()}#{uuid.uuid4().hex[:12]}"


def count_namesakes(queue: str, others: Iterable[str]) -> int:
    """How many of these queues are mailboxes of the same name, whose process is not known to have ended."""
    suffixes = [each.removeprefix(queue + "#").split("#") for each in others if each.startswith(queue + "#")]
    return sum(not _has_ended(*suffix[:2]) for suffix in suffixes if len(suffix) == 3)


def _has_ended(host: str, pid: str) -> bool:
    # On Windows, signal 0 is Ctrl-C, so it cannot test whether a process lives.
    if host != socket.gethostname() or os.name != "posix" or not pid.isdecimal():
        return False
    try:
        os.kill(int(pid), 0)
    except (ProcessLookupError, OverflowError):
        return True
    except PermissionError:
        return False
    return int(pid) == os.getpid()  # A restarted container gives its worker the same process id again.
