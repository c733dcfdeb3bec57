"""A Failure as the text that Laravel keeps for an exception.

PHP's tools show the reason and the traceback. A last line holds the rest::

    kombu-hermes {"v": 1, "reason_length": 16, "failed_at": 1798522415.2, "expires_at": null}
"""

import contextlib
import json

from kombu_hermes.stores.values import Failure

_LAST_LINE = "\n\nkombu-hermes "


def readable(failure: Failure) -> str:
    return _storable(failure.reason + ("" if failure.traceback is None else f"\n{failure.traceback}"))


def write(failure: Failure) -> str:
    rest = {
        "v": 1,
        "reason_length": len(_storable(failure.reason)),
        "failed_at": failure.failed_at,
        "expires_at": failure.expires_at,
    }
    return readable(failure) + _LAST_LINE + json.dumps(rest)


def read(text: str, failed_at: float) -> Failure:
    """Of what PHP wrote, the first line is the reason."""
    head, _, last = text.rpartition(_LAST_LINE)
    with contextlib.suppress(LookupError, TypeError, ValueError):
        rest = json.loads(last)
        end = rest["reason_length"]
        traceback = head[end + 1 :] if len(head) > end else None
        return Failure(head[:end], traceback, float(rest["failed_at"]), rest["expires_at"])
    reason, _, traceback = text.partition("\n")
    return Failure(reason, traceback or None, failed_at)


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
