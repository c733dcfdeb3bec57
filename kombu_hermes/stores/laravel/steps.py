"""The scripts: one for each step in a job's life."""

from kombu_hermes.stores.redis.scripts import BASICS, Script


def _load(*names: str) -> Script:
    return Script.load("kombu_hermes.stores.laravel", "common", *names, preamble=BASICS)


def _load_for_horizon(*names: str) -> Script:
    return Script.load("kombu_hermes.stores.laravel", *(f"horizon_{name}" for name in names), preamble=BASICS)


BLOCK = _load("block")
CLAIM = _load("migrate", "reserve", "claim")
CLAIM.resent = _load("migrate", "reserve", "reclaim", "claim")
COUNTS = _load("counts")
DECLARE = _load("declare")
FIND_MARK = _load("find_mark")
FORWARD = _load("forward")
MAINTAIN = _load("migrate", "maintain")
PICK = _load("pick")
PURGE = _load("purge")
PUT = _load("put")
PUT_FAILED = _load("put_failed")
RELEASE = _load("release")
RENEW = _load("renew")
REPLACE = _load("replace")
SEIZE = _load("reserve", "seize")
UNBLOCK = _load("unblock")

HORIZON_COMPLETED = _load_for_horizon("common", "completed")
HORIZON_FAILED = _load_for_horizon("common", "failed")
HORIZON_PUSHED = _load_for_horizon("common", "pushed")
HORIZON_RELEASED = _load_for_horizon("common", "released")
HORIZON_REMOVED = _load_for_horizon("common", "removed")
HORIZON_RESERVED = _load_for_horizon("common", "reserved")
HORIZON_RETRIED = _load_for_horizon("retried")
