"""``move``."""

import uuid
from collections.abc import Sequence

import click

from celery_hermes.cli.change import Change
from celery_hermes.cli.confirm import confirmation_options
from celery_hermes.cli.errors import BAD_USAGE, CommandError
from celery_hermes.cli.filters import AT_REST, Filter, filter_options
from celery_hermes.cli.found import count
from celery_hermes.cli.output import json_option, warn
from celery_hermes.cli.selection import Selection
from celery_hermes.cli.site import Site, directory_of, pass_site
from celery_hermes.cli.text import plural
from celery_hermes.cli.transfer import Transfer
from kombu_hermes.broker import Broker
from kombu_hermes.errors import NotSupported
from kombu_hermes.stores.values import State
from kombu_hermes.urls import hide_password, split_query

_PROBES = "probes"


@click.command()
@click.option(
    "--to-queue", metavar="NAME", help="The queue to move to. By default, that of the same priority."
)
@click.option("--to-url", metavar="URL", help="The broker to move to, with its options in the query.")
@click.option("--recover", is_flag=True, help="First return what dead workers held, as a worker would.")
@filter_options(AT_REST)
@confirmation_options
@json_option
@pass_site
def move(
    site: Site, to_queue: str | None, to_url: str | None, recover: bool, wanted: Filter, **manner: bool
) -> None:
    """Move messages to another queue or broker.

    Each keeps its state, priority and due time. It leaves the source only once the target has it, so an
    interruption loses nothing.
    """
    if not to_queue and not to_url:
        raise CommandError("Say where to: --to-queue NAME, --to-url URL, or both.", BAD_USAGE)
    if to_queue and "://" in to_queue:
        raise CommandError("A broker URL goes after --to-url.", BAD_USAGE)
    source, queues = site.broker, site.queues(wanted.queues)
    if source.store.browser is None and not wanted.queues:
        # Moved as a queue, these would turn into ready messages.
        queues = [queue for queue in queues if not queue.endswith("-failed")]
    target = _open_target(site, to_url) if to_url and to_url != site.url else source
    if not directory_of(target):  # A directory is made by its first message, and so not by a dry run.
        target.store.connect()
    same_store = _is_same_store(source, target)
    routes = {queue: to_queue or _counterpart(source, target, queue) for queue in queues}
    if same_store:
        if to_queue and not wanted.queues and len(queues) > 1:
            queues = [queue for queue in queues if queue != to_queue]
        for queue in queues:
            if routes[queue] == queue:
                raise CommandError(f"That would move {queue!r} onto itself.")

    if recover and not manner["dry_run"]:
        source.store.maintain(queues)
    selection = None if source.store.browser is None else Selection(source, queues, wanted)
    counts = selection.counts if selection else _count_blindly(source, queues, wanted)
    known = {queue: _checked(source, queue, routes[queue]) for queue, _ in counts}
    transfer = Transfer(source, target, known, same_store)
    for queue, route in known.items():
        is_replay = selection is None and target is source and queue == f"{route}-failed"
        if not is_replay and not transfer.keeps_bytes(queue):
            warn(f"Bodies from {queue} will be rewritten in another format, without what only PHP reads.")
    for route in dict.fromkeys(known.values()):
        if route != "celery" and target.options.priority_of(route) is None and not directory_of(target):
            warn(f"{route} is not in the target's priorities, so it is a queue of Celery's own, not PHP's.")
    where = "" if target is source else f" on {hide_password(split_query(to_url or '')[0])}"
    Change("move", "Moved", **manner).run(
        counts,
        transfer.by_browsing(selection.take()) if selection else transfer.by_claiming(counts),
        ids=wanted.ids,
        missing_ids=selection.missing_ids if selection else (),
        targets={queue: name + where for queue, name in known.items()},
    )
    if selection and not wanted.reads_bodies and (busy := count(source, queues, [State.IN_FLIGHT])):
        warn(f"The source has {plural(busy)} in flight. If no worker is running there, move with --recover.")


def _open_target(site: Site, url: str) -> Broker:
    """The options that describe the messages carry over. Those that describe the place do not."""
    given = site.given_options
    own = split_query(url)[1]
    carried = ({"priorities", "serializer"} & given.keys()) - own.keys()
    return site.open(url, {name: given[name] for name in carried})


def _is_same_store(source: Broker, target: Broker) -> bool:
    """Two URLs can name one place. For servers, leave a mark on one and look for it on the other."""
    if (here := directory_of(source)) and (there := directory_of(target)):
        return there.exists() and here.samefile(there)
    ours, theirs = source.store.records, target.store.records
    if source is target or type(source.store) is not type(target.store) or ours is None or theirs is None:
        return source is target
    mark = uuid.uuid4().hex
    theirs.set(_PROBES, mark, "")
    try:
        return ours.get(_PROBES, mark) is not None
    finally:
        theirs.delete(_PROBES, mark)


def _counterpart(source: Broker, target: Broker, queue: str) -> str | None:
    """The target's queue of the same priority, if it has one. Other queues keep their names."""
    priority = source.options.priority_of(queue)
    if priority is None or source.options.priorities.get(priority) != queue:
        return queue
    return target.options.priorities.get(priority)


def _checked(source: Broker, queue: str, route: str | None) -> str:
    if route is None:
        raise CommandError(
            f"The target has no queue for priority {source.options.priority_of(queue)}, here {queue!r}. "
            "Add it to the URL's priorities, or give --to-queue."
        )
    return route


def _count_blindly(source: Broker, queues: Sequence[str], wanted: Filter) -> dict[tuple[str, State], int]:
    if wanted.reads_bodies or (wanted.states_given and wanted.states != [State.READY]):
        raise NotSupported(
            f"{source.scheme}:// cannot pick messages out, so move takes only --queue and --limit there. "
            "Its failed messages are in the queue NAME-failed."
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
            warn(f"To move {plural(found.failed, 'failed message')}, give --queue {queue}-failed.")
    return counts
