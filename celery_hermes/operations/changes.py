"""Changes to many messages. Each is first counted, so that a view can ask before it acts."""

import contextlib
import dataclasses
import enum
import functools
import time
from collections.abc import Callable, Collection, Generator, Mapping
from dataclasses import dataclass

from celery_hermes.operations.chords import ChordNotice
from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.filters import Filter
from celery_hermes.operations.selection import Selection
from celery_hermes.shadow import WITHHELD_QUEUE
from kombu_hermes.broker import Broker
from kombu_hermes.errors import NotSupported, SerializeError, StoreError, UsageError
from kombu_hermes.formats.base import EXTENSION_VERSION
from kombu_hermes.stores import removals
from kombu_hermes.stores.base import Browser
from kombu_hermes.stores.values import Item, State, Stored, failed_queue


class StepResult(enum.Enum):
    """What a change did to one message."""

    DONE = "done"
    GONE = "gone"  # A worker or another command came first.
    COPIED = "copied"  # It reached the target of a move, but was taken from the source meanwhile.
    REFUSED = "refused"  # It stays where it was.


Steps = Generator[StepResult, None, None]


@dataclass(frozen=True)
class Plan:
    """A change that has been counted, and not yet made."""

    counts: Mapping[tuple[str, State], int]
    #: Changes one counted message each time that it is advanced.
    steps: Steps
    #: The ids that were asked for, and those among them that were not found.
    ids: Collection[str] = ()
    missing_ids: Collection[str] = ()
    #: For a move, where each queue's messages go.
    targets: Mapping[str, str] | None = None
    #: False while ``steps`` has changed messages in a batch, and has yet to yield their results.
    may_stop: Callable[[], bool] = lambda: True

    @property
    def total(self) -> int:
        return sum(self.counts.values())


def plan_cancel(deployment: Deployment, wanted: Filter) -> Plan:
    can_purge = deployment.broker.store.capabilities.can_purge
    browser = _browser(deployment, "To empty a whole queue: celery purge -Q NAME" if can_purge else "")
    selection = Selection(deployment, deployment.queues(wanted.queues), wanted)
    plan = _plan(selection, wanted, functools.partial(_cancel, browser))
    return dataclasses.replace(plan, steps=noting_removals(deployment, plan.steps))


def _cancel(browser: Browser, stored: Stored) -> StepResult:
    free_lock = browser.lock_of(stored)
    if was_there := browser.remove(stored):
        free_lock()
    return _result(was_there)


def noting_removals(deployment: Deployment, steps: Steps) -> Steps:
    """Afterwards, unique keys and booked turns are no longer trusted to have their messages."""
    try:
        yield from steps
    finally:
        # Without the note, the workers' sweep frees the keys and turns later.
        with contextlib.suppress(StoreError):
            removals.note(deployment.broker.store.records)


def plan_replay(deployment: Deployment, wanted: Filter, *, reset_retries: bool = False) -> Plan:
    """Delayed messages are taken only if the filter asks for them, by state, by id or as overdue."""
    if WITHHELD_QUEUE in wanted.queues:
        raise UsageError(
            f"{WITHHELD_QUEUE} only records what shadow handlers would have sent. Nothing runs it."
        )
    if not (wanted.states_given or wanted.ids or wanted.overdue):
        wanted = dataclasses.replace(wanted, states=[State.FAILED])
    advice = f"To retry all that failed: hermes move --queue {failed_queue('NAME')} --to-queue NAME"
    browser, chords = _browser(deployment, advice), ChordNotice(deployment)

    def note_chord(stored: Stored) -> None:
        if stored.state is State.FAILED:
            chords.add(stored)

    selection = Selection(deployment, deployment.queues(wanted.queues), wanted, note_chord)
    chords.warn()
    if reset_retries:
        return _plan(selection, wanted, functools.partial(_replay_afresh, deployment.broker, deployment.warn))
    return _plan(selection, wanted, lambda stored: _result(browser.revive(stored)))


def _replay_afresh(broker: Broker, warn: Callable[[str], None], stored: Stored) -> StepResult:
    """The count of retries is in the body, so a copy is stored, and only then is the message removed."""
    try:
        envelope = broker.unpack(stored)
    except SerializeError:
        return _result(broker.browser.revive(stored))
    # If the job's deadline has passed, revive resets its retries and lifts the deadline too.
    if not envelope.message.retries or (envelope.policy and envelope.policy.refusal(0)):
        return _result(broker.browser.revive(stored))
    message, queue = dataclasses.replace(envelope.message, retries=0), stored.queue
    try:
        extension = envelope.extension or {"v": EXTENSION_VERSION}
        body = broker.options.format_for(queue).revise(stored.body, message, queue, extension)
    except SerializeError as error:
        warn(f"Left {message.id[:200]!r} in {queue}, as its retries cannot be reset: {error}")
        return StepResult.REFUSED
    broker.store.put(queue, Item(body, time.time(), None, stored.lane, message.type, portable=False))
    return StepResult.DONE if broker.browser.remove(stored) else StepResult.COPIED


def _result(was_there: bool) -> StepResult:
    return StepResult.DONE if was_there else StepResult.GONE


def _browser(deployment: Deployment, otherwise: str) -> Browser:
    try:
        return deployment.broker.browser
    except NotSupported as error:
        raise NotSupported(f"{error}. {otherwise}".rstrip()) from error


def _plan(selection: Selection, wanted: Filter, change: Callable[[Stored], StepResult]) -> Plan:
    steps = (change(stored) for stored in selection.take())
    return Plan(selection.counts, steps, wanted.ids, selection.missing_ids)
