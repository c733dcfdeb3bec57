"""The course of every command that changes messages: count, ask, act, and report."""

import enum
from collections import Counter
from collections.abc import Collection, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass

from celery_hermes.cli.confirm import confirm, stop_between_steps
from celery_hermes.cli.errors import CommandError
from celery_hermes.cli.output import note, print_json, progress, say
from celery_hermes.cli.text import plural
from kombu_hermes.stores.values import State


class Outcome(enum.Enum):
    DONE = "done"
    GONE = "gone"  # A worker or another command came first.
    COPIED = "copied"  # It reached the target of a move, but was taken from the source meanwhile.
    REFUSED = "refused"  # It stays where it was.


Steps = Generator[Outcome, None, None]


@dataclass(frozen=True)
class Change:
    verb: str
    past: str
    yes: bool
    dry_run: bool
    as_json: bool

    def run(
        self,
        counts: Mapping[tuple[str, State], int],
        steps: Steps,
        *,
        ids: Collection[str] = (),
        missing_ids: Collection[str] = (),
        targets: Mapping[str, str] | None = None,
    ) -> None:
        """``steps`` changes one counted message each time that it is advanced."""
        total = sum(counts.values())
        for (queue, state), count in counts.items():
            note(f"{count:>9,} {state.value} in {queue}" + (f" -> {targets[queue]}" if targets else ""))
        if total and not self.yes and not self.dry_run:
            confirm(f"{self.verb.capitalize()} {plural(total)}?")

        outcomes: Counter[Outcome] = Counter()
        try:
            if total and not self.dry_run:
                with stop_between_steps() as check, progress(self.past, total) as advance, closing(steps):
                    for outcome in steps:
                        outcomes[outcome] += 1
                        advance()
                        check()
                outcomes[Outcome.GONE] += total - outcomes.total()
        finally:
            self._report(total, outcomes)

        if outcomes[Outcome.REFUSED]:
            raise CommandError(f"Could not {self.verb} {plural(outcomes[Outcome.REFUSED])}: see above.")
        if missing_ids:
            raise CommandError(
                f"Nothing to {self.verb} has the id {', '.join(map(repr, sorted(missing_ids)))}."
            )
        if ids and outcomes[Outcome.GONE]:
            raise CommandError(f"It was too late to {self.verb} {plural(outcomes[Outcome.GONE])}.")

    def _report(self, total: int, outcomes: Counter[Outcome]) -> None:
        if self.as_json:
            numbers = {outcome.value: outcomes[outcome] for outcome in Outcome}
            print_json({"matched": total, **numbers, "dry_run": self.dry_run})
        elif not total:
            say(f"No messages to {self.verb}.")
        elif self.dry_run:
            say(f"Would {self.verb} {plural(total)}.")
        else:
            done = outcomes[Outcome.DONE]
            say(
                f"{self.past} {plural(done)}."
                if done == total
                else f"{self.past} {done:,} of {plural(total)}."
            )
            if gone := outcomes[Outcome.GONE]:
                say(f"{plural(gone)} had gone since the count, as when a worker comes first.")
            if copied := outcomes[Outcome.COPIED]:
                say(f"{plural(copied)} left the source while being copied, and may run twice.")
