"""The course of every command that changes messages: count, ask, act, and report."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass

from celery_hermes.cli.confirm import confirm, stop_between_steps
from celery_hermes.cli.errors import CommandError
from celery_hermes.cli.output import note, print_json, progress, say
from celery_hermes.operations.changes import Plan, StepResult
from celery_hermes.operations.text import plural


@dataclass(frozen=True)
class Change:
    """How one command words and confirms its change."""

    verb: str
    past: str
    yes: bool
    dry_run: bool
    as_json: bool

    def run(self, plan: Plan) -> None:
        counts, steps, targets, total = plan.counts, plan.steps, plan.targets, plan.total
        for (queue, state), count in counts.items():
            note(f"{count:>9,} {state.value} in {queue}" + (f" -> {targets[queue]}" if targets else ""))
        if total and not self.yes and not self.dry_run:
            confirm(f"{self.verb.capitalize()} {plural(total)}?")

        outcomes: Counter[StepResult] = Counter()
        try:
            if total and not self.dry_run:
                with stop_between_steps() as check, progress(self.past, total) as advance, closing(steps):
                    for outcome in steps:
                        outcomes[outcome] += 1
                        advance()
                        if plan.may_stop():
                            check()
                outcomes[StepResult.GONE] += total - outcomes.total()
        finally:
            self._report(total, outcomes)

        if outcomes[StepResult.REFUSED]:
            raise CommandError(f"Could not {self.verb} {plural(outcomes[StepResult.REFUSED])}: see above.")
        if plan.missing_ids:
            raise CommandError(
                f"Nothing to {self.verb} has the id {', '.join(map(repr, sorted(plan.missing_ids)))}."
            )
        if plan.ids and outcomes[StepResult.GONE]:
            raise CommandError(f"It was too late to {self.verb} {plural(outcomes[StepResult.GONE])}.")

    def _report(self, total: int, outcomes: Counter[StepResult]) -> None:
        if self.as_json:
            numbers = {outcome.value: outcomes[outcome] for outcome in StepResult}
            print_json({"matched": total, **numbers, "dry_run": self.dry_run})
        elif not total:
            say(f"No messages to {self.verb}.")
        elif self.dry_run:
            say(f"Would {self.verb} {plural(total)}.")
        else:
            done = outcomes[StepResult.DONE]
            say(
                f"{self.past} {plural(done)}."
                if done == total
                else f"{self.past} {done:,} of {plural(total)}."
            )
            if gone := outcomes[StepResult.GONE]:
                say(f"{plural(gone)} had gone since the count, as when a worker comes first.")
            if copied := outcomes[StepResult.COPIED]:
                say(f"{plural(copied)} left the source while being copied, and may run twice.")
