"""Gives each command the deployment that ``celery`` was pointed at."""

import contextlib
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from celery_hermes.cli.output import is_watched, progress, warn
from celery_hermes.operations.deployment import Deployment


def pass_deployment(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command its Deployment, as the first argument."""

    @wraps(command)
    def call(**options: Any) -> None:
        context = click.get_current_context()
        given = context.find_root().params
        has_app = any(given.get(name) is not None for name in ("app", "config", "loader"))
        with Deployment(context.obj.app, has_app=has_app, warn=warn, progress=_progress) as deployment:
            command(deployment, **options)

    return call


def _progress(label: str, total: Callable[[], int]) -> contextlib.AbstractContextManager[Callable[[], None]]:
    return progress(label, total() if is_watched() else None)
