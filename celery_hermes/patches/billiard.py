"""What the worker needs of the prefork pool beyond its public interface."""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def keeping_sent_jobs(pool: Any) -> Iterator[None]:
    """When the consumer closes, prefork forgets each job that no child has accepted, even one in a pipe.

    That child runs it all the same, and waits 30 s for its result to be read. The task then runs again.
    """
    jobs = pool._pool._cache
    sent = {id: job for id, job in list(jobs.items()) if job._write_to}
    yield
    jobs.update({id: job for id, job in sent.items() if not job.ready()})
