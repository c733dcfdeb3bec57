import textwrap

import pytest

from kombu_hermes import Emitter
from kombu_hermes.stores.values import State

PRIORITIES = {110: "high", 100: "normal"}
OPTIONS = {"priorities": PRIORITIES}


class Queues:
    """The test's own view of a broker."""

    def __init__(self, broker, emitter):
        self.broker = broker
        self.emit, self.send = emitter.emit, emitter.send

    def stored(self, queue, state):
        return list(self.broker.browser.scan(queue, state))

    def failed(self, queue="normal"):
        return self.stored(queue, State.FAILED)

    def waiting(self, queue="normal"):
        return [self.broker.unpack(each).message for each in self.stored(queue, State.READY)]

    def counts_of(self, queue="normal"):
        counts = self.broker.store.counts(queue)
        return counts.ready, counts.delayed, counts.in_flight, counts.failed

    def take(self, queue):
        """The bodies that are ready, on any store."""
        claims = self.broker.store.claim([queue], 10, fresh=True)
        for claim in claims:
            self.broker.store.ack(claim)
        return [claim.body for claim in claims]


@pytest.fixture
def queues(url, open_broker):
    with Emitter(url, **OPTIONS) as emitter:
        yield Queues(open_broker(url, **OPTIONS), emitter)


@pytest.fixture
def write_app(project, url):
    def write(source, arguments="", **conf):
        start = f"from celery_hermes import Hermes\nhermes = Hermes(app, {arguments})\n"
        project.write_app(start + textwrap.dedent(source), url, OPTIONS, **conf)

    return write
