"""Moving messages to another queue or broker."""

import dataclasses
from collections.abc import Mapping, Sequence

from celery_hermes.operations.changes import Plan, Steps, noting_removals
from celery_hermes.operations.chords import ChordNotice
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.errors import OperationError
from celery_hermes.operations.filters import Filter
from celery_hermes.operations.messages import count
from celery_hermes.operations.selection import Selection
from celery_hermes.operations.text import plural
from celery_hermes.operations.transfer import Transfer
from kombu_hermes.broker import Broker
from kombu_hermes.errors import NotSupported
from kombu_hermes.stores.values import FAILED_SUFFIX, State, Stored, failed_queue
from kombu_hermes.urls import hide_password, split_query


def plan_move(
    deployment: Deployment, wanted: Filter, to_queue: str | None, to_url: str | None, *, recover: bool = False
) -> Plan:
    """With ``recover``, what dead workers held is returned first, and so counted too."""
    source, queues = deployment.broker, deployment.queues(wanted.queues)
    if source.store.capabilities.fails_to_queue and not wanted.queues:
        # Moved as a queue, these would turn into ready messages.
        queues = [queue for queue in queues if not queue.endswith(FAILED_SUFFIX)]
    target = _open_target(deployment, to_url) if to_url and to_url != source.url else source
    if not target.store.capabilities.is_made_on_use:  # A dry run must not make it.
        target.store.connect()
    same_store = source is target or source.store.is_same_as(target.store)
    routes = {queue: to_queue or _counterpart(source, target, queue) for queue in queues}
    if same_store:
        if to_queue and not wanted.queues and len(queues) > 1:
            queues = [queue for queue in queues if queue != to_queue]
        for queue in queues:
            if routes[queue] == queue:
                raise OperationError(f"That would move {queue!r} onto itself.")

    if recover:
        source.store.maintain(queues)
    selection = None if source.store.browser is None else Selection(deployment, queues, wanted)
    counts = selection.counts if selection else _count_blindly(deployment, queues, wanted)
    known = {queue: _checked(source, queue, routes[queue]) for queue, _ in counts}
    transfer = Transfer(source, target, known, same_store, deployment.warn, deployment.revoked_ids)
    is_failed_queue = source.store.capabilities.fails_to_queue and target is source
    replays = {queue for queue, route in known.items() if is_failed_queue and queue == failed_queue(route)}
    for queue in known:
        if queue not in replays and not transfer.keeps_bytes(queue):
            deployment.warn(
                f"Bodies from {queue} will be rewritten in another format, without what only PHP reads."
            )
    for route in () if target.store.capabilities.php_reads_any_queue else dict.fromkeys(known.values()):
        if route != "celery" and target.options.priority_of(route) is None:
            deployment.warn(
                f"{route} is not in the target's priorities, so it is a queue of Celery's own, not PHP's."
            )
    where = "" if target is source else f" on {hide_password(split_query(target.url)[0])}"
    return Plan(
        counts,
        noting_removals(deployment, transfer.by_browsing(selection.take_with_pauses()))
        if selection
        else _claiming(deployment, transfer, counts, replays),
        wanted.ids,
        selection.missing_ids if selection else (),
        {queue: name + where for queue, name in known.items()},
        transfer.may_stop,
    )


def plan_requeue(deployment: Deployment, wanted: Filter) -> Plan:
    """Replay one queue's failed messages, on a store that keeps them in a queue and cannot show them."""
    if len(wanted.queues) != 1 or wanted.keys:
        raise OperationError("On this transport, failed messages are replayed one whole queue at a time.")
    [queue] = wanted.queues
    whole = dataclasses.replace(wanted, queues=[failed_queue(queue)], states_given=False, until=None)
    return plan_move(deployment, whole, queue, None)


def warn_of_messages_in_flight(deployment: Deployment, wanted: Filter, to_queue: str | None) -> None:
    """After a move of whole queues, say what it could not take."""
    source = deployment.broker
    if source.store.browser and not wanted.reads_bodies:
        queues = [queue for queue in deployment.queues(wanted.queues) if wanted.queues or queue != to_queue]
        if busy := count(source, queues, [State.IN_FLIGHT]):
            advice = "If no worker is running there, move with --recover."
            deployment.warn(f"The source has {plural(busy)} in flight. {advice}")


def _claiming(
    deployment: Deployment, transfer: Transfer, counts: Mapping[tuple[str, State], int], replays: set[str]
) -> Steps:
    """A store that shows nothing reveals the parts of chords only as they are replayed."""
    chords = ChordNotice(deployment)

    def note_chord(stored: Stored) -> None:
        if stored.queue in replays:
            chords.add(stored)

    try:
        yield from transfer.by_claiming(counts, note_chord)
    finally:
        chords.warn()


def _open_target(deployment: Deployment, url: str) -> Broker:
    """The options that describe the messages carry over. Those that describe the place do not."""
    given = deployment.broker.given_options
    own = split_query(url)[1]
    carried = ({"priorities", "serializer"} & given.keys()) - own.keys()
    return deployment.open(url, {name: given[name] for name in carried})


def _counterpart(source: Broker, target: Broker, queue: str) -> str | None:
    """The target's queue of the same priority, if it has one. Other queues keep their names."""
    priority = source.options.priority_of(queue)
    if priority is None or source.options.priorities.get(priority) != queue:
        return queue
    return target.options.priorities.get(priority)


def _checked(source: Broker, queue: str, route: str | None) -> str:
    if route is None:
        raise OperationError(
            f"The target has no queue for priority {source.options.priority_of(queue)}, here {queue!r}. "
            "Add it to the URL's priorities, or give --to-queue."
        )
    return route


def _count_blindly(
    deployment: Deployment, queues: Sequence[str], wanted: Filter
) -> dict[tuple[str, State], int]:
    source, warn = deployment.broker, deployment.warn
    if wanted.reads_bodies or (wanted.states_given and wanted.states != [State.READY]):
        raise NotSupported(
            f"{source.scheme}:// cannot pick messages out, so move takes only --queue and --limit there. "
            f"Its failed messages are in the queue {failed_queue('NAME')}."
        )
    counts: dict[tuple[str, State], int] = {}
    for queue in queues:
        found = source.store.counts(queue)
        room = found.ready if wanted.limit is None else wanted.limit - sum(counts.values())
        if number := min(found.ready, room):
            counts[queue, State.READY] = number
        if found.delayed:
            warn(f"{plural(found.delayed, 'delayed message')} in {queue} can be moved only when due.")
        if found.failed:
            warn(f"To move {plural(found.failed, 'failed message')}, give --queue {failed_queue(queue)}.")
    return counts
