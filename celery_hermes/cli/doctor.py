"""``doctor``."""

from collections.abc import Sequence

import click

from celery_hermes.cli.context import pass_deployment
from celery_hermes.cli.errors import FAILED
from celery_hermes.cli.output import console, json_option, print_json, say, styled
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.doctor import examine
from celery_hermes.operations.text import plural
from kombu_hermes.stores.checks import Finding

_STYLES = {"ok": "green", "skipped": "dim", "warning": "yellow", "problem": "bold red"}


@click.command()
@click.option(
    "--user",
    "users",
    multiple=True,
    metavar="NAME",
    help="Check a directory for this unix user too, such as the web server's.",
)
@click.option("--strict", is_flag=True, help="Exit with 1 for warnings too.")
@json_option
@pass_deployment
def doctor(deployment: Deployment, users: Sequence[str], strict: bool, as_json: bool) -> None:
    """Check the setup and the queues, and suggest fixes.

    It changes nothing, and exits with 1 if it finds a problem.
    """
    results = list(examine(deployment, users))
    levels = [finding.level for _, finding in results]
    print_findings(results, as_json)
    if not as_json:
        say(f"{plural(levels.count('problem'), 'problem')}, {plural(levels.count('warning'), 'warning')}.")
    if "problem" in levels or (strict and "warning" in levels):
        click.get_current_context().exit(FAILED)


def print_findings(results: Sequence[tuple[str, Finding]], as_json: bool) -> None:
    """Lines are left for the terminal to wrap, so that a command in a fix can be copied whole."""
    if as_json:
        print_json([{"check": name, **finding._asdict()} for name, finding in results])
        return
    out, width = console(), max(len(name) for name, _ in results)
    for name, finding in results:
        level = styled((f"{finding.level:<9}", _STYLES[finding.level]))
        out.print(level + styled(f"{name:<{width}}  {finding.detail}".rstrip()), soft_wrap=True)
        if finding.fix:
            out.print(styled((f"{'':<9}Fix: {finding.fix}", "cyan")), soft_wrap=True)
