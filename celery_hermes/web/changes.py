"""Replays and discards. Each runs in a thread, so that it outlasts its request and can show its progress."""

import contextlib
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from celery_hermes.operations.changes import Plan, StepResult, plan_cancel, plan_replay
from celery_hermes.operations.deployment import Deployment, Progress
from celery_hermes.operations.filters import AT_REST, Filter
from celery_hermes.operations.move import plan_requeue
from celery_hermes.operations.text import printable
from kombu_hermes.errors import HermesError
from kombu_hermes.stores.values import State

logger = logging.getLogger("celery_hermes.web")

_MOST_KEPT = 100


@dataclass(frozen=True)
class Action:
    """One kind of change."""

    verb: str
    past: str
    states: Sequence[State]
    #: Takes the deployment, the filter, and whether to reset retries.
    plan: Callable[[Deployment, Filter, bool], Plan]


def _plan_replay(deployment: Deployment, wanted: Filter, reset_retries: bool) -> Plan:
    store = deployment.broker.store
    if store.browser is None and store.capabilities.fails_to_queue and not reset_retries:
        return plan_requeue(deployment, wanted)
    return plan_replay(deployment, wanted, reset_retries=reset_retries)


ACTIONS = {
    "replay": Action("Replay", "Replayed", [State.FAILED, State.DELAYED], _plan_replay),
    "discard": Action(
        "Discard", "Discarded", AT_REST, lambda deployment, wanted, _: plan_cancel(deployment, wanted)
    ),
}


def log_change(visitor: str, what: str) -> None:
    """As a warning, so that it is written even where nobody has set up logging."""
    logger.warning("Dashboard: %s: %s", printable(visitor, 200), printable(what, 2000))


def calling(on_step: Callable[[], None]) -> Progress:
    return lambda label, total: contextlib.nullcontext(on_step)


@dataclass
class RequestedChange:
    """A change that was confirmed, and how far it has got."""

    id: str
    action: Action
    #: Its ``limit`` is the count that was confirmed, and its ``until`` the time of that count.
    wanted: Filter
    reset_retries: bool
    visitor: str
    description: str
    read: int = 0
    #: None until the messages have been found again.
    total: int | None = None
    outcomes: Counter[str] = field(
        default_factory=lambda: Counter(dict.fromkeys((each.value for each in StepResult), 0))
    )
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    is_stopped: bool = False
    ended: threading.Event = field(default_factory=threading.Event)

    def note_read(self) -> None:
        self.read += 1

    def steps(self, deployment: Deployment) -> Iterator[StepResult]:
        plan = self.action.plan(deployment, self.wanted, self.reset_retries)
        self.total = plan.total
        with contextlib.closing(plan.steps) as steps:
            while not (self.is_stopped and plan.may_stop()) and (outcome := next(steps, None)):
                yield outcome


class ChangeRunner:
    """The changes that this process is making, and the last that it made."""

    def __init__(self, open_deployment: Callable[..., Deployment], on_end: Callable[[], None]) -> None:
        self._open_deployment = open_deployment
        self._on_end = on_end
        self._lock = threading.Lock()
        self._changes: dict[str, RequestedChange] = {}

    def get(self, id: str) -> RequestedChange | None:
        return self._changes.get(id)

    def running(self) -> list[RequestedChange]:
        return [change for change in list(self._changes.values()) if not change.ended.is_set()]

    def start(self, change: RequestedChange) -> RequestedChange:
        """A form that is sent twice has the same id twice, and gets the first change again."""
        with self._lock:
            if change.id not in self._changes:
                for old in [each for each in self._changes.values() if each.ended.is_set()][:-_MOST_KEPT]:
                    del self._changes[old.id]
                self._changes[change.id] = change
                threading.Thread(
                    target=self._run, args=[change], name="hermes-web-change", daemon=True
                ).start()
            return self._changes[change.id]

    def _run(self, change: RequestedChange) -> None:
        what = f"{change.action.verb.lower()} of up to {change.wanted.limit} ({change.description})"
        log_change(change.visitor, f"{what} begins")
        try:
            with self._open_deployment(
                warn=change.warnings.append, progress=calling(change.note_read)
            ) as deployment:
                for outcome in change.steps(deployment):
                    change.outcomes[outcome.value] += 1
        except HermesError as error:
            change.error = str(error)
        except Exception as error:
            logger.exception("A change from the dashboard failed")
            change.error = f"{type(error).__name__}. The server's log has more."
        finally:
            ending = (
                f"failed: {change.error}" if change.error else "was stopped" if change.is_stopped else "ended"
            )
            log_change(change.visitor, f"{what} {ending}, with {change.outcomes['done']} done")
            self._on_end()
            change.ended.set()
