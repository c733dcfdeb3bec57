"""Long polling, in one thread for each watched queue.

A poller makes one request each time the consumer asks, for no more than was asked. What the consumer
then leaves untaken goes back to the queue, well before its lease ends.
"""

import logging
import threading
import time

from kombu_hermes.errors import StoreUnavailable
from kombu_hermes.stores.bell import Bell
from kombu_hermes.stores.sqs.messages import Messages
from kombu_hermes.stores.sqs.options import SqsOptions
from kombu_hermes.stores.values import Claim

logger = logging.getLogger("kombu_hermes")

HOLD_SECONDS = 2.0
#: How long a queue that nobody polls is still taken to be empty.
DRY_SECONDS = 0.2


class SqsPoller:
    """Receives from one queue when asked, and rings the bell when it has messages."""

    def __init__(self, queue: str, messages: Messages, options: SqsOptions, bell: Bell) -> None:
        self._queue = queue
        self._messages = messages
        self._options = options
        self._bell = bell
        self._changed = threading.Condition()
        self._wanted = 0
        self._held: list[Claim] = []
        self._held_until = 0.0
        self._error: Exception | None = None
        self._offline = False
        self._stopped = False
        #: The last request found nothing, so queues of a lower priority may have their turn.
        self.dry = False
        self.thread = threading.Thread(target=self._run, name=f"hermes-sqs-{queue}", daemon=True)
        self.thread.start()

    def take(self, limit: int) -> list[Claim]:
        """Hand over what has arrived, and ask for the rest. Never waits."""
        with self._changed:
            if error := self._error:
                self._error = None
                raise error
            taken = self._held[:limit] if time.monotonic() < self._held_until else []
            del self._held[: len(taken)]
            self._wanted = limit - len(taken)
            self._changed.notify()
            return taken

    def stop(self) -> None:
        """The bell is not rung after this. The thread ends once its request has."""
        with self._changed:
            self._stopped = True
            self._changed.notify()

    def _run(self) -> None:
        while limit := self._wait_until_asked():
            # Right after a message, a quick look tells lower queues without delay whether it is their turn.
            wait = self._options.wait_time_seconds if self.dry else 0
            error = None
            try:
                claims = self._receive(limit, wait)
            except Exception as caught:
                claims, error = [], caught
            self._messages.give_back(self._offer(claims, error))
            if self.dry and (error or self._offline or not self._options.wait_time_seconds):
                with self._changed:
                    self._changed.wait_for(lambda: self._stopped, self._options.polling_interval)

    def _wait_until_asked(self) -> int:
        with self._changed:
            if not self._changed.wait_for(lambda: self._wanted or self._stopped, DRY_SECONDS):
                self.dry = False
                self._changed.wait_for(lambda: self._wanted or self._stopped)
            return 0 if self._stopped else self._wanted

    def _receive(self, limit: int, wait: int) -> list[Claim]:
        # There is no connection to restore, and a reconnecting worker would give up the messages it holds.
        try:
            claims = self._messages.receive(self._queue, limit, wait)
        except StoreUnavailable as error:
            if not self._offline:
                logger.warning("Cannot poll %r, and will keep trying: %s", self._queue, error)
            self._offline = True
            return []
        if self._offline:
            logger.warning("Polling %r works again", self._queue)
        self._offline = False
        return claims

    def _offer(self, claims: list[Claim], error: Exception | None) -> list[Claim]:
        """Wake the consumer, and return what it does not take in time."""
        with self._changed:
            if self._stopped:
                return claims
            hold = min(HOLD_SECONDS, self._options.visibility_timeout / 3)
            self._held, self._held_until = claims, time.monotonic() + hold
            self.dry, self._error, self._wanted = not claims, error, 0
            self._bell.ring()
            self._changed.wait_for(lambda: not self._held or self._stopped, hold)
            untaken, self._held = self._held, []
            return untaken
