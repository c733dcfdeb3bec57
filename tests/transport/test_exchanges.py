import re

import pytest
from amqp.exceptions import NotFound
from hypothesis import given
from hypothesis import strategies as st
from kombu import Exchange, Queue

from kombu_hermes import NotSupported
from kombu_hermes.stores.values import State
from kombu_hermes.transport.routing.bindings import topic_matches
from tests.support.waiting import wait_until
from tests.transport.helpers import Inbox, bodies, both_stores, publish, take_all

TASK = {"body": [[], {}, {}], "headers": {"task": "add", "id": "the-id"}}


@both_stores
@pytest.mark.parametrize(
    ("type", "expected"),
    [
        ("direct", {"a.b": ["a.b"], "a.*": [], "#": []}),
        ("topic", {"a.b": ["a.b"], "a.*": ["a.b", "a.c"], "#": ["a.b", "a.c", "z"]}),
        ("fanout", dict.fromkeys(["a.b", "a.*", "#"], ("a.b", "a.c", "z"))),
    ],
    ids=["direct", "topic", "fanout"],
)
def test_another_process_routes_by_our_bindings(project, connect, url, type, expected):
    connection = connect(url)
    for key in expected:
        Queue(key, Exchange("news", type), key)(connection).declare()
    source = f"""if True:
        import kombu, kombu_hermes
        for key in "a.b", "a.c", "z":
            kombu.Connection({url!r}).Producer().publish(key, exchange="news", routing_key=key)
    """
    assert project.python("-c", source).stderr == ""
    for key, wanted in expected.items():
        assert bodies(connection, key) == list(wanted)


@both_stores
def test_two_matching_bindings_give_one_copy_with_its_route(connect, url):
    exchange = Exchange("news", "topic")
    inbox = Inbox(connect(url), Queue("work", exchange, "a.*"))
    Queue("work", exchange, "#")(connect(url)).declare()
    publish(connect(url), 1, "a.b", exchange="news")
    assert inbox.wait_for(1) == [1]
    assert inbox.gets_nothing()
    assert inbox[0].delivery_info.items() >= {"exchange": "news", "routing_key": "a.b"}.items()


@both_stores
def test_a_publisher_learns_of_bindings_that_come_and_go(connect, url):
    consumer, producer = connect(url), connect(url)
    first, second = (Queue(name, Exchange("news"), "key")(consumer) for name in ("first", "second"))

    def reached():
        publish(producer, 1, "key", exchange="news")
        return [name for name in ("first", "second") if bodies(consumer, name)]

    first.declare()
    assert reached() == ["first"]
    second.declare()
    assert reached() == ["first", "second"]
    first.unbind_from(Exchange("news"), "key")
    assert reached() == ["second"]
    second.delete()
    wait_until(lambda: reached() == [])


@both_stores
def test_an_unroutable_task_is_kept_and_can_be_replayed(connect, url, open_broker, caplog):
    connection, browser = connect(url), open_broker(url).browser
    connection.Producer().publish(**TASK, exchange="news", routing_key="nowhere")
    assert "'the-id' goes to the failed messages of the queue 'unroutable'" in caplog.text
    [failed] = browser.scan("unroutable", State.FAILED)
    assert "'news' with the key 'nowhere'" in failed.failure.reason
    assert browser.revive(failed)
    assert [message.headers["id"] for message in take_all(connection, "unroutable")] == ["the-id"]


def test_a_broadcast_or_a_plain_message_that_nobody_hears_is_not_kept(connect, disk_url, open_broker):
    producer, everyone = connect(disk_url).Producer(), Exchange("everyone", "fanout")
    producer.publish(**TASK, exchange=everyone, declare=[everyone])
    producer.publish({"an": "event"}, exchange="news", routing_key="nowhere")
    assert open_broker(disk_url).store.queues() == []


def test_a_wiped_store_does_not_swallow_the_tasks_of_a_producer_that_declared_before(
    connect, redis_url, redis_client
):
    connection = connect(redis_url)
    queue = Queue("work", Exchange("news", "topic"), "#")
    connection.Producer().maybe_declare(queue)
    redis_client.flushall()
    connection.Producer().publish(**TASK, exchange="news", routing_key="key", declare=[queue])
    assert len(bodies(connection)) == 1


@both_stores
def test_declare_counts_and_purge_and_delete_follow_amqp(connect, url):
    connection = connect(url)
    queue = Queue("work")(connection)
    with pytest.raises(NotFound):
        queue.queue_declare(passive=True)
    for number in range(3):
        publish(connection, number)
    assert tuple(queue.queue_declare(passive=True)) == ("work", 3, 0)
    queue.delete(if_empty=True)
    assert queue.purge() == 3
    queue.delete()
    with pytest.raises(NotFound):
        queue.queue_declare(passive=True)


def test_a_headers_exchange_is_refused(connect, disk_url):
    with pytest.raises(NotSupported, match="direct, topic or fanout"):
        Exchange("news", "headers")(connect(disk_url)).declare()


@given(st.lists(st.sampled_from("ab*#"), max_size=5), st.lists(st.sampled_from("ab"), max_size=5))
def test_topics_match_as_a_regular_expression_over_words_does(pattern, words):
    expression = "".join({"*": ".", "#": ".*"}.get(part, part) for part in pattern)
    assert topic_matches(".".join(pattern), ".".join(words)) == bool(re.fullmatch(expression, "".join(words)))
