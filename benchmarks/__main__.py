"""The command line."""

import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import click
import rich.box
import rich.console
import rich.table

from benchmarks import plan, rst, runner, tables
from benchmarks.contenders import CONTENDERS
from benchmarks.results import Results, describe_machine
from benchmarks.scenarios import SCENARIOS

_NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_DIRECTORY = click.Path(exists=True, file_okay=False, writable=True, resolve_path=True, path_type=Path)


@click.command(epilog=f"Scenarios: {', '.join(SCENARIOS)}.")
@click.argument("scenarios", nargs=-1, type=click.Choice(list(SCENARIOS)), metavar="[SCENARIO]...")
@click.option(
    "-b", "--broker", "brokers", multiple=True, type=click.Choice(list(CONTENDERS)), help="Only these."
)
@click.option("--quick", is_flag=True, help="One tiny round, to see that it works.")
@click.option("--rounds", type=click.IntRange(min=1), help="Instead of each scenario's own number.")
@click.option(
    "--minutes",
    type=click.FloatRange(min=0),
    default=17,
    show_default=True,
    help="Repeat only what fits in this time.",
)
@click.option("--directory", type=_DIRECTORY, default=tempfile.gettempdir(), help="Where queues on disk go.")
@click.option("--save", type=_NEW_FILE, help="Write the results as JSON, after each trial.")
@click.option("--load", multiple=True, type=_FILE, help="Measure nothing, and report on these JSON files.")
@click.option(
    "--rst", "pages", multiple=True, type=_FILE, help="Write the tables between this file's markers."
)
@click.option("--svg", type=_NEW_FILE, help="Draw the chart. Needs matplotlib.")
def main(
    scenarios: tuple[str, ...],
    brokers: tuple[str, ...],
    quick: bool,
    rounds: int | None,
    minutes: float,
    directory: Path,
    save: Path | None,
    load: tuple[Path, ...],
    pages: tuple[Path, ...],
    svg: Path | None,
) -> None:
    """Measure kombu-hermes beside other brokers. Exits with 1 for a failed trial, not a missed target."""
    if load and (scenarios or brokers or quick or rounds or save):
        raise click.UsageError("--load goes only with --rst and --svg")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the trial is cleaned up.
    try:
        results = (
            Results.joined([Results.load(each) for each in load])
            if load
            else _measure(scenarios, brokers, quick, rounds, minutes, directory, save)
        )
        _show(results)
        for page in pages:
            rst.update(page, results)
        if svg:
            from benchmarks import chart

            chart.draw(svg, results)
    except (ValueError, OSError, ImportError) as error:
        raise click.ClickException(str(error)) from error
    sys.exit(any(each.error is not None for each in results.outcomes))


def _measure(
    scenarios: tuple[str, ...],
    brokers: tuple[str, ...],
    quick: bool,
    rounds: int | None,
    minutes: float,
    directory: Path,
    save: Path | None,
) -> Results:
    if sys.platform != "linux" or not shutil.which("redis-server"):
        raise click.ClickException("The benchmark needs Linux, and redis-server on the PATH")
    installed = []
    for name in brokers or CONTENDERS:
        if CONTENDERS[name].is_installed:
            installed.append(name)
        else:
            click.echo(f"Leaving out {name}: {CONTENDERS[name].needs} is not installed", err=True)
    chosen = [
        each for each in SCENARIOS.values() if each.name in scenarios or not (scenarios or each.on_request)
    ]
    if not any(name in installed for each in chosen for name in each.brokers):
        raise click.UsageError("None of these scenarios runs on these brokers")
    results, started = Results(describe_machine(directory), quick), time.monotonic()
    for group, contender in plan.trials(chosen, installed, rounds or (1 if quick else None), minutes * 60):
        if not quick:
            os.sync()  # What the last trial left to write must not slow this one.
        outcome = runner.run(group[0], contender, group[0].quick_size if quick else group[0].size, directory)
        results.outcomes += [plan.share_of(each, outcome) for each in group]
        figures = ", ".join(f"{name} {tables.number(value)}" for name, value in outcome.figures.items())
        trial = f"{' and '.join(each.name for each in group)} on {contender.name} ({outcome.seconds:.1f} s)"
        said = figures if outcome.error is None else f"FAILED {outcome.error}"
        click.echo(f"[{(time.monotonic() - started) / 60:.1f} min] {trial}: {said}", err=True)
        if save:
            results.save(save)
    return results


def _show(results: Results) -> None:
    console = rich.console.Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 160)
    console.print(results.machine)
    for table in tables.all_tables(results):
        grid = rich.table.Table(*table.header, box=rich.box.SIMPLE_HEAD, show_edge=False)
        for row in table.rows:
            grid.add_row(*row)
        console.print(f"\n{table.title}", style="bold")
        console.print(grid)
    if results.quick:
        console.print("\nA quick run: these figures mean nothing.")


main()
