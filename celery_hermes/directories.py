"""Ties an app's relative paths to one directory, for every connection and backend that it makes later."""

import functools
from collections.abc import Callable
from typing import Any

from celery_hermes.patches.apps import all_apps
from kombu_hermes import paths


def directory_of(app: Any) -> str:
    """The working directory at the first call. Forked processes inherit it."""
    if "hermes_directory" not in vars(app):
        app.hermes_directory = paths.working_directory()
        app.amqp.Connection = functools.partial(_connection, app.amqp.Connection, app.hermes_directory)
    directory: str = app.hermes_directory
    return directory


def fix_directories() -> None:
    """A transport cannot tell which app has made it, so this covers all that have used a broker."""
    for app in all_apps():
        if "amqp" in vars(app):
            directory_of(app)


def fix_before_tasks(app: Any) -> None:
    """A spawned pool process has two apps: the worker's, unpickled, and the one that its module makes."""
    for each in all_apps():
        if each.main == app.main:
            directory_of(each)


def _connection(make: Callable[..., Any], directory: str, url: Any, *args: Any, **settings: Any) -> Any:
    options = settings.get("transport_options") or {}
    if paths.is_unfixed(str(url), options):
        settings["transport_options"] = paths.fixed(str(url), options, directory)
    return make(url, *args, **settings)
