"""The Celery app of a shop that is moving from PHP. story.py deploys it four times."""

import os

from celery import Celery

from celery_hermes import Hermes
from kombu_hermes import Message

app = Celery("app", broker="hermes://./hermes")
app.conf.broker_transport_options = {"priorities": {110: "shop_high", 100: "shop"}}
hermes = Hermes(app, forward_to={110: "php_high", 100: "php"}, shutdown=True)

if mode := os.environ.get("EXPORT_IN_PYTHON"):

    @hermes.handler("report.export", shadow=mode == "shadow", max_retries=3, retry_delay=3600)
    def export(message: Message) -> None:
        if message.payload.get("format") == "xls":
            raise NotImplementedError("Only PHP's handler can write this format")
        print(f"exported {message.id}")
