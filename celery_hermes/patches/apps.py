"""Celery's private list of the apps in this process."""

from typing import Any

from celery._state import _get_active_apps


def all_apps() -> list[Any]:
    return list(_get_active_apps())
