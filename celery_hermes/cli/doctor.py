"""``doctor``."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence

import click

from celery_hermes.cli.checks import Checks, Finding, queues
from celery_hermes.cli.errors import FAILED
from celery_hermes.cli.output import console, json_option, print_json, say, styled
from celery_hermes.cli.site import Site, directory_of, pass_site
from celery_hermes.cli.text import plural
from kombu_hermes.errors import HermesError, StoreUnavailable
from kombu_hermes.urls import split_query

_STYLES = {"ok": "green", "skipped": "dim", "warning": "yellow", "problem": "bold red"}


@click.command()
@click.option(
    "--user",
    "users",
    multiple=True,
    metavar="NAME",
    help="Check a directory for this unix user too, such as PHP's.",
)
@click.option("--strict", is_flag=True, help="Exit with 1 for warnings too.")
@json_option
@pass_site
def doctor(site: Site, users: Sequence[str], strict: bool, as_json: bool) -> None:
    """Look for what bites in production, and say how to fix it.

    It changes nothing, and exits with 1 if it finds a problem.
    """
    results = list(_examine(site, users))
    levels = [finding.level for _, finding in results]
    if as_json:
        print_json([{"check": name, **finding._asdict()} for name, finding in results])
    else:
        _print(results)
        say(f"{plural(levels.count('problem'), 'problem')}, {plural(levels.count('warning'), 'warning')}.")
    if "problem" in levels or (strict and "warning" in levels):
        click.get_current_context().exit(FAILED)


def _examine(site: Site, users: Sequence[str]) -> Iterator[tuple[str, Finding]]:
    broker = site.broker
    if directory := directory_of(broker):
        from celery_hermes.cli.checks import disk

        checks = disk.checks(directory, broker.options, users)
    else:
        try:
            broker.store.connect()
        except HermesError as error:
            yield "connection", Finding("problem", str(error), "Check the URL, and that the server is up.")
            return
        yield "connection", Finding("ok")
        checks = _server_checks(site)
    if directory is None or os.path.isdir(directory):
        checks |= queues.checks(site)
    for name, check in checks.items():
        yield from ((name, finding) for finding in _run(check))


def _server_checks(site: Site) -> Checks:
    if not site.broker.scheme.endswith(("redis", "rediss", "sentinel")):
        return {}
    from celery_hermes.cli.checks import redis
    from kombu_hermes.stores.redis.client import Client
    from kombu_hermes.stores.redis.options import ConnectionOptions

    assert isinstance(site.broker.options, ConnectionOptions)
    client = Client(split_query(site.url)[0], site.broker.options)
    click.get_current_context().call_on_close(client.close)
    return redis.checks(client)


def _run(check: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """A check that cannot finish, as when an ACL forbids its command, does not stop the others."""
    findings: list[Finding] = []
    try:
        findings.extend(check())
    except StoreUnavailable as error:
        findings.append(Finding("problem", str(error), "Run the doctor again when the store is back."))
    except (HermesError, OSError) as error:
        findings.append(Finding("skipped", str(error)))
    return findings or [Finding("ok")]


def _print(results: Sequence[tuple[str, Finding]]) -> None:
    """Lines are left for the terminal to wrap, so that a command in a fix can be copied whole."""
    out, width = console(), max(len(name) for name, _ in results)
    for name, finding in results:
        level = styled((f"{finding.level:<9}", _STYLES[finding.level]))
        out.print(level + styled(f"{name:<{width}}  {finding.detail}".rstrip()), soft_wrap=True)
        if finding.fix:
            out.print(styled((f"{'':<9}Fix: {finding.fix}", "cyan")), soft_wrap=True)
