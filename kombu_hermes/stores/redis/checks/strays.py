"""Messages on a Redis server that lie where this configuration does not look."""

import re
import time
from collections.abc import Callable, Iterable, Iterator

from kombu_hermes.stores.checks import Finding
from kombu_hermes.stores.redis.checks.keys import SharedKeys, text
from kombu_hermes.stores.redis.client import RedisClient
from kombu_hermes.stores.redis.keys import QueueKeys, common_keys
from kombu_hermes.stores.redis.options import RedisOptions

_SEARCH_SECONDS = 5
_MOST_STRAYS = 10
_COMPANION = re.compile(rf"\{{.*\}}:({'|'.join(QueueKeys._fields)})", re.DOTALL)


#: Given a key and its Redis type, the change of settings that would make the store read it, if any.
Advice = Callable[[str, str], str | None]
#: Each forward queue, with the schedule of PHP's workers there if that is known.
ForwardQueues = dict[str, str | None]


def check_strays(client: RedisClient, keys: SharedKeys, advise: Advice) -> Iterator[Finding]:
    """One finding for each setting that would bring messages into view."""
    given: set[str] = set()
    cursor, deadline = b"0", time.monotonic() + _SEARCH_SECONDS
    while len(given) < _MOST_STRAYS:
        cursor, page = client.call("SCAN", cursor, "COUNT", 1000)
        kinds = client.pipeline([("TYPE", key) for key in page]) if page else []
        for key, kind in zip(page, map(text, kinds), strict=True):
            name = text(key)
            advice = advise(name, kind)
            if advice and advice not in given and len(given) < _MOST_STRAYS and keys.holds_messages(key):
                given.add(advice)
                problem = f"The key {name} holds messages, and this configuration does not read it."
                yield Finding("warning", problem, advice)
        if cursor == b"0":
            return
        if time.monotonic() > deadline:
            yield Finding("skipped", f"Stopped searching the keys after {_SEARCH_SECONDS} seconds.")
            return


def prefix_advice(prefix: str) -> str:
    change = f"set global_keyprefix={prefix}" if prefix else "remove the option global_keyprefix."
    return f"If those are your producers', {change}"


class StrayAdvice:
    """The advice for Hermes's layouts. No name marks a key as Hermes's, so each one is a candidate."""

    def __init__(
        self, options: RedisOptions, names: Iterable[str], forwards: Callable[[], ForwardQueues]
    ) -> None:
        self._options = options
        self._forwards = forwards
        self._names = sorted(names, key=len, reverse=True)
        self._ours = {text(key) for key in common_keys(options)[1:]}
        self._ours.update(options.global_keyprefix + name for name in self._names)

    def advice(self, key: str, kind: str) -> str | None:
        options, forwards = self._options, self._forwards()
        if kind not in ("set", "zset", "list") or key in self._ours or _COMPANION.fullmatch(key):
            return None
        name = key.removeprefix(options.global_keyprefix)
        has_prefix = key.startswith(options.global_keyprefix)
        if has_prefix and (name in forwards or name in forwards.values()):
            return None
        if kind == "zset" and has_prefix and options.has_schedule and forwards and not any(forwards.values()):
            queue = min(forwards, key=len)  # PHP's priority 100 usually has the name with no suffix.
            return (
                f"If it is the schedule of PHP's workers on {queue}, set forward_schedules={queue}:{name}. "
                "Then replay --overdue releases what is due."
            )
        if known := next(filter(key.endswith, self._names), None):
            return prefix_advice(key.removesuffix(known))
        start = "If those are your producers', " + ("" if has_prefix else "correct global_keyprefix, and ")
        as_queue = f"add {name} to the option priorities, under PHP's number for it"
        if kind != options.layout:
            as_queue += f", and set layout={kind}"
        if kind != "zset":
            return f"{start}{as_queue}."
        return (
            f"{start}{as_queue}. If it is their schedule, set only schedule_key={name}. "
            "If it is the schedule of PHP's workers on a forward queue, set only forward_schedules."
        )
