"""Deletes settled messages in batches, away from the event loop."""

import atexit
import logging
import os
import threading
import time
from collections import defaultdict

from kombu_hermes.errors import HermesError, StoreUnavailable
from kombu_hermes.stores.sqs.limits import MAX_BATCH
from kombu_hermes.stores.sqs.queues import Queues
from kombu_hermes.stores.sqs.receipt import Receipt

logger = logging.getLogger("kombu_hermes")

GATHER_SECONDS = 0.02
RETRY_SECONDS = 0.5
#: How long past its lease a delete is tried. SQS honours it until another worker receives the message.
PATIENCE_SECONDS = 60
#: How long a closing store waits for the last deletes.
FLUSH_SECONDS = 15.0


class Deleter:
    """Its thread lives only while there is work. A delete that never lands means one more delivery."""

    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._pending: defaultdict[str, list[Receipt]] = defaultdict(list)
        self._thread: threading.Thread | None = None
        self._closing = threading.Event()

    def add(self, name: str, receipt: Receipt) -> None:
        with self._lock:
            self._pending[name].append(receipt)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="hermes-sqs-deleter", daemon=True)
                self._thread.start()
                atexit.register(self.flush)

    def flush(self) -> None:
        """Give what is pending one last try, and wait for it."""
        if os.getpid() == self._pid and (thread := self._thread):
            self._closing.set()
            thread.join(FLUSH_SECONDS)
            if thread.is_alive():
                logger.warning("SQS does not answer, so finished messages may come again")
                atexit.unregister(self.flush)
            self._closing.clear()

    def _run(self) -> None:
        pause = GATHER_SECONDS
        while True:
            last_try = self._closing.wait(pause)
            with self._lock:
                work, self._pending = self._pending, defaultdict(list)
                if not work:
                    self._thread = None
                    atexit.unregister(self.flush)
                    return
            pause = GATHER_SECONDS
            is_reachable = True
            for name, receipts in work.items():
                if is_reachable:  # Otherwise each queue would cost a timeout.
                    receipts, is_reachable = self._delete(name, receipts)
                if again := _worth_retrying(name, receipts, last_try):
                    pause = RETRY_SECONDS
                    with self._lock:
                        self._pending[name] += again

    def _delete(self, name: str, receipts: list[Receipt]) -> tuple[list[Receipt], bool]:
        """Return the receipts that failed for a passing reason, and whether SQS answered."""
        again: list[Receipt] = []
        for start in range(0, len(receipts), MAX_BATCH):
            batch = receipts[start : start + MAX_BATCH]
            entries = [{"Id": str(index), "ReceiptHandle": each.token} for index, each in enumerate(batch)]
            try:
                response = self._queues.call("delete_message_batch", name, Entries=entries)
            except StoreUnavailable:
                return again + receipts[start:], False
            except HermesError as error:
                _warn(name, len(batch), error)
                continue
            for failed in response.get("Failed", ()):
                if failed["SenderFault"]:
                    _warn(name, 1, failed["Code"])
                else:
                    again.append(batch[int(failed["Id"])])
        return again, True


def _worth_retrying(name: str, receipts: list[Receipt], last_try: bool) -> list[Receipt]:
    oldest = time.monotonic() - PATIENCE_SECONDS
    kept = [] if last_try else [each for each in receipts if each.hidden_until > oldest]
    if len(kept) < len(receipts):
        _warn(name, len(receipts) - len(kept), "SQS is unavailable")
    return kept


def _warn(name: str, count: int, cause: object) -> None:
    logger.warning(
        "%d finished message(s) could not be deleted from %r and may come again: %s", count, name, cause
    )
