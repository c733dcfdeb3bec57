"""``recurring``."""

import time
from typing import Any

import click

from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.output import json_option, note, print_json, print_rows
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.recurring import recurring_rows
from celery_hermes.operations.text import moment


@click.command()
@json_option
@pass_deployment
def recurring(deployment: Deployment, as_json: bool) -> None:
    """Give each recurring task's last and next run."""
    rows = recurring_rows(deployment)
    if as_json:
        print_json(rows)
    elif not print_rows(["Name", "Task", "Schedule", "Last run", "Next run"], map(_cells, rows)):
        note('There are none. They come from beat_schedule, with beat_scheduler = "hermes".')


def _cells(row: dict[str, Any]) -> list[str]:
    times = (
        "-" if row[name] is None else moment(row[name], time.time()) for name in ("last_run", "next_run")
    )
    return [row["name"], row["task"], row["schedule"], *times]
