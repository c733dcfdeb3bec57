"""The dashboard, as a WSGI app."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from celery import Celery

from kombu_hermes.errors import ConfigurationError, import_extra

if TYPE_CHECKING:
    from flask import Flask

__all__ = ["create_app"]


def create_app(
    app: Celery,
    *,
    token: str | None = None,
    authorize: Callable[[dict[str, Any]], object] | None = None,
    read_only: bool = False,
    hosts: Iterable[str] = (),
    has_app: bool = True,
) -> "Flask":
    """The dashboard of a Celery app's broker. It can be mounted under any prefix, and does no I/O until used.

    A request is let in if it has the ``token``, or if ``authorize(environ)`` is true. ``hosts`` are the
    names by which it is reached, besides localhost and addresses. ``has_app=False`` says that ``app`` has
    only a broker's URL, and so tells nothing of tasks.
    """
    if token is None and authorize is None:
        raise ConfigurationError("The dashboard is never open to all: give token=... or authorize=...")
    if token is not None and not (isinstance(token, str) and token.strip()):
        raise ConfigurationError("The dashboard's token must be text that is not empty")
    if authorize is not None and not callable(authorize):
        raise ConfigurationError("authorize must be a function that takes the WSGI environ")
    if isinstance(hosts, str):
        raise ConfigurationError(f"hosts must be a list of names, such as [{hosts!r}]")
    import_extra("flask", "web")
    from celery_hermes.web.assembly import assemble
    from celery_hermes.web.dashboard import Dashboard
    from celery_hermes.web.security import Guard

    return assemble(
        Dashboard(app, has_app=has_app, read_only=read_only), Guard(token, authorize, hosts, read_only)
    )
