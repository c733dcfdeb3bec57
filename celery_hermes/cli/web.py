"""``web``."""

import contextlib
import logging
import os
import secrets
import signal
from collections.abc import Sequence

import click

from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.errors import BAD_USAGE, CommandError
from celery_hermes.cli.output import say, warn
from celery_hermes.operations.deployment import Deployment
from celery_hermes.web import create_app
from kombu_hermes.errors import import_extra

_TOKEN_VARIABLE = "HERMES_WEB_TOKEN"
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_EVERY_ADDRESS = ("0.0.0.0", "::")
_THREADS = 8


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=5556, show_default=True, help="0 is any free one."
)
@click.option("--read-only", is_flag=True, help="Refuse every change.")
@click.option(
    "--allow-host",
    "names",
    multiple=True,
    metavar="NAME",
    help="A name by which it is reached, as through a proxy.",
)
@pass_deployment
def web(deployment: Deployment, host: str, port: int, read_only: bool, names: Sequence[str]) -> None:
    """Serve the dashboard.

    It takes its token from HERMES_WEB_TOKEN, or makes one and prints a link with it.
    """
    waitress = import_extra("waitress", "web")
    if not host:  # An unset shell variable must never mean every address.
        raise CommandError("--host needs an address.", BAD_USAGE)
    if (given := os.environ.get(_TOKEN_VARIABLE)) == "":
        raise CommandError(
            f"{_TOKEN_VARIABLE} is empty. Set it to a long random text, or unset it.", BAD_USAGE
        )
    deployment.consumed_queues()  # A wrong URL is refused now, and the tasks are imported in the main thread.
    scheme, token = deployment.broker.scheme, given or secrets.token_urlsafe(24)
    dashboard = create_app(
        deployment.app, token=token, read_only=read_only, hosts=[host, *names], has_app=deployment.has_app
    )
    try:
        server = waitress.create_server(dashboard, host=host, port=port, threads=_THREADS)
    except (OSError, ValueError) as error:
        raise CommandError(
            f"Cannot listen on {host}, port {port}: {error}. See --host and --port."
        ) from error
    logging.basicConfig(format="[%(asctime)s] %(message)s")
    if host not in _LOOPBACK:
        warn("The dashboard speaks plain HTTP. Beyond this machine, put it behind a proxy with TLS.")
    # A name with several addresses gets a server of another class, which has no such attribute.
    port = getattr(server, "effective_port", port)
    shown = "127.0.0.1" if host in _EVERY_ADDRESS else f"[{host}]" if ":" in host else host
    say(f"The dashboard of {scheme}:// is at http://{shown}:{port}/" + ("" if given else f"?token={token}"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.closing(server):
        server.run()  # It returns after Ctrl-C.
