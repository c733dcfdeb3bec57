"""A fault at each step between the result of a chord's last part and the sending of its body."""

import pytest
from celery import chord

APP = """
from celery.canvas import Signature
from redis import ConnectionError, Redis

Backend = type(app.backend)

def is_first_time():
    is_first = not os.path.exists("struck")
    open("struck", "w").close()
    return is_first

def die_before(owner, name):
    original = getattr(owner, name)

    def call(*args, **kwargs):
        if is_first_time():
            time.sleep(0.2)  # The worker must first hear that this process has the task.
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*args, **kwargs)

    setattr(owner, name, call)

def lose_the_reply_to_the_count():
    execute = Redis.execute_command

    def call(client, *args, **kwargs):
        reply = execute(client, *args, **kwargs)
        if args[0] == "EVALSHA" and "celery-taskset-meta" in repr(args[3]) and is_first_time():
            raise ConnectionError("Connection closed by server.")
        return reply

    Redis.execute_command = call

@app.task(name="seven")
def seven(*results):
    return [7, *results]
"""
DEATHS = {
    "counting": "die_before(Backend, 'on_chord_part_return')",
    "joining": "die_before(Backend, 'restore_group')",
    "sending": "die_before(Signature, 'delay')",
}


def run_chord(project, broker, backend, fault):
    project.write_app(
        APP + fault,
        broker,
        result_backend=backend,
        task_acks_late=True,
        task_reject_on_worker_lost=True,
        worker_lost_wait=0.1,
        # Celery's Redis backend reserves the sending of a body for a time that follows from these.
        result_chord_join_timeout=1,
        task_publish_retry=False,
        broker_connection_timeout=1,
    )
    client = project.client()
    result = chord([client.signature("seven")], client.signature("seven"), app=client)()
    project.worker(pool="prefork", concurrency=1)
    return result.get(timeout=40)


@pytest.mark.parametrize("step", DEATHS)
@pytest.mark.parametrize("store", ["disk", "redis"])
def test_the_body_runs_although_the_last_part_dies_before(
    project, tmp_path, redis_server, redis_url, store, step
):
    disk = f"hermes://{tmp_path}/queues"
    broker, backend = (disk, disk) if store == "disk" else (redis_url, redis_server.url("redis"))

    assert run_chord(project, broker, backend, DEATHS[step]) == [7, [[7]]]
    assert (project.path / "struck").exists()


def test_the_body_runs_although_the_reply_to_the_last_count_is_lost(project, redis_server, redis_url):
    pytest.importorskip("celery", "5.7", reason="Earlier releases count with no script.")

    assert run_chord(project, redis_url, redis_server.url("redis"), "lose_the_reply_to_the_count()") == [
        7,
        [[7]],
    ]
    assert (project.path / "struck").exists()
