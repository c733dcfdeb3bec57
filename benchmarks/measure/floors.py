"""The least I/O that a message needs. A floor is this, added to the cost of kombu's ``memory://``."""

import os

import redis

from benchmarks.measure.meters import Invalid
from benchmarks.trial import Trial

_PADDING = b" " * 400  # About as long as a stored message.


class Files:
    def __init__(self, trial: Trial) -> None:
        for name in ("tmp", "new", "processing"):
            trial.path(f"disk/{name}").mkdir()
        self._root = str(trial.path("disk"))

    def put(self, number: int) -> None:
        temporary = f"{self._root}/tmp/{number:039}"
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        os.write(descriptor, b"%d%b" % (number, _PADDING))
        os.close(descriptor)
        os.rename(temporary, f"{self._root}/new/{number:039}")

    def take_all(self, prefetch: int) -> list[bytes]:
        bodies = []
        for name in sorted(os.listdir(f"{self._root}/new")):
            claimed = f"{self._root}/processing/{name}"
            os.rename(f"{self._root}/new/{name}", claimed)
            descriptor = os.open(claimed, os.O_RDONLY)
            bodies.append(os.read(descriptor, 4096))
            os.close(descriptor)
            os.unlink(claimed)
        return bodies


class Commands:
    def __init__(self, trial: Trial) -> None:
        self._connection = redis.Connection(host="127.0.0.1", port=trial.redis_port or 0, protocol=2)
        self._connection.connect()

    def _call(self, *command: bytes | int) -> list[bytes]:
        self._connection.send_command(*command)
        return self._connection.read_response()  # type: ignore[no-any-return]

    def put(self, number: int) -> None:
        self._call(b"SADD", b"floor", b"%d%b" % (number, _PADDING))

    def take_all(self, prefetch: int) -> list[bytes]:
        bodies = []
        while batch := self._call(b"SPOP", b"floor", prefetch):
            bodies += batch
            for _ in batch:
                self._call(b"HDEL", b"claims", b"token")  # An ack that has returned has reached the server.
        return bodies


FLOORS: dict[str, type[Files] | type[Commands]] = {"floor-disk": Files, "floor-redis": Commands}


def check(bodies: list[bytes], size: int) -> None:
    if sorted(map(int, bodies)) != list(range(size)):
        raise Invalid(f"Of {size} messages, the floor read back {len(bodies)}")
