"""``limits``."""

import time
from typing import Any

import click

from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.output import json_option, note, print_json, print_rows
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.limits import limit_rows
from celery_hermes.operations.text import span


@click.command()
@json_option
@pass_deployment
def limits(deployment: Deployment, as_json: bool) -> None:
    """Say who holds each limit, and how many wait.

    To see those that wait: list --state blocked
    """
    rows = limit_rows(deployment)
    if as_json:
        print_json(rows)
    elif not print_rows(["Name", "Key", "Running", "Blocked", "Held by"], map(_cells, rows)):
        note("No task holds a slot or waits for one.")


def _cells(row: dict[str, Any]) -> list[str]:
    holders = ", ".join(f"{each['id']} for {span(time.time() - each['since'])}" for each in row["holders"])
    return [row["name"], row["key"], f"{row['running']} of {row['limit']}", f"{row['blocked']:,}", holders]
