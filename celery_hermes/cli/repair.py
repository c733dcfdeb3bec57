"""``cancel`` and ``replay``."""

import dataclasses
from collections.abc import Callable

import click

from celery_hermes.cli.change import Change, Outcome
from celery_hermes.cli.confirm import confirmation_options
from celery_hermes.cli.filters import AT_REST, Filter, filter_options
from celery_hermes.cli.output import json_option
from celery_hermes.cli.selection import Selection
from celery_hermes.cli.site import Site, pass_site
from kombu_hermes.errors import NotSupported
from kombu_hermes.stores.base import Browser
from kombu_hermes.stores.values import State, Stored


@click.command()
@filter_options(AT_REST)
@confirmation_options
@json_option
@pass_site
def cancel(site: Site, wanted: Filter, **manner: bool) -> None:
    """Remove ready, delayed or failed messages.

    With no filter, that is all of them. A message in flight belongs to its worker, and is left alone.
    """
    browser = _browser(site, "To empty a whole queue: celery purge -Q NAME")
    _apply(site, wanted, Change("cancel", "Cancelled", **manner), browser.remove)


@click.command()
@filter_options([State.DELAYED, State.FAILED])
@confirmation_options
@json_option
@pass_site
def replay(site: Site, wanted: Filter, **manner: bool) -> None:
    """Requeue failed messages, or run delayed ones now.

    It takes delayed messages only with --state delayed, --overdue or --id.
    """
    if not (wanted.states_given or wanted.ids or wanted.overdue):
        wanted = dataclasses.replace(wanted, states=[State.FAILED])
    browser = _browser(site, "To retry all that failed: hermes move --queue NAME-failed --to-queue NAME")
    _apply(site, wanted, Change("replay", "Replayed", **manner), browser.revive)


def _browser(site: Site, otherwise: str) -> Browser:
    try:
        return site.broker.browser
    except NotSupported as error:
        raise NotSupported(f"{error}. {otherwise}") from error


def _apply(site: Site, wanted: Filter, change: Change, operation: Callable[[Stored], bool]) -> None:
    selection = Selection(site.broker, site.queues(wanted.queues), wanted)
    steps = (Outcome.DONE if operation(stored) else Outcome.GONE for stored in selection.take())
    change.run(selection.counts, steps, ids=wanted.ids, missing_ids=selection.missing_ids)
