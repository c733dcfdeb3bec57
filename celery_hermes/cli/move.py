"""``move``."""

import click

from celery_hermes.cli.change import Change
from celery_hermes.cli.confirm import confirmation_options
from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.errors import BAD_USAGE, CommandError
from celery_hermes.cli.filters import filter_options
from celery_hermes.cli.output import json_option
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.filters import AT_REST, Filter
from celery_hermes.operations.move import plan_move, warn_of_messages_in_flight


@click.command()
@click.option(
    "--to-queue", metavar="NAME", help="The queue to move to. By default, that of the same priority."
)
@click.option("--to-url", metavar="URL", help="The broker to move to, with its options in the query.")
@click.option("--recover", is_flag=True, help="First return what dead workers held, as a worker would.")
@filter_options(AT_REST)
@confirmation_options
@json_option
@pass_deployment
def move(
    deployment: Deployment,
    to_queue: str | None,
    to_url: str | None,
    recover: bool,
    wanted: Filter,
    **manner: bool,
) -> None:
    """Move messages to another queue or broker.

    Each keeps its state, priority and due time, but a blocked one becomes ready. It leaves the source only
    once the target has it, so an interruption loses nothing.
    """
    if not to_queue and not to_url:
        raise CommandError("Say where to: --to-queue NAME, --to-url URL, or both.", BAD_USAGE)
    if to_queue and "://" in to_queue:
        raise CommandError("A broker URL goes after --to-url.", BAD_USAGE)
    plan = plan_move(deployment, wanted, to_queue, to_url, recover=recover and not manner["dry_run"])
    Change("move", "Moved", **manner).run(plan)
    warn_of_messages_in_flight(deployment, wanted, to_queue)
