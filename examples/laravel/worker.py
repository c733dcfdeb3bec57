"""Takes Laravel's ``default`` queue, runs its exports, and passes every other job on to the queue ``php``."""

import os

from celery import Celery

from celery_hermes import Hermes
from kombu_hermes import Message
from kombu_hermes.laravel import Protected, to_datetime

app = Celery(broker=f"laravel-redis://127.0.0.1:{os.environ.get('REDIS_PORT', 6379)}/0")
app.conf.broker_transport_options = {
    "global_keyprefix": "laravel_database_",
    "cache_prefix": "laravel_cache:",
}
app.conf.worker_prefetch_multiplier = 1
hermes = Hermes(app, forward_to="php", shutdown=True)


@hermes.handler(r"App\Jobs\Export")
def export(message: Message) -> None:
    report, until = message.payload["report"], to_datetime(message.payload["until"])
    hermes.emit(r"App\Jobs\Notify", {"text": Protected(f"{report} is exported up to {until:%Y-%m-%d}")})
