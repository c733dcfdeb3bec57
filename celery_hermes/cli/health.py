"""``health``."""

from collections.abc import Sequence

import click

from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.doctor import print_findings
from celery_hermes.cli.errors import FAILED
from celery_hermes.cli.filters import Duration, queue_option
from celery_hermes.cli.output import json_option
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.health import DEFAULT_MAX_WAIT, check_health, is_healthy
from celery_hermes.operations.text import span


@click.command()
@queue_option
@click.option(
    "--max-wait",
    type=Duration(),
    default=span(DEFAULT_MAX_WAIT),
    show_default=True,
    help="How long a ready message may wait.",
)
@json_option
@pass_deployment
def health(deployment: Deployment, queues: Sequence[str], max_wait: float, as_json: bool) -> None:
    """Check that work is being done, and exit with 1 if not.

    The store must take a write, each queue must have a live worker that takes work, and no message may have
    waited too long. A paused queue is only a warning.
    """
    results = check_health(deployment, queues, max_wait)
    print_findings(results, as_json)
    if not is_healthy(results):
        click.get_current_context().exit(FAILED)
