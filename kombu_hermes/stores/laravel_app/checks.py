"""The doctor's check of what we can see of the application's cache."""

from collections.abc import Iterator, Sequence
from itertools import islice

from kombu_hermes.formats.laravel_unique import LOCK_PREFIX
from kombu_hermes.stores.checks import SAMPLE, Finding
from kombu_hermes.stores.laravel_app.cache import Cache
from kombu_hermes.stores.laravel_app.options import AppOptions

_SET_PREFIX = "Set the option 'cache_prefix' to what Cache::getPrefix() returns."


def check_cache(caches: Sequence[Cache], options: AppOptions) -> Iterator[Finding]:
    if not any(cache.is_there() for cache in caches):
        yield Finding(
            "warning",
            "Laravel's cache is not in this database, so Python sees no unique lock, pause or restart.",
            "If the cache is in Redis, set the option 'redis_url'.",
        )
    elif options.cache_prefix is None:
        yield Finding(
            "warning",
            "Python does not obey queue:pause or queue:restart, and runs no unique job.",
            _SET_PREFIX,
        )
    else:
        keys = [key for cache in caches for key in islice(cache.locks_with(LOCK_PREFIX), SAMPLE)]
        if keys and not any(options.cache_prefix + LOCK_PREFIX in key for key in keys):
            found = keys[0].partition(LOCK_PREFIX)[0]
            yield Finding("warning", f"Laravel's unique locks start with {found!r:.200}.", _SET_PREFIX)
