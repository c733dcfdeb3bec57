"""Questions that have one value for an answer, so that any number of them fit in one query."""

import functools
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from kombu_hermes.stores.laravel_app.sql.database import Database

#: For a question's query: the time at which it is asked, in whole seconds and in microseconds.
SECONDS = sa.bindparam("seconds", type_=sa.BigInteger)
MICROSECONDS = sa.bindparam("microseconds", type_=sa.BigInteger)
_MOST_COLUMNS = 500


class Question(NamedTuple):
    """``query(*arguments)`` selects at most one value."""

    query: Callable[..., "sa.Select[Any]"]
    arguments: tuple[Hashable, ...]


Ask = Callable[[Sequence[Question]], list[Any]]


def clock() -> dict[str, int]:
    now = time.time()
    return {"seconds": int(now), "microseconds": int(now * 1e6)}


def ask(database: Database, questions: Sequence[Question]) -> list[Any]:
    answers: list[Any] = []
    for start in range(0, len(questions), _MOST_COLUMNS):
        answers += database.run(functools.partial(_answer, tuple(questions[start : start + _MOST_COLUMNS])))
    return answers


def _answer(questions: tuple[Question, ...], connection: sa.Connection) -> Sequence[Any]:
    return connection.execute(_query(questions), clock()).all()[0]


@functools.lru_cache(maxsize=64)
def _query(questions: tuple[Question, ...]) -> "sa.Select[Any]":
    return sa.select(*(each.query(*each.arguments).scalar_subquery() for each in questions))
