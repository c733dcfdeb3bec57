"""What a limited task's run has to do in the pool."""

import contextlib
from dataclasses import dataclass
from typing import Any

from celery_hermes.brokers import brokers_of
from celery_hermes.limits import turns, unique
from celery_hermes.limits.turns import Pace
from kombu_hermes.errors import StoreError


@dataclass(frozen=True)
class LimitedRun:
    """The rates and the unique key of one delivery."""

    id: str
    paces: tuple[Pace, ...]
    unique_key: str | None
    is_unique_until_start: bool

    def start(self, app: Any) -> bool:
        """False if the message has to go back to its queue."""
        try:
            if not all(turns.sleep_until_start(brokers_of(app).live().records, each) for each in self.paces):
                return False
            if self.unique_key and self.is_unique_until_start:
                unique.free(brokers_of(app).live().records, self.unique_key, self.id)
        except StoreError:
            return False
        return True

    def finish(self, app: Any) -> None:
        """This comes before the result is stored, so that whoever waits for it can send the task again."""
        if self.unique_key and not self.is_unique_until_start:
            with contextlib.suppress(StoreError):  # The key counts for nothing once its message has gone.
                unique.free(brokers_of(app).live().records, self.unique_key, self.id)
