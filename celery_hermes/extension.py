"""``Hermes(app)``."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

from celery import Celery

from celery_hermes.brokers import brokers_of, is_ours
from celery_hermes.handler_task import EAGER_MESSAGE, runner_of, update_task
from celery_hermes.handlers import Handlers, RetryDelay
from celery_hermes.hooks import Hooks
from celery_hermes.limits.task import LimitedTask
from celery_hermes.running.handler_runner import HandlerRunner
from celery_hermes.running.supervisor import Supervisor
from celery_hermes.tracing import trace_extension
from kombu_hermes.broker import Broker
from kombu_hermes.emitter import Sender, as_data, is_replaced, send_message, send_messages, withhold
from kombu_hermes.errors import ConfigurationError, import_extra
from kombu_hermes.message import Message
from kombu_hermes.options import DEFAULT_PRIORITY, Options, priority_table
from kombu_hermes.stores.shutdown import names_file
from kombu_hermes.transport.codec.shapes import as_call

if TYPE_CHECKING:
    from celery_hermes.ledger import Ledger

Function = TypeVar("Function", bound=Callable[..., Any])
Model = TypeVar("Model")
Result = TypeVar("Result")


class Hermes(Sender):
    """Handlers, forwarding and Hermes's worker rules for a Celery app. It reads settings only when used.

    :param forward_to: The queue for the types that have no handler here, or a table of one for each priority.
    :param shutdown: True to watch Hermes's shutdown signal, or the file or key to watch.
    :param max_items: A worker stops after this many messages. 0 means no limit.
    :param ledger: The SQLAlchemy URL of a database in which to record jobs and workers.
    """

    def __init__(
        self,
        app: Celery,
        *,
        forward_to: str | Mapping[int, str] | Mapping[str, str] | None = None,
        shutdown: bool | str | os.PathLike[str] | None = None,
        max_items: int = 0,
        ledger: str | None = None,
    ) -> None:
        if not isinstance(max_items, int) or max_items < 0:
            raise ConfigurationError(f"max_items must be a whole number, or 0 for no limit: {max_items!r}")
        if shutdown is not None and not isinstance(shutdown, (bool, str, os.PathLike)):
            raise ConfigurationError(f"shutdown must be True, a path or a key: {shutdown!r}")
        if (earlier := hermes_of(app)) and _is_in_use(earlier):
            raise ConfigurationError("This app has a Hermes already: import that one")
        self.app: Celery = app
        self.forward_to = _forwarding(forward_to)
        if shutdown and shutdown is not True and names_file(shutdown) and not os.path.isabs(shutdown):
            shutdown = Path(shutdown).absolute()  # A task may change the working directory.
        self.shutdown = shutdown
        self.max_items = max_items
        self.handlers: Handlers = Handlers()
        self.hooks: Hooks = Hooks()
        self.brokers = brokers_of(app)
        #: A shutdown signal after this time means that the code loaded here is stale.
        self.started = time.time()
        self.ledger: Ledger | None = None
        if ledger is not None:
            import_extra("sqlalchemy", "ledger")
            from celery_hermes import ledger as package

            self.ledger = package.Ledger(ledger, app, self.brokers)
        self.supervisor = Supervisor(self.hooks, self.ledger, self.brokers)
        self._runner = HandlerRunner(self.handlers, self.supervisor)
        app.hermes_extension = self
        app.on_after_finalize.connect(self._register_tasks)

    # Consuming

    @overload
    def handler(
        self,
        type: str,
        *,
        payload: type[Model],
        shadow: bool = False,
        max_retries: int | None = 0,
        can_retry: Callable[[Message[Model], Exception], bool | Awaitable[bool]] | None = None,
        retry_delay: RetryDelay | None = None,
        **task_options: Any,
    ) -> Callable[[Callable[[Message[Model]], Result]], Callable[[Message[Model]], Result]]: ...

    @overload
    def handler(
        self,
        type: str,
        *,
        payload: None = None,
        shadow: bool = False,
        max_retries: int | None = 0,
        can_retry: Callable[[Message, Exception], bool | Awaitable[bool]] | None = None,
        retry_delay: RetryDelay | None = None,
        **task_options: Any,
    ) -> Callable[[Function], Function]: ...

    def handler(
        self,
        type: str,
        *,
        payload: Any = None,
        shadow: bool = False,
        max_retries: int | None = 0,
        can_retry: Callable[[Message, Exception], bool | Awaitable[bool]] | None = None,
        retry_delay: RetryDelay | None = None,
        **task_options: Any,
    ) -> Callable[[Any], Any]:
        """Call the decorated function, which stays as it is, with each message of this type.

        :param payload: A pydantic model or a dataclass, into which the payload is validated.
        :param shadow: True to run on a copy, while PHP still gets the message.
        :param max_retries: How often to retry when the function raises. None means no limit.
        :param can_retry: A function of the message and the error, which may forbid a retry.
        :param retry_delay: Seconds, a ``timedelta``, or a function of the retries so far.
        :param task_options: Celery's options for a task, such as ``time_limit``, and ``limits``.
        """
        if not isinstance(type, str) or not type:
            raise ConfigurationError('Name the type of message: @hermes.handler("report.export")')

        def register(function: Function) -> Function:
            self.handlers.add(
                type, function, max_retries, can_retry, retry_delay, task_options, payload, bool(shadow)
            )
            if self.app.finalized:
                update_task(self.app, self.handlers, self._runner, type)
            return function

        return register

    def unregister(self, type: str | None = None, function: Callable[[Message], Any] | None = None) -> None:
        """Remove one handler, those of a type, or all."""
        for each in self.handlers.types() if type is None else [type]:
            self.handlers.remove(each, function)
            if self.app.finalized:
                update_task(self.app, self.handlers, self._runner, each)

    def handles(self, type: str) -> bool:
        """Whether the app has a handler or a plain task for this type. A shadow does not count."""
        return type in self.app.tasks and not self.shadows(type)

    def shadows(self, type: str) -> bool:
        """Whether the app runs copies of this type while PHP handles it."""
        return self.handlers.are_shadows(type)

    def pause_when(self, check: Function) -> Function:
        """The worker takes no messages while ``check()`` is true. It asks every second."""
        self.hooks.pause_checks.append(check)
        return check

    def discard_when(self, check: Function) -> Function:
        """A message is acked without being run when ``check(message)`` is true."""
        self.hooks.discard_checks.append(check)
        return check

    def on_error(self, callback: Function) -> Function:
        """Call ``callback(message, error)`` whenever a handler or a task raises."""
        self.hooks.error_callbacks.append(callback)
        return callback

    # Producing

    def send(self, message: Message, priority: int = DEFAULT_PRIORITY) -> Message:
        if self.app.conf.task_always_eager and self.handles(message.type):
            self._apply(message, priority)
            return message
        if withhold.get():  # Neither the ledger nor a unique key is to know of it.
            return send_message(self.broker, message, priority)
        options = self.brokers.options
        queue, message = options.queue_for_type(message.type, priority), as_data(message, options)
        has_tasks = self.app.finalized or self.app.autofinalize
        task, sent = self.app.tasks.get(message.type) if has_tasks else None, []
        if not isinstance(task, LimitedTask):
            return self._store(message, queue, priority)
        first = task.send_message(message, queue, lambda: sent.append(self._store(message, queue, priority)))
        return sent[0] if first is None else dataclasses.replace(message, id=first)

    def send_many(self, messages: Sequence[tuple[Message, int]], on_sent: Callable[[int], None]) -> None:
        """They are stored together, unless something must see each one stored."""
        tasks = self.app.tasks if self.app.finalized or self.app.autofinalize else {}
        limited = [task for each, _ in messages if isinstance(task := tasks.get(each.type), LimitedTask)]
        if (
            self.app.conf.task_always_eager
            or self.ledger
            or withhold.get()
            or is_replaced(self.send, Hermes.send)
            or any(task.unique_limit() for task in limited)
        ):
            super().send_many(messages, on_sent)
        else:
            unsent = dict(enumerate(messages))
            self.brokers.use(lambda broker: send_messages(broker, unsent, on_sent, trace_extension()))

    def _store(self, message: Message, queue: str, priority: int) -> Message:
        with self.ledger.sending(message, queue) if self.ledger else contextlib.nullcontext(message) as ready:
            return self.brokers.use(lambda broker: send_message(broker, ready, priority, trace_extension()))

    def send_shutdown(self) -> None:
        """Stop the PHP and Python workers that are running now and watch this app's signal."""
        self.brokers.use(lambda broker: broker.shutdown_signal(self.shutdown or True).send())

    @property
    def broker(self) -> Broker:
        return self.brokers.live()

    def _apply(self, message: Message, priority: int) -> None:
        """Run eagerly. The message is encoded first, so a test meets the errors that production would."""
        if is_ours(self.app.connection_for_write()):
            options = self.brokers.options
        else:
            options = Options.parse(
                {"priorities": self.app.conf.broker_transport_options.get("priorities")}, {}
            )
        queue = options.queue_for_type(message.type, priority)
        format = options.format_for(queue)
        message = format.decode(format.encode(as_data(message, options), queue), queue).message
        task = self.app.tasks[message.type]
        args, kwargs = ([], {}) if runner_of(task) else as_call(message.payload)
        task.apply(args, kwargs, task_id=message.id, priority=priority, headers={EAGER_MESSAGE: message})

    def _register_tasks(self, **_: Any) -> None:
        for type in self.handlers.types():
            update_task(self.app, self.handlers, self._runner, type)


def hermes_of(app: Celery) -> Hermes | None:
    return getattr(app, "hermes_extension", None)


def _is_in_use(hermes: Hermes) -> bool:
    """Whether another ``Hermes(app)`` would drop something that was set up on this one."""
    settings = (hermes.forward_to, hermes.shutdown, hermes.max_items, hermes.ledger)
    return bool(hermes.handlers.types() or any(settings) or hermes.hooks != Hooks())


def _forwarding(forward_to: object) -> str | dict[int, str] | None:
    if forward_to is None or (isinstance(forward_to, str) and forward_to):
        return forward_to
    try:
        return priority_table(forward_to)
    except ValueError as error:
        raise ConfigurationError(f"forward_to must be a queue's name, or a table of them: {error}") from None
