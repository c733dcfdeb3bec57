"""``pause``, ``resume`` and ``shutdown``."""

import time
from collections.abc import Sequence

import click

from celery_hermes.cli.errors import BAD_USAGE, CommandError
from celery_hermes.cli.filters import queue_option
from celery_hermes.cli.output import json_option, print_json, say, warn
from celery_hermes.cli.site import Site, pass_site
from kombu_hermes.broker import PAUSED
from kombu_hermes.errors import NotSupported
from kombu_hermes.stores.base import Records


@click.command()
@click.argument("names", metavar="[QUEUE]...", nargs=-1)
@queue_option
@click.option("--all", "everything", is_flag=True, help="Every queue that there is now.")
@json_option
@pass_site
def pause(site: Site, names: Sequence[str], queues: Sequence[str], everything: bool, as_json: bool) -> None:
    """Stop Python workers taking from a queue.

    The pause lasts until resume, through restarts. Running tasks finish. PHP workers know nothing of it.
    """
    named = _named([*names, *queues], everything)
    records = _records(site)
    # The app's own queues may be paused before their first message makes them.
    expected = [queue for queue in named if queue in site.app.amqp.queues]
    others = [queue for queue in named if queue not in expected]
    chosen = expected + (site.queues(others) if others or everything else [])
    changed = [queue for queue in chosen if records.get(PAUSED, queue) is None]
    for queue in changed:
        records.set(PAUSED, queue, f"{time.time():.6f}")
    _report(chosen, changed, as_json, paused=True)


@click.command()
@click.argument("names", metavar="[QUEUE]...", nargs=-1)
@queue_option
@click.option("--all", "everything", is_flag=True, help="Every paused queue.")
@json_option
@pass_site
def resume(site: Site, names: Sequence[str], queues: Sequence[str], everything: bool, as_json: bool) -> None:
    """Let Python workers take from a paused queue again."""
    named = _named([*names, *queues], everything)
    records = _records(site)
    paused = records.all(PAUSED)
    if unknown := [queue for queue in named if queue not in paused and queue not in site.app.amqp.queues]:
        site.queues(unknown)  # Refuses a misspelt name.
    chosen = named or sorted(paused)
    changed = [queue for queue in chosen if queue in paused]
    for queue in changed:
        records.delete(PAUSED, queue)
    _report(chosen, changed, as_json, paused=False)


def _records(site: Site) -> Records:
    try:
        return site.broker.records
    except NotSupported as error:
        raise NotSupported(f"{error}. With a ledger, use: hermes workers pause|resume") from error


def _named(names: Sequence[str], everything: bool) -> list[str]:
    if bool(names) == everything:
        raise CommandError("Give either the name of a queue, or --all.", BAD_USAGE)
    return list(dict.fromkeys(names))


def _report(chosen: Sequence[str], changed: Sequence[str], as_json: bool, *, paused: bool) -> None:
    if as_json:
        print_json([{"queue": queue, "paused": paused, "changed": queue in changed} for queue in chosen])
        return
    if not chosen:
        say("No queue is paused.")
    for queue in chosen:
        if queue in changed:
            say(f"Paused {queue} for Python workers." if paused else f"Resumed {queue}.")
        else:
            say(f"{queue} was {'already' if paused else 'not'} paused.")


@click.command()
@click.option(
    "--signal",
    "where",
    metavar="PATH|KEY",
    help="The file (/... or ./...) or key that workers watch. By default the app's, or PHP's usual one.",
)
@json_option
@pass_site
def shutdown(site: Site, where: str | None, as_json: bool) -> None:
    """Tell running workers, PHP and Python, to stop.

    Each finishes its current message first. Workers that start afterwards are not affected.
    """
    if where == "":
        raise CommandError("--signal needs a path or a key.", BAD_USAGE)
    watched = site.hermes.shutdown if site.has_app and site.hermes else None
    site.broker.shutdown_signal(where or watched or True).send()
    if site.has_app and not watched:
        warn("This app's workers will not stop: they watch the signal only with Hermes(app, shutdown=True).")
    if as_json:
        print_json({"sent": True})
    else:
        say("Sent the shutdown signal. Workers that watch it stop after their current message.")
