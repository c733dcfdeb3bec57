"""``cancel`` and ``replay``."""

import click

from celery_hermes.cli.change import Change
from celery_hermes.cli.confirm import confirmation_options
from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.filters import filter_options
from celery_hermes.cli.output import json_option
from celery_hermes.operations.changes import plan_cancel, plan_replay
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.filters import AT_REST, Filter
from kombu_hermes.stores.values import State


@click.command()
@filter_options(AT_REST)
@confirmation_options
@json_option
@pass_deployment
def cancel(deployment: Deployment, wanted: Filter, **manner: bool) -> None:
    """Remove waiting or failed messages.

    With no filter, that is all of them. A message in flight belongs to its worker, and is left alone.
    """
    Change("cancel", "Cancelled", **manner).run(plan_cancel(deployment, wanted))


@click.command()
@filter_options([State.DELAYED, State.FAILED])
@click.option("--reset-retries", is_flag=True, help="Give each message all of its retries again.")
@confirmation_options
@json_option
@pass_deployment
def replay(deployment: Deployment, wanted: Filter, reset_retries: bool, **manner: bool) -> None:
    """Requeue failed messages, or run delayed ones now.

    It takes delayed messages only with --state delayed, --overdue or --id.
    """
    Change("replay", "Replayed", **manner).run(plan_replay(deployment, wanted, reset_retries=reset_retries))
