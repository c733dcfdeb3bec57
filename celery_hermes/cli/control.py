"""``pause``, ``resume`` and ``shutdown``."""

from collections.abc import Mapping, Sequence

import click

from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.errors import BAD_USAGE, CommandError
from celery_hermes.cli.filters import queue_option
from celery_hermes.cli.output import json_option, print_json, say, warn
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.pauses import pause_queues, resume_queues


@click.command()
@click.argument("names", metavar="[QUEUE]...", nargs=-1)
@queue_option
@click.option("--all", "everything", is_flag=True, help="Every queue that there is now.")
@json_option
@pass_deployment
def pause(
    deployment: Deployment, names: Sequence[str], queues: Sequence[str], everything: bool, as_json: bool
) -> None:
    """Stop Python workers taking from a queue.

    The pause lasts until resume, through restarts. Running tasks finish. PHP workers know nothing of it.
    """
    changed = pause_queues(deployment, _named([*names, *queues], everything))
    _report(
        changed, as_json, paused=True, whom=" for Python workers" if deployment.may_share_with_php else ""
    )


@click.command()
@click.argument("names", metavar="[QUEUE]...", nargs=-1)
@queue_option
@click.option("--all", "everything", is_flag=True, help="Every paused queue.")
@json_option
@pass_deployment
def resume(
    deployment: Deployment, names: Sequence[str], queues: Sequence[str], everything: bool, as_json: bool
) -> None:
    """Let Python workers take from a paused queue again."""
    _report(resume_queues(deployment, _named([*names, *queues], everything)), as_json, paused=False)


def _named(names: Sequence[str], everything: bool) -> list[str]:
    if bool(names) == everything:
        raise CommandError("Give either the name of a queue, or --all.", BAD_USAGE)
    return list(dict.fromkeys(names))


def _report(changed: Mapping[str, bool], as_json: bool, *, paused: bool, whom: str = "") -> None:
    if as_json:
        print_json([{"queue": queue, "paused": paused, "changed": changed[queue]} for queue in changed])
        return
    if not changed:
        say("No queue is paused.")
    for queue in changed:
        if changed[queue]:
            say(f"Paused {queue}{whom}." if paused else f"Resumed {queue}.")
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
@pass_deployment
def shutdown(deployment: Deployment, where: str | None, as_json: bool) -> None:
    """Tell running workers, PHP and Python, to stop.

    Each finishes its current message first. Workers that start afterwards are not affected.
    """
    if where == "":
        raise CommandError("--signal needs a path or a key.", BAD_USAGE)
    watched = deployment.hermes.shutdown if deployment.has_app and deployment.hermes else None
    deployment.broker.shutdown_signal(where or watched or True).send()
    if deployment.has_app and not watched:
        warn("This app's workers will not stop: they watch the signal only with Hermes(app, shutdown=True).")
    if as_json:
        print_json({"sent": True})
    else:
        say("Sent the shutdown signal. Workers that watch it stop after their current message.")
