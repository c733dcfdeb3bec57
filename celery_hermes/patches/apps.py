"""Celery's private list of the apps in this process."""

from typing import Any

from celery._state import _get_active_apps


def connected_apps() -> list[Any]:
    """The apps that have begun to use their broker."""
    return [app for app in list(_get_active_apps()) if "amqp" in vars(app)]
