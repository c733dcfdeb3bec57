import select

import boto3
import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError

from kombu_hermes import Message
from tests.support.waiting import wait_until

REAL_CALL = BaseClient._make_api_call


class Aws:
    """The SQS side of a test: a raw client, a log of the store's requests, and faults that moto lacks."""

    def __init__(self, client, prefix):
        self.client = client
        self.prefix = prefix
        self.log = []
        #: Operation name to a function of the parameters. It raises, answers, or gives None to pass on.
        self.faults = {}

    def intercept(self, client, operation, parameters):
        if client is not self.client:
            self.log.append((operation, parameters))
            if (fault := self.faults.get(operation)) and (answer := fault(parameters)):
                return answer
        return REAL_CALL(client, operation, parameters)

    def refuse(self, operation, code, status=400):
        def fault(parameters):
            details = {
                "Error": {"Code": code, "Message": "No"},
                "ResponseMetadata": {"HTTPStatusCode": status},
            }
            raise ClientError(details, operation)

        self.faults[operation] = fault

    def requests(self, operation):
        return [parameters for name, parameters in self.log if name == operation]

    def create(self, queue, **attributes):
        return self.client.create_queue(QueueName=self.prefix + queue, Attributes=attributes)["QueueUrl"]

    def url(self, queue):
        return self.client.get_queue_url(QueueName=self.prefix + queue)["QueueUrl"]

    def send(self, queue, body, **parameters):
        """What PHP's driver does: create the queue by name, and send the body alone."""
        self.client.send_message(QueueUrl=self.create(queue), MessageBody=body, **parameters)

    def receive(self, queue):
        response = self.client.receive_message(
            QueueUrl=self.url(queue), MaxNumberOfMessages=10, MessageAttributeNames=["All"]
        )
        return response.get("Messages", [])

    def counts_of(self, queue):
        """Ready, delayed and in flight."""
        found = self.client.get_queue_attributes(QueueUrl=self.url(queue), AttributeNames=["All"])[
            "Attributes"
        ]
        return tuple(
            int(found[f"ApproximateNumberOfMessages{kind}"]) for kind in ("", "Delayed", "NotVisible")
        )


@pytest.fixture(scope="session")
def raw_clients():
    return {}


@pytest.fixture
def aws(sqs_prefix, raw_clients, monkeypatch):
    if not raw_clients:
        raw_clients["sqs"] = boto3.Session().client("sqs")
    aws = Aws(raw_clients["sqs"], sqs_prefix)
    monkeypatch.setattr(BaseClient, "_make_api_call", lambda *args: aws.intercept(*args))
    return aws


@pytest.fixture
def connect(aws, sqs_url, open_broker):
    return lambda **options: open_broker(sqs_url, **options)


def put(broker, queue="hermes", payload=None, **fields):
    item = broker.pack(queue, Message("job", payload, **fields))
    broker.store.put(queue, item)
    return item.body


def take(broker, queue="hermes", count=1):
    """Receive without a poller."""
    claims = []
    wait_until(
        lambda: claims.extend(broker.store.claim([queue], count - len(claims))) or len(claims) == count
    )
    return claims


def consume(store, queues, limit=1):
    """Wait for claims as the transport does: only the descriptor may wake it."""
    while not (claims := store.claim(queues, limit)):
        assert select.select([store.fileno()], [], [], 20)[0]
        store.refresh()
    return claims
