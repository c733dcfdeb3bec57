"""Copies of a job's message: for a handler to change, and for the store to keep."""

import dataclasses
import time
from typing import Any

from celery_hermes.running.job import HANDLERS_KEY, Job
from kombu_hermes.errors import SerializeError
from kombu_hermes.formats.base import EXTENSION_VERSION, Format
from kombu_hermes.message import Message
from kombu_hermes.stores.values import Copy, Failure, Item
from kombu_hermes.transport.codec.shapes import as_payload


class Copier:
    """Makes each copy from the stored bytes, since a handler may have changed the payload that it got."""

    def __init__(self, job: Job, format: Format, request: Any) -> None:
        self._job = job
        self._format = format
        self._request = request

    def first_message(self) -> Message:
        """The message as the worker decoded it, for the first code that sees it."""
        return self._with_call(self._job.message) if self._job.has_payload else self.fresh_message()

    def fresh_message(self) -> Message:
        payload = self._format.decode(self._job.raw, self._job.queue).message.payload
        return self._with_call(dataclasses.replace(self._job.message, payload=payload))

    def unchanged(self, failure: Failure | None = None) -> Copy:
        return Copy(self._item(self._job.raw, self._job.message), failure)

    def retry(self, delay: float, names: list[str] | None) -> Copy:
        """Raises SerializeError if the format cannot hold a retry."""
        changes = {"retries": self._job.message.retries + 1, "execute_at": time.time() + delay}
        return Copy(self._revised(names, **changes))

    def failed(self, failure: Failure, names: list[str] | None) -> Copy:
        is_whole = names == self._job.handler_names
        return self.unchanged(failure) if is_whole else Copy(self._revised(names), failure)

    def rest(self, names: list[str]) -> Copy | None:
        """A copy for handlers that have not had their turn, or None if the format cannot name them."""
        try:
            item = self._revised(names)
            extension = self._format.decode(item.body, self._job.queue).extension or {}
        except SerializeError:
            return None
        return Copy(item) if extension.get(HANDLERS_KEY) == names else None

    def _with_call(self, message: Message) -> Message:
        if not self._job.is_opaque:
            return message
        return dataclasses.replace(message, payload=as_payload(self._request.args, self._request.kwargs))

    def _revised(self, names: list[str] | None, **changes: Any) -> Item:
        job = self._job
        stored = self._format.decode(job.raw, job.queue)
        message = dataclasses.replace(job.message, payload=stored.message.payload, **changes)
        extension = (stored.extension or {"v": EXTENSION_VERSION}) | ({HANDLERS_KEY: names} if names else {})
        return self._item(self._format.revise(job.raw, message, job.queue, extension), message)

    def _item(self, body: bytes, message: Message) -> Item:
        return Item(body, message.created, message.execute_at, self._job.lane, message.type, portable=False)
