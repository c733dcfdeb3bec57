"""One pytest plugin per back end. Each lists its ``BACKENDS``, and so joins every shared suite."""

import importlib
import pkgutil
import sys
from dataclasses import dataclass

import pytest

TRAITS = {
    "ordered",  # Ready messages of one queue and lane come first in, first out.
    "lanes",  # Private queues have priorities 0 to 9.
    "strict",  # A worker takes from shared queues strictly by number.
    "records",  # It has Records, and so pauses, and remote control through our transport.
    "browser",
    "lines",  # Messages can wait for a slot, so it keeps limits. A store with no records has none.
    "leases",  # A claim that nobody renews returns after visibility_timeout.
    "exact",  # Counts tell ready, delayed and in-flight messages apart, at once.
    "signal",  # shutdown=True has a usual place.
    "hermes",  # Shared queues hold the Hermes envelope.
    "handlers",  # A message keeps its type, whatever its queue.
    "exclusive",  # A consumer that joins never gets what another holds, or has just finished.
    "deletes",  # It can delete a queue.
    "expiry",  # keep_failed may be any length of time.
}
#: The tests cannot start servers on Windows.
PLUGINS = [
    f"{__name__}.{module.name}"
    for module in pkgutil.iter_modules(__path__)
    if module.name == "disk" or sys.platform != "win32"
]


@dataclass(frozen=True)
class Backend:
    #: The fixture ``<name>_url`` gives the URL, with its query, of an empty store.
    name: str
    lacks: frozenset = frozenset()
    #: Tests of one group run in one xdist process, so a slow server starts once.
    group: str | None = None

    def has(self, *traits):
        assert {*traits, *self.lacks} <= TRAITS
        return self.lacks.isdisjoint({*traits, *(["records"] if "lines" in traits else [])})


def each_backend(*traits, only=None, quick=None):
    """Run a test on every back end with these traits. It takes the fixtures ``url`` and ``backend``.

    If ``quick`` names some of them, the test is ``long`` on the others.
    """

    def marks(backend):
        group = [pytest.mark.xdist_group(backend.group)] if backend.group else []
        return group if quick is None or backend.name in quick else [*group, pytest.mark.long]

    found = [backend for plugin in PLUGINS for backend in importlib.import_module(plugin).BACKENDS]
    return pytest.mark.parametrize(
        "backend",
        [
            pytest.param(each, id=each.name, marks=marks(each))
            for each in found
            if each.has(*traits) and (only is None or each.name in only)
        ],
    )
