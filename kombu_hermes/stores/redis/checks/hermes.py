"""The checks of Hermes's layouts."""

import shlex
from collections.abc import Callable, Iterator
from functools import cache, partial

from kombu_hermes.stores.checks import Checks, Finding
from kombu_hermes.stores.redis.checks import server
from kombu_hermes.stores.redis.checks.strays import ForwardQueues, StrayAdvice
from kombu_hermes.stores.redis.forward_schedules import forward_schedule
from kombu_hermes.stores.redis.layout_guard import LAYOUTS
from kombu_hermes.stores.redis.records import RedisRecords
from kombu_hermes.stores.redis.steps import Steps

#: A PHP worker that promotes at all has done so by then.
_STUCK_SECONDS = 60


def checks(runner: Steps, queues: Callable[[], list[str]]) -> Checks:
    options = runner.options
    kinds = dict.fromkeys(options.shared_queues(), options.layout)
    if options.has_schedule:
        kinds[options.schedule_key] = "zset"
    kinds |= dict.fromkeys(options.forward_schedules.values(), "zset")
    forwards = cache(partial(_forward_queues, runner, queues))
    found = server.checks(runner.client, kinds, StrayAdvice(options, kinds, forwards).advice)
    return {**found, "forward schedules": partial(_check_overdue, runner, forwards)}


def _forward_queues(runner: Steps, queues: Callable[[], list[str]]) -> ForwardQueues:
    forwarded_to = RedisRecords(runner.client).all(LAYOUTS)
    others = (queue for queue in queues() if runner.options.priority_of(queue) is None)
    schedules = {queue: forward_schedule(runner, queue) for queue in others}
    return {queue: schedule for queue, schedule in schedules.items() if schedule or queue in forwarded_to}


def _check_overdue(runner: Steps, forwards: Callable[[], ForwardQueues]) -> Iterator[Finding]:
    client = runner.client
    for queue, schedule in forwards().items():
        key = f"{runner.options.global_keyprefix}{schedule}"
        if schedule and (count := client.call(b"ZCOUNT", key, "-inf", client.now() - _STUCK_SECONDS)):
            yield Finding(
                "warning",
                f"{key}, the schedule of PHP's workers on {queue}, has overdue messages: {count:,}. "
                "RedisSetDriver in Hermes 4.1 to 5.x never takes them out.",
                f"Run: hermes replay --queue {shlex.quote(queue)} --overdue",
            )
