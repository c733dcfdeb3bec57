"""Acks that wait a moment, so that a backlog of quick jobs does not cost a commit for each."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator

import sqlalchemy as sa

from kombu_hermes.stores.laravel_app.sql.database import Database
from kombu_hermes.stores.laravel_sql.rows import Rows
from kombu_hermes.stores.values import Claim


class WaitingAcks:
    """They go with the next claim, or the next poll. If the worker dies first, those jobs run again."""

    def __init__(self, home: Callable[[str], Rows]) -> None:
        self._home = home
        self._claims: deque[Claim] = deque()
        self.add = self._claims.append

    @contextlib.contextmanager
    def taken(self) -> Iterator[Callable[[sa.Connection], None]]:
        """Give what deletes the waiting rows. If the block raises, they wait again."""
        claims: list[Claim] = []
        with contextlib.suppress(IndexError):  # Another thread may take some of them.
            for _ in range(len(self._claims)):
                claims.append(self._claims.popleft())

        def delete(connection: sa.Connection) -> None:
            for queue in {claim.queue for claim in claims}:
                self._home(queue).delete(connection, [claim for claim in claims if claim.queue == queue])

        try:
            yield delete
        except BaseException:
            self._claims.extend(claims)
            raise

    def flush(self, database: Database) -> None:
        if self._claims:
            with self.taken() as delete:
                database.run(delete)
