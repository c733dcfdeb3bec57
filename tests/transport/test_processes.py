from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.support.waiting import wait_until
from tests.transport.helpers import Inbox, bodies, both_stores, publish


@both_stores
def test_a_child_that_closes_an_inherited_connection_leaves_its_parents_claims(project, url):
    source = """
        import kombu, sys
        connection = app.connection()
        queue = connection.SimpleQueue("work")
        queue.put(1)
        message = queue.get(timeout=20)
        if not os.fork():
            queue.close()
            connection.close()
            sys.exit()
        os.wait()
        note(queue.qsize())
        message.ack()
        queue.put(2)
        note(queue.get(timeout=20).payload)
    """
    project.write_app(source, url)
    assert project.python("app.py").stderr == ""
    assert project.notes() == [0, 2]


@both_stores
def test_forked_and_threaded_producers_share_one_app(project, connect, url):
    """As gunicorn's --preload does: a bare fork, with connections already in the pool."""
    source = """
        from concurrent.futures import ThreadPoolExecutor
        send = lambda number: app.send_task("t", [number], queue="work")
        send(-1)
        for child in range(3):
            if not os.fork():
                with ThreadPoolExecutor(4) as threads:
                    list(threads.map(send, range(child * 40, child * 40 + 40)))
                note(app.control.ping(timeout=0.01))
                os._exit(0)
        send(-2)
        for child in range(3):
            os.wait()
    """
    project.write_app(source, url)
    assert project.python("app.py").stderr == ""
    assert project.notes() == [[], [], []]
    assert sorted(body[0][0] for body in bodies(connect(url))) == list(range(-2, 120))


@both_stores
def test_threads_publish_and_ack_on_one_channel(connect, url):
    connection = connect(url)
    inbox = Inbox(connection, "work", prefetch_count=5)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: publish(connection, number), range(200)))
        for count in range(1, 201):
            inbox.wait_for(count)
            threads.submit(inbox[-1].ack)
    assert sorted(inbox.wait_for(200)) == list(range(200))
    assert connection.connection.store.counts("work").in_flight == 0


@both_stores
def test_a_closed_consumer_leaves_no_thread_or_descriptor(connect, url):
    def consume():
        with connect(url) as connection:
            publish(connection, 1)
            Inbox(connection, "work", no_ack=True).wait_for(1)

    process = psutil.Process()
    consume()
    threads, descriptors = process.num_threads(), process.num_fds()
    for _ in range(5):
        consume()
    wait_until(lambda: process.num_threads() <= threads and process.num_fds() <= descriptors, 10)
