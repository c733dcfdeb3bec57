"""The schedule that PHP's workers keep for a forward queue.

Their retries wait there. No Python worker promotes them, but they are the queue's delayed messages: they
can be counted, listed, released and removed like any others.
"""

import dataclasses

from kombu_hermes.options import DEFAULT_PRIORITY
from kombu_hermes.stores.redis.samples import holds_messages
from kombu_hermes.stores.redis.steps import Steps
from kombu_hermes.stores.values import TRANSIENT_PREFIX

USUAL_SUFFIX = "_schedule"


def forward_schedule(runner: Steps, queue: str) -> str | None:
    """The key that ``forward_schedules`` names, or else ``<queue>_schedule`` if that holds messages."""
    options = runner.options
    if named := options.forward_schedules.get(queue):
        return named
    guess = queue + USUAL_SUFFIX
    if (
        not (options.has_schedule and options.priorities)
        or options.priority_of(queue) is not None
        or queue.startswith(TRANSIENT_PREFIX)
        or guess in (options.schedule_key, *options.priorities.values(), *options.forward_schedules.values())
    ):
        return None
    return guess if holds_messages(runner.client, options.global_keyprefix + guess, "zset") else None


def steps_for(runner: Steps, queue: str) -> Steps:
    """The steps that see this queue's delayed messages. For a forward queue, that is as PHP's workers do."""
    if (schedule := forward_schedule(runner, queue)) is None:
        return runner
    as_php = dataclasses.replace(
        runner.options, priorities={DEFAULT_PRIORITY: queue}, schedule_key=schedule, forward_schedules={}
    )
    return Steps(runner.client, as_php)
