"""What the worker needs of kombu beyond its public interface."""

import functools
import threading
from collections.abc import Iterable
from typing import Any


def cached_properties() -> list[Any]:
    """Each has one lock for all instances, and kombu's subclass takes it at every read."""
    classes, unvisited = {}, [object]
    while unvisited:
        for each in type.__subclasses__(unvisited.pop()):
            if id(each) not in classes:
                classes[id(each)] = each
                unvisited.append(each)
    kinds = {functools.cached_property, *functools.cached_property.__subclasses__()}
    return [
        value for each in classes.values() for value in tuple(vars(each).values()) if type(value) in kinds
    ]


def renew_locks(properties: Iterable[Any]) -> None:
    for each in properties:
        each.lock = threading.RLock()
