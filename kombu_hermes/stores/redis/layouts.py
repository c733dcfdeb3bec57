"""Which programs keep a queue in which type of Redis key."""

_ADVICE = {
    "set": "Hermes's RedisSetDriver and PredisSetDriver write sets, as does efabrica's RedisProxySetDriver: "
    "for those, set the option layout='set'. If PHP expects another type, a Python producer without the "
    "option made this set: move its messages out, since PHP cannot send until it is gone.",
    "zset": "REMP's drivers write sorted sets: for those, set the option layout='zset' (layout=zset in a "
    "URL). So does efabrica's RedisProxySortedSetDriver, which needs the option schedule_key too.",
    "list": "kombu's own redis:// transport writes lists: drain its queue, or use another queue name, "
    "database or global_keyprefix. So does efabrica's RedisProxyListDriver: for that, set the option "
    "layout='list'. Laravel's lists need laravel-redis://.",
    "stream": "efabrica's RedisProxyStreamDriver writes streams, which are not supported: "
    "its workers delete the messages that other consumers hold. Move PHP to its list or sorted set driver.",
}


def advice_for(kind: str | None) -> str:
    """What to do about a queue's key of this type, when it is not the layout's."""
    return _ADVICE.get(
        kind or "", "Another program uses it: choose another name, database or global_keyprefix."
    )
