"""From our queue names to SQS's queues, which are created only when they are missing."""

import contextlib
from collections.abc import Iterator
from typing import Any

from kombu_hermes.errors import NotSupported, StoreError, StoreUnavailable
from kombu_hermes.stores.sqs import limits
from kombu_hermes.stores.sqs.client import AccessDenied, Client, QueueMissing
from kombu_hermes.stores.sqs.options import SqsOptions
from kombu_hermes.stores.values import FAILED_SUFFIX, TRANSIENT_PREFIX, failed_queue


class Queues:
    """A ``queue`` is what callers say. A ``name`` is what SQS calls it, prefix included."""

    def __init__(self, client: Client, options: SqsOptions) -> None:
        self._client = client
        self._prefix = options.queue_name_prefix
        self._predefined = options.predefined_queues
        self._urls: dict[str, str] = {}

    def name(self, queue: str) -> str:
        if queue.startswith(TRANSIENT_PREFIX):
            raise NotSupported("hermes-sqs:// has no remote control, events or rpc:// replies")
        name = self._prefix + queue
        if name not in self._predefined:
            room = 0 if name.endswith(FAILED_SUFFIX) else len(FAILED_SUFFIX)
            limits.check_name(name, limits.MAX_NAME_LENGTH - room)
        return name

    def failed_name(self, queue: str) -> str:
        return failed_queue(self.name(queue))

    def find(self, name: str) -> str | None:
        """The queue's URL, or None if there is no such queue."""
        if self._predefined:
            return self._predefined.get(name)
        try:
            self._urls[name] = self._client.call("get_queue_url", name, QueueName=name)["QueueUrl"]
        except QueueMissing:
            self._urls.pop(name, None)
        return self._urls.get(name)

    def ensure(self, name: str) -> str:
        return self._urls.get(name) or self.find(name) or self._create(name)

    def call(self, action: str, name: str, **parameters: Any) -> dict[str, Any]:
        """Make a request of a queue, creating the queue if need be."""
        try:
            return self._client.call(action, name, QueueUrl=self.ensure(name), **parameters)
        except QueueMissing:
            if self._predefined:
                raise
            self._urls.pop(name, None)
        try:
            return self._client.call(action, name, QueueUrl=self.ensure(name), **parameters)
        except QueueMissing as error:
            raise StoreUnavailable(f"{error} A new queue can take a second to appear") from error

    def call_if_found(self, action: str, name: str, **parameters: Any) -> dict[str, Any]:
        """Make a request of a queue, or give an empty answer if it is missing."""
        if url := self.find(name):
            with contextlib.suppress(QueueMissing):
                return self._client.call(action, name, QueueUrl=url, **parameters)
        return {}

    def delete(self, name: str) -> None:
        self.call_if_found("delete_queue", name)
        self._urls.pop(name, None)

    def all(self) -> list[str]:
        """The queues under our prefix, without those that hold another's failed messages."""
        names = {name for name in self._predefined or self._listed() if name.startswith(self._prefix)}
        names -= set(map(failed_queue, names))
        return sorted(name.removeprefix(self._prefix) for name in names)

    def _listed(self) -> Iterator[str]:
        page: dict[str, Any] = {"QueueNamePrefix": self._prefix, "MaxResults": 1000}
        while True:
            response = self._client.call("list_queues", self._prefix + "*", **page)
            for url in response.get("QueueUrls", ()):
                name = url.rpartition("/")[2]
                if limits.NAME.fullmatch(name) and len(failed_queue(name)) <= limits.MAX_NAME_LENGTH:
                    yield name
            if not response.get("NextToken"):
                return
            page["NextToken"] = response["NextToken"]

    def _create(self, name: str) -> str:
        if self._predefined:
            raise StoreError(f"The queue {name!r} is not in the option 'predefined_queues'")
        # Other queues get SQS's defaults, so that PHP's own CreateQueue agrees with what it finds.
        kept = {"MessageRetentionPeriod": str(limits.MAX_RETENTION)} if name.endswith(FAILED_SUFFIX) else {}
        try:
            self._urls[name] = self._client.call("create_queue", name, QueueName=name, Attributes=kept)[
                "QueueUrl"
            ]
        except AccessDenied as error:
            raise StoreError(
                f"The queue {name!r} does not exist, and these credentials may not create it. "
                "Create it, or allow sqs:CreateQueue"
            ) from error
        return self._urls[name]
