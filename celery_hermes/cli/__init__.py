"""``celery hermes``: see and repair the queues."""

import click


@click.group()
def hermes() -> None:
    """See and repair Hermes queues."""
