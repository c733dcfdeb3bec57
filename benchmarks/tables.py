"""Results as rows of text, for the terminal and for the docs."""

from typing import NamedTuple

from benchmarks.contenders import CONTENDERS, HUEY, NO_BROKER, STOCK
from benchmarks.results import Results
from benchmarks.scenarios import METRICS, SCENARIOS, Scenario
from benchmarks.targets import TARGETS

#: The label, scenario and metric of each figure in the README and the chart.
HEADLINES = [
    ("Publish, messages/s", "publish", "rate"),
    ("Drain and ack, messages/s", "drain", "rate"),
    ("delay(), tasks/s", "delay", "rate"),
    ("No-op tasks/s", "tasks", "rate"),
    ("Idle latency p50, ms", "latency", "p50"),
    ("Worker growth with delayed tasks, MB", "delayed", "growth"),
]


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def figures(results: Results) -> list[Table]:
    """What the docs show."""
    tables = []
    for each in SCENARIOS.values():
        if results.of(each.name):
            tables.append(_scenario(results, each))
        if each.name == "tasks":
            tables.append(_gap_to_huey(results))
    return [table for table in tables if table.rows]


def all_tables(results: Results) -> list[Table]:
    return [table for table in (*figures(results), _targets(results)) if table.rows]


def headline(results: Results) -> Table:
    brokers = ("hermes", "hermes-redis", STOCK, HUEY)
    rows = []
    for label, scenario, metric in HEADLINES:
        medians = [results.median(scenario, broker, metric) for broker in brokers]
        rows.append([label, *("" if each is None else number(each) for each in medians)])
    return Table("", ["", *(CONTENDERS[broker].label for broker in brokers)], rows)


def _scenario(results: Results, scenario: Scenario) -> Table:
    outcomes = results.of(scenario.name)
    size = max(each.size for each in outcomes)
    metrics = [name for name in METRICS if any(name in each.figures for each in outcomes)]
    compared = [name for name in metrics if name != "cpu" and results.median(scenario.name, STOCK, name)]
    header = ["Broker", "Runs"]
    for name in metrics:
        header += [
            f"{METRICS[name].label} ({METRICS[name].unit})",
            *(["To redis://"] if name in compared else []),
        ]
    rows = []
    for broker in scenario.brokers:
        if not (own := results.of(scenario.name, broker)):
            continue
        label = CONTENDERS[broker].label + (f" ({own[0].size:,} only)" if own[0].size < size else "")
        row = [label, "failed" if results.has_failed(scenario.name, broker) else str(len(own))]
        for name in metrics:
            median, stock = (results.median(scenario.name, each, name) for each in (broker, STOCK))
            row.append("" if median is None else number(median) + _spread(results, scenario, broker, name))
            if name in compared:
                row.append(f"{median / stock:.2f}×" if median is not None and stock else "")
        rows.append(row)
    return Table(scenario.title.format(size), header, rows)


def _spread(results: Results, scenario: Scenario, broker: str, metric: str) -> str:
    values = results.values(scenario.name, broker, metric)
    return f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""


def _gap_to_huey(results: Results) -> Table:
    rows = []
    for label, scenario in (("Sending", "delay"), ("Running", "tasks")):
        huey, celery, whole = (results.median(scenario, each, "cpu") for each in (HUEY, NO_BROKER, "hermes"))
        if huey and celery and whole and whole > huey:
            share = (celery - huey) / (whole - huey)
            rows.append(
                [
                    label,
                    *map(number, (huey, whole, celery, whole - celery)),
                    f"{share:.0%}",
                    f"{1 - share:.0%}",
                ]
            )
    header = [
        "",
        "Huey",
        "Celery on hermes://",
        "Of which Celery's",
        "Of which ours",
        "Celery's share of the gap",
        "Our share",
    ]
    return Table("The gap to Huey, in µs of CPU time for each task", header, rows)


def _targets(results: Results) -> Table:
    rows = []
    for target in TARGETS:
        if results.of(target.scenario, target.broker):
            unit = "×" if target.against else f" {METRICS[target.metric].unit}"
            wanted = f"{'at least' if target.is_minimum else 'at most'} {target.limit:,g}{unit}"
            measured = "" if (value := target.measured(results)) is None else number(value) + unit
            label = CONTENDERS[target.broker].label
            rows.append([target.title, label, wanted, measured, target.verdict(results)])
    return Table("Targets", ["Figure", "Broker", "Target", "Measured", "Verdict"], rows)
