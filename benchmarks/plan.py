"""Which trial comes next, within the time that a run may take."""

import dataclasses
import time
from collections.abc import Callable, Collection, Iterator, Sequence

from benchmarks.contenders import CONTENDERS, Contender
from benchmarks.results import Outcome
from benchmarks.scenarios import Scenario


def trials(
    scenarios: Sequence[Scenario],
    brokers: Collection[str],
    rounds: int | None,
    seconds: float,
    clock: Callable[[], float] = time.monotonic,
) -> Iterator[tuple[list[Scenario], Contender]]:
    """Each trial, with the scenarios that share it. The caller runs one before it asks for the next.

    Every scenario runs once, and is repeated only if its last round would fit in the time that is left.
    The brokers take turns, and each round starts with another one, so that drift falls on all alike.
    """
    groups: dict[str, list[Scenario]] = {}
    for each in scenarios:
        groups.setdefault(each.function if each.part else each.name, []).append(each)
    wanted = {key: rounds or group[0].rounds for key, group in groups.items()}
    steps = [(number, key) for key, count in wanted.items() for number in range(count)]
    # When time runs out, each scenario has had about the same share of its rounds.
    steps.sort(key=lambda step: step[0] / wanted[step[1]])
    deadline = clock() + seconds
    took: dict[tuple[str, str], float] = {}
    for number, key in steps:
        listed = [CONTENDERS[name] for name in groups[key][0].brokers if name in brokers]
        chosen = [each for each in listed if rounds or not each.most_rounds or number < each.most_rounds]
        if number and clock() + sum(took[key, each.name] for each in chosen) > deadline:
            continue
        for offset in range(len(chosen)):
            contender, started = chosen[(number + offset) % len(chosen)], clock()
            yield groups[key], contender
            took[key, contender.name] = clock() - started


def share_of(scenario: Scenario, outcome: Outcome) -> Outcome:
    """One scenario's part of a trial that it may have shared."""
    prefix = f"{scenario.part}:" if scenario.part else ""
    own = {
        name.removeprefix(prefix): each for name, each in outcome.figures.items() if name.startswith(prefix)
    }
    return dataclasses.replace(outcome, scenario=scenario.name, figures=own)
