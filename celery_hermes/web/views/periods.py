"""The stretches of time for which pages show the workers' counts."""

from flask import request

from celery_hermes.operations.stats import Stats, read_stats
from celery_hermes.operations.text import parse_duration
from celery_hermes.web.dashboard import current_dashboard
from celery_hermes.web.readings import Pending
from kombu_hermes.errors import UsageError

PERIODS = {"1h": "hour", "24h": "day", "7d": "week"}


def chosen_period() -> str:
    if (since := request.args.get("since", "1h")) not in PERIODS:
        raise UsageError(f"since must be one of {', '.join(PERIODS)}.")
    return since


def ask_for_stats(since: str) -> Pending[Stats] | None:
    """None where workers keep no counts."""
    if not current_dashboard().transport.has_records:
        return None
    return current_dashboard().ask(
        ("stats", since), lambda deployment: read_stats(deployment, parse_duration(since))
    )
