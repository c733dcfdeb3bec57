"""Runs the store's own checks, and those of the queues."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from celery_hermes.operations import queue_checks
from celery_hermes.operations.deployment import Deployment
from kombu_hermes.errors import HermesError, StoreUnavailable, UsageError
from kombu_hermes.stores.checks import Finding


def examine(
    deployment: Deployment, users: Sequence[str] = (), *, beside_status: bool = False
) -> Iterator[tuple[str, Finding]]:
    """Each check's name with each of its findings. This changes nothing.

    ``beside_status`` leaves out paused queues and failed messages, for a view that shows those itself.
    """
    store = deployment.broker.store
    try:
        store.probe()
        connection = Finding("ok")
    except HermesError as error:
        connection = Finding("problem", str(error), "Check the URL, and that the server is up.")
    is_there = connection.level == "ok"
    if not store.capabilities.is_made_on_use:  # Otherwise the store's own checks say what is missing.
        yield "connection", connection
        if not is_there:
            return
    of_queues = queue_checks.checks(deployment, beside_status) if is_there else {}
    for name, check in (store.checks(users) | of_queues).items():
        yield from ((name, finding) for finding in _run(check))


def _run(check: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """A check that cannot finish, as when an ACL forbids its command, does not stop the others."""
    findings: list[Finding] = []
    try:
        findings.extend(check())
    except UsageError:
        raise
    except StoreUnavailable as error:
        findings.append(Finding("problem", str(error), "Run the doctor again when the store is back."))
    except (HermesError, OSError) as error:
        findings.append(Finding("skipped", str(error)))
    return findings or [Finding("ok")]
