"""Whether the worker is stopping, as its threads and its forked pool processes see it."""

import mmap

from celery.worker import state

#: One byte that forked children share with the main process. They get no signal in a warm shutdown.
_shared_flag = mmap.mmap(-1, 1)


def is_stopping() -> bool:
    # Celery's two flags hold an exit status once they are set, and 0 is one.
    flags = (state.should_stop, state.should_terminate)
    return bool(_shared_flag[0]) or any(flag is not None and flag is not False for flag in flags)


def tell_pool(*, stopping: bool) -> None:
    _shared_flag[0] = stopping
