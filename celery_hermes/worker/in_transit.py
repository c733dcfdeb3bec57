"""Lets a warm shutdown ack the tasks that were on their way to a pool child."""

from typing import Any


def keep_tasks_in_transit(consumer: Any) -> None:
    """On closing, prefork forgets each task that no child has accepted yet, even one in a child's pipe.

    That child runs it all the same and waits 30 s for the result to be read, and the task then runs again.
    """
    celery_close = consumer.blueprint.on_close

    def close() -> None:
        jobs = getattr(getattr(consumer.pool, "_pool", None), "_cache", {})
        written = {id: job for id, job in list(jobs.items()) if getattr(job, "_write_to", None)}
        celery_close()
        jobs.update({id: job for id, job in written.items() if not job.ready()})

    consumer.blueprint.on_close = close
