"""The rates, as one SVG chart."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.contenders import CONTENDERS, NO_BROKER
from benchmarks.results import Results
from benchmarks.scenarios import SCENARIOS
from benchmarks.tables import HEADLINES, number

_OURS, _THEIRS = "#1f6fb2", "#a9b1ba"


def draw(path: Path, results: Results) -> None:
    panels = [(label, name) for label, name, metric in HEADLINES if metric == "rate" and results.of(name)]
    if not panels:
        raise ValueError("The chart needs one of the scenarios publish, drain, delay and tasks")
    brokers = [
        each
        for each in SCENARIOS["tasks"].brokers
        if each != NO_BROKER and any(results.of(name, each) for _, name in panels)
    ]
    figure = Figure(figsize=(12, 3), layout="constrained")
    (row,) = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, (label, scenario) in zip(row, panels, strict=True):
        rates = [results.median(scenario, broker, "rate") for broker in brokers]
        bars = axes.barh(
            [CONTENDERS[broker].label for broker in brokers],
            [rate or 0 for rate in rates],
            color=[_OURS if broker.startswith("hermes") else _THEIRS for broker in brokers],
        )
        axes.bar_label(bars, [number(rate) if rate else "not measured" for rate in rates], padding=3)
        axes.set_title(label, loc="left", fontsize=11)
        axes.set_xticks([])
        axes.tick_params(length=0)
        axes.margins(x=0.25)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    row[0].invert_yaxis()
    if results.quick:
        figure.suptitle("A quick run: these figures mean nothing")
    with matplotlib.rc_context(
        {"svg.fonttype": "none", "svg.hashsalt": "benchmarks"}
    ):  # Small and repeatable.
        figure.savefig(path, format="svg", metadata={"Date": None})
