"""Makes further calls' messages from the one that Celery built."""

from collections.abc import Mapping
from typing import Any

from celery.utils.saferepr import saferepr
from kombu import compression, serialization

from celery_hermes.bulk.producers import Prepared, prepare
from kombu_hermes.message import new_id

_SCALARS = frozenset([int, float, bool, type(None), str])


class TaskTemplate:
    """Does what is left of ``apply_async`` once the options, the route and the headers are known."""

    def __init__(
        self, task: Any, options: Mapping[str, Any], producer: Any, body: Any, published: Mapping[str, Any]
    ) -> None:
        """``options`` went to ``apply_async``, which gave ``body`` and ``published`` to ``producer``."""
        app, given = task.app, {**options, **(options.get("headers") or {})}
        self._first, self.route = prepare(producer, body, published)
        self._embed = body[2]
        self._serializer = published["serializer"]
        self._compression = published["compression"] or producer.compression
        self._check = getattr(task, "__header__", None) if task.typing else None
        self._id_headers = [name for name in ("id", "root_id") if self._has_id(self._first.headers, name)]
        self._correlates = self._has_id(self._first.properties, "correlation_id")
        self._args_limit = app.amqp.argsrepr_maxsize
        self._kwargs_limit = app.amqp.kwargsrepr_maxsize
        # A repr that the sender chose, as to hide a secret, stays.
        self._has_reprs = given.get("argsrepr") is None, given.get("kwargsrepr") is None
        self._levels = app.conf.get("task_repr_maxlevels", 3)

    def _has_id(self, fields: Mapping[str, Any], name: str) -> bool:
        return bool(fields.get(name) == self._first.headers["id"])

    def copy(self, args: Any, kwargs: dict[str, Any]) -> tuple[str, Prepared]:
        if self._check:
            self._check(*args, **kwargs)
        id, first = new_id(), self._first
        headers, properties = first.headers.copy(), first.properties.copy()
        for name in self._id_headers:
            headers[name] = id
        if self._correlates:
            properties["correlation_id"] = id
        if self._has_reprs[0]:
            headers["argsrepr"] = _repr(args, self._args_limit, self._levels)
        if self._has_reprs[1]:
            headers["kwargsrepr"] = _repr(kwargs, self._kwargs_limit, self._levels)
        content_type, encoding, body = serialization.dumps((args, kwargs, self._embed), self._serializer)
        if self._compression:
            body, _ = compression.compress(body, self._compression)
        return id, Prepared(body, first.priority, content_type, encoding, headers, properties)


def _repr(arguments: Any, limit: int | None, levels: int | None) -> str:
    """Celery's ``saferepr`` is slow, and for short, flat and plain arguments it is the same as ``repr``."""
    values = [*arguments, *arguments.values()] if type(arguments) is dict else arguments
    if type(arguments) in (tuple, dict) and _SCALARS.issuperset(map(type, values)):
        text = repr(arguments)
        if limit and len(text) < limit and "\\" not in text and '"' not in text:
            return text
    return str(saferepr(arguments, limit, maxlevels=levels))
