"""What is known of a received message, and the attribute that carries its history across copies."""

import json
import time
from dataclasses import dataclass
from typing import Any

from kombu_hermes.stores.values import Claim

#: ``{"v": 1, "crashes": 0, "redelivered": true}``, on a message that a worker put back.
HISTORY = "hermes-history"
#: ``Failure.to_bytes()``, on a message in a failed queue.
FAILURE = "hermes-failure"


@dataclass(slots=True)
class Receipt:
    """A claim's handle. Times are ``time.monotonic()``."""

    token: str
    received_at: float
    hidden_until: float
    settled: bool = False
    #: How often this copy was received before, by anyone, and neither deleted nor sent back.
    lapses: int = 0
    #: The attribute that says why it is in a failed queue.
    failure: str | None = None

    @property
    def lapsed(self) -> bool:
        return time.monotonic() > self.hidden_until


def to_claim(queue: str, message: dict[str, Any], visibility_timeout: int) -> Claim:
    failure = message.get("MessageAttributes", {}).get(FAILURE, {}).get("StringValue")
    # Whatever goes back on purpose goes as a new copy. No worker runs what is in a failed queue.
    lapses = 0 if failure else int(message["Attributes"]["ApproximateReceiveCount"]) - 1
    crashes, redelivered = _read_history(message)
    now = time.monotonic()
    receipt = Receipt(message["ReceiptHandle"], now, now + visibility_timeout, False, lapses, failure)
    return Claim(queue, message["Body"].encode(), receipt, crashes + lapses, redelivered or lapses > 0)


def history(crashes: int, redelivered: bool) -> dict[str, str]:
    if not crashes and not redelivered:
        return {}
    return {HISTORY: json.dumps({"v": 1, "crashes": crashes, "redelivered": redelivered})}


def _read_history(message: dict[str, Any]) -> tuple[int, bool]:
    try:
        fields = json.loads(message["MessageAttributes"][HISTORY]["StringValue"])
        return max(0, int(fields["crashes"])), bool(fields["redelivered"])
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
        return 0, False
