"""Carries messages from one queue to another: put first, remove after."""

import dataclasses
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from celery_hermes.operations.changes import StepResult, Steps
from kombu_hermes.broker import Broker
from kombu_hermes.errors import SerializeError, fingerprint
from kombu_hermes.formats.base import Envelope
from kombu_hermes.message import Message
from kombu_hermes.stores.values import Claim, Failure, Item, State, Stored
from kombu_hermes.transport.codec.shapes import lane_in
from kombu_hermes.transport.routing import revokes

_REFUSALS_SHOWN = 10
#: Refused claims are held to the end, or the same ones would come again. This bounds them.
_MOST_HELD = 1000
#: SQS asks only some of its servers each time, so one empty answer does not mean an empty queue.
_EMPTY_ANSWERS = 10
#: Nothing renews the claims of a batch, so it must be put well within a lease.
_BATCH_MESSAGES = 100
_BATCH_BYTES = 8 * 1024 * 1024


class _Held(NamedTuple):
    """A claimed message, and what the target will hold."""

    claim: Claim
    stored: Stored
    item: Item
    free_lock: Callable[[], None] = lambda: None


class Transfer:
    """The steps of one move. ``routes`` gives the target's queue for each of the source's."""

    def __init__(
        self,
        source: Broker,
        target: Broker,
        routes: Mapping[str, str],
        same_store: bool,
        warn: Callable[[str], None],
        revoked_ids: Collection[str],
    ) -> None:
        self._revoked_ids = revoked_ids
        self._warn = warn
        self._source = source
        self._target = target
        self._routes = routes
        self._same_store = same_store
        self._refusals = 0
        self._is_reported = True

    def may_stop(self) -> bool:
        """False while a batch has results to report, or an error to raise."""
        return self._is_reported

    def by_browsing(self, messages: Iterable[Stored | None]) -> Steps:
        """None among the messages says that the search for the next one is taking a while."""
        held: list[_Held] = []
        size, release = 0, self._source.store.release
        try:
            for stored in messages:
                if stored is None or stored.state is not State.READY:
                    yield from self._move_held(held, release)  # Their leases must not run out meanwhile.
                if stored is None:
                    continue
                try:
                    item, free_lock = self._item(stored), self._lock_to_free(stored)
                    if stored.state is not State.READY:
                        yield self._move_unclaimed(stored, item, free_lock)
                    elif claim := self._seize(stored):
                        held.append(_Held(claim, stored, item, free_lock))
                        size += len(item.body)
                    else:
                        yield StepResult.GONE
                except SerializeError as error:
                    yield self._refuse(stored, error)
                if len(held) == _BATCH_MESSAGES or size >= _BATCH_BYTES:
                    yield from self._move_held(held, release)
                    size = 0
            yield from self._move_held(held, release)
        finally:
            for each in held:
                release(each.claim)

    def by_claiming(
        self, counts: Mapping[tuple[str, State], int], on_moved: Callable[[Stored], None]
    ) -> Steps:
        """For a store that shows nothing: take what it hands out, but no more than was counted."""
        claims: deque[Claim] = deque()
        held: list[_Held] = []
        refused: list[Claim] = []
        try:
            for (queue, _), left in counts.items():
                while left and len(refused) < _MOST_HELD:
                    claims.extend(self._claim(queue, left))
                    if not claims:
                        break
                    left -= len(claims)
                    while claims:
                        stored = Stored(queue, State.READY, claims[0].body, None, problem=claims[0].problem)
                        try:
                            item = self._item(stored)
                        except SerializeError as error:
                            refused.append(claims.popleft())
                            yield self._refuse(stored, error)
                        else:
                            held.append(_Held(claims.popleft(), stored, item))
                    yield from self._move_held(held, refused.append, on_moved)
                if len(refused) >= _MOST_HELD:
                    yield from (StepResult.REFUSED for _ in range(left))
        finally:
            for claim in (*(each.claim for each in held), *claims, *refused):
                self._source.store.release(claim)

    def _claim(self, queue: str, most: int) -> list[Claim]:
        store = self._source.store
        tries = (store.claim([queue], min(most, store.batch_size), fresh=True) for _ in range(_EMPTY_ANSWERS))
        return next(filter(None, tries), [])

    def _seize(self, stored: Stored) -> Claim | None:
        """Claimed, so that no worker runs it meanwhile. If we die, the claim returns like a worker's."""
        claim = self._source.browser.seize(stored)
        if claim and claim.problem:  # Laravel's store fails a body that is no job as it claims it.
            self._source.store.release(claim)
            raise SerializeError(claim.problem)
        return claim

    def _move_held(
        self,
        held: list[_Held],
        on_refused: Callable[[Claim], None],
        on_moved: Callable[[Stored], None] = lambda stored: None,
    ) -> Steps:
        """Put the messages together, and ack those that arrive. What is left in ``held`` is not settled."""
        self._is_reported = False
        most = len(held)
        while held:
            batch, arrived, failure = held[:most], set[int](), None
            try:
                entries = [(self._routes[each.stored.queue], each.item) for each in batch]
                self._target.store.put_many(entries, arrived.add)
            except Exception as error:
                failure = error
            held[:most] = [each for index, each in enumerate(batch) if index not in arrived]
            results = [StepResult.DONE] * len(arrived)
            for index in sorted(arrived):
                self._source.store.ack(batch[index].claim)
                batch[index].free_lock()
                on_moved(batch[index].stored)
            if isinstance(failure, SerializeError):
                if most == 1:
                    on_refused(held.pop(0).claim)
                    results.append(self._refuse(batch[0].stored, failure))
                most, failure = 1, None  # The rest go singly, to find which the target cannot hold.
            for number, result in enumerate(results, 1):
                self._is_reported = number == len(results) and failure is None
                yield result
            if failure:
                raise failure
        self._is_reported = True

    def _move_unclaimed(self, stored: Stored, item: Item, free_lock: Callable[[], None]) -> StepResult:
        """One at a time, since a worker may take the original until it is removed."""
        target, queue = self._target.store, self._routes[stored.queue]
        if stored.state is State.FAILED:
            target.put_failed(
                queue, item, stored.failure or Failure("It failed before a move, with no reason")
            )
        else:
            target.put(queue, item)
        if not self._source.browser.remove(stored):
            return StepResult.COPIED
        free_lock()
        return StepResult.DONE

    def _lock_to_free(self, stored: Stored) -> Callable[[], None]:
        """A job's unique lock passes to its copy. In another format, nothing would ever free it."""
        return (lambda: None) if self.keeps_bytes(stored.queue) else self._source.browser.lock_of(stored)

    def _item(self, stored: Stored) -> Item:
        """The message as the target will hold it. Raises SerializeError if it cannot."""
        if stored.problem:
            raise SerializeError(stored.problem)  # The store left the body unread.
        queue, now = self._routes[stored.queue], time.time()
        is_private = self._target.options.priority_of(queue) is None
        due = stored.due if stored.state is State.DELAYED else None
        # A ready message keeps its place in line, and must not be put off again by a time in its body.
        item = Item(stored.body, min(stored.due or now, now), due, stored.lane if is_private else 0)
        try:
            envelope = self._source.unpack(stored)
        except SerializeError:
            if stored.state is not State.FAILED and not self.keeps_bytes(stored.queue):
                self._target.unpack(dataclasses.replace(stored, queue=queue))
            return item
        # A store that shows nothing may hand a message out early: PHP sends it there with no delay.
        if (stored.state is State.DELAYED and due is None) or self._source.store.browser is None:
            item.execute_at = envelope.message.execute_at
        if stored.due is None:
            item.created = min(envelope.message.created, now)
        if is_private and self._source.store.browser is None:
            item.lane = lane_in(envelope.extension)  # A claim does not tell its lane.
        item.type = envelope.message.type
        item.body = self._body(stored, envelope, item.execute_at)
        # On one Redis, shared queues have one schedule: a copy put there would be the very member we remove.
        item.portable = not (is_private or self._same_store) and envelope.extension is None
        if len(item.body) > (limit := self._target.options.max_message_bytes):
            raise SerializeError(f"The body has {len(item.body)} bytes; the target's limit is {limit}")
        if envelope.message.id in self._revoked_ids and stored.state is not State.FAILED:
            self._carry_revoke(envelope.message, Stored(queue, stored.state, item.body, None))
        return item

    def _carry_revoke(self, message: Message, copy: Stored) -> None:
        """This comes before the put, since a worker may take the copy at once."""
        source, target = self._source.records, self._target.store.records
        if not revokes.is_revoked(source, message):
            return
        if target is not None and not self._same_store:
            revokes.copy(source, target, message.id)
        if target is None or not revokes.is_revoked(target, self._target.unpack(copy).message):
            raise SerializeError("It is revoked, and the target would run it. Cancel it instead")

    def _body(self, stored: Stored, envelope: Envelope, due: float | None) -> bytes:
        queue, options = self._routes[stored.queue], self._target.options
        theirs = options.format_for(queue)
        if self.keeps_bytes(stored.queue):
            if (
                self._source.options.priority_of(stored.queue) is None
                and options.priority_of(queue) is not None
            ):
                theirs.encode(envelope.message, queue, envelope.extension)  # Refuses what PHP cannot read.
            return stored.body
        if envelope.unsupported:
            raise SerializeError(f"It cannot be written in another format. {envelope.unsupported}")
        body = theirs.encode(dataclasses.replace(envelope.message, execute_at=due), queue, envelope.extension)
        if theirs.decode(body, queue).message.type != envelope.message.type:
            raise SerializeError(f"The format of {queue!r} would lose the message's type")
        return body

    def keeps_bytes(self, queue: str) -> bool:
        theirs = self._target.options.format_for(self._routes[queue])
        return type(self._source.options.format_for(queue)) is type(theirs)

    def _refuse(self, stored: Stored, error: SerializeError) -> StepResult:
        self._refusals += 1
        if self._refusals <= _REFUSALS_SHOWN:
            try:
                name = f"{self._source.unpack(stored).message.id[:200]!r}"
            except SerializeError:
                name = "a message" if stored.problem else f"a message ({fingerprint(stored.body)})"
            self._warn(f"Left {name} in {stored.queue}: {error}")
        return StepResult.REFUSED
