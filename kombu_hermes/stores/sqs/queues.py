"""From our queue names to SQS's queues, which are created only when they are missing."""

import time
from collections.abc import Iterator
from typing import Any

from kombu_hermes.errors import NotSupported, StoreError
from kombu_hermes.stores.sqs import limits
from kombu_hermes.stores.sqs.client import AccessDenied, QueueMissing, SqsClient
from kombu_hermes.stores.sqs.options import SqsOptions
from kombu_hermes.stores.values import FAILED_SUFFIX, TRANSIENT_PREFIX, failed_queue

#: AWS says to wait this long before using a new queue.
NEW_QUEUE_SECONDS = 1.0


class Queues:
    """A ``queue`` is what callers say. A ``name`` is what SQS calls it, prefix included."""

    def __init__(self, client: SqsClient, options: SqsOptions) -> None:
        self._client = client
        self._prefix = options.queue_name_prefix
        self._predefined = options.predefined_queues
        self._urls: dict[str, str] = {}
        self._deleted: set[str] = set()  # SQS goes on listing a deleted queue for a while.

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
        """The queue's URL, or None if there is no such queue, or no access to it."""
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
        for pause in (0, NEW_QUEUE_SECONDS):
            try:
                return self._client.call(action, name, QueueUrl=self.ensure(name), **parameters)
            except QueueMissing as error:
                if self._predefined:
                    raise _no_access(name) from error
                self._urls.pop(name, None)
                time.sleep(pause)
        try:
            return self._client.call(action, name, QueueUrl=self.ensure(name), **parameters)
        except QueueMissing as error:
            raise _no_access(name) from error

    def call_if_found(self, action: str, name: str, **parameters: Any) -> dict[str, Any]:
        """Make a request of a queue, or give an empty answer if it is missing. No access raises."""
        if url := self.find(name):
            try:
                return self._client.call(action, name, QueueUrl=url, **parameters)
            except QueueMissing as error:
                if self._predefined or self.find(name):
                    raise _no_access(name) from error
        elif not self._predefined:
            self.check_missing(name, strictly=not name.endswith(FAILED_SUFFIX))
        return {}

    def check_missing(self, name: str, *, strictly: bool) -> None:
        """Raise if a queue that was not found is listed. ``strictly`` also raises if that cannot be told."""
        if self._predefined or name in self._deleted:
            return
        try:
            is_listed = name in self._listed(name)
        except AccessDenied as error:
            if strictly:
                raise _no_access(name, "Allow sqs:ListQueues, which tells the two apart") from error
        else:
            if is_listed and not self.find(name):  # Somebody may have created it just now.
                raise AccessDenied(
                    f"SQS lists the queue {name!r}, but these credentials have no access to it, or it was "
                    "deleted within the last minute. Check its policy, and allow sqs:GetQueueUrl"
                )

    def delete(self, name: str) -> None:
        self.call_if_found("delete_queue", name)
        self._deleted.add(name)
        self._urls.pop(name, None)

    def all(self) -> list[str]:
        """The queues under our prefix, without those that hold another's failed messages."""
        names = {name for name in self._predefined or self._usable() if name.startswith(self._prefix)}
        names -= set(map(failed_queue, names))
        return sorted(name.removeprefix(self._prefix) for name in names)

    def _usable(self) -> Iterator[str]:
        for name in self._listed(self._prefix):
            if limits.NAME.fullmatch(name) and len(failed_queue(name)) <= limits.MAX_NAME_LENGTH:
                yield name

    def _listed(self, prefix: str) -> Iterator[str]:
        page: dict[str, Any] = {"QueueNamePrefix": prefix, "MaxResults": 1000}
        while True:
            response = self._client.call("list_queues", prefix + "*", **page)
            yield from (url.rpartition("/")[2] for url in response.get("QueueUrls", ()))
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
                f"The queue {name!r} does not exist or these credentials have no access to it, and they may "
                "not create it. Check its policy, create it, or allow sqs:CreateQueue"
            ) from error
        return self._urls[name]


def _no_access(name: str, advice: str = "Check its policy, and the rights of the credentials") -> StoreError:
    return AccessDenied(
        f"The queue {name!r} does not exist, or these credentials have no access to it. {advice}"
    )
