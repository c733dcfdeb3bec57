import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import docutils.core
import pytest

from benchmarks import plan, rst, tables
from benchmarks.contenders import CONTENDERS
from benchmarks.measure.databases import database
from benchmarks.measure.meters import Invalid
from benchmarks.measure.tally import Tally
from benchmarks.results import Outcome, Results
from benchmarks.scenarios import SCENARIOS
from tests.support.processes import require

PAGE = "Before\n\n.. benchmarks: headline\n.. benchmarks: end\n\n"
PAGE += ".. benchmarks: tables\nold\n.. benchmarks: end\n\nAfter\n"


def benchmark(*args):
    command = [sys.executable, "-m", "benchmarks", *map(str, args)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def publishing(**rates):
    outcomes = [
        Outcome(
            "publish",
            broker.replace("_", "-"),
            10,
            1,
            {"rate": rate} if rate else {},
            None if rate else "lost",
        )
        for broker, each in rates.items()
        for rate in each
    ]
    return Results("a machine", False, outcomes)


def test_a_lost_or_repeated_message_spoils_a_trial(tmp_path):
    tally = Tally(tmp_path / "tally", 2)
    tally.mark(0)
    tally.check(still_queued=1)
    with pytest.raises(Invalid, match="Of 2 messages, 1 arrived"):
        tally.check()
    tally.mark(1)
    tally.mark(1)
    with pytest.raises(Invalid, match="1 deliveries were repeats"):
        tally.check()


def test_each_round_starts_with_another_broker():
    trials = plan.trials([SCENARIOS["publish"]], ["hermes", "redis"], 2, 60)
    assert [contender.name for _, contender in trials] == ["hermes", "redis", "redis", "hermes"]


@pytest.mark.parametrize(("seconds", "repeats"), [(0, []), (130, ["publish", "tasks", "publish"])])
def test_every_scenario_runs_once_and_is_repeated_only_within_the_time(seconds, repeats):
    scenarios = [SCENARIOS[name] for name in ("backlog-large", "publish", "drain", "tasks")]
    ran = []
    for group, _ in plan.trials(scenarios, ["hermes"], None, seconds, clock=lambda: 20 * len(ran)):
        ran.append(group[0].name)
    assert ran == ["backlog-large", "publish", "tasks", *repeats]


def test_scenarios_that_share_a_trial_each_get_their_own_figures():
    outcome = Outcome("publish", "hermes", 10, 1, {"publish:rate": 1, "drain:rate": 2}, None)
    assert plan.share_of(SCENARIOS["drain"], outcome) == Outcome("drain", "hermes", 10, 1, {"rate": 2}, None)


def test_the_gap_to_huey_is_split_at_what_celery_costs_with_no_broker():
    costs = {"huey": 100, "no-broker": 400, "hermes": 500}
    outcomes = [Outcome("tasks", broker, 10, 1, {"cpu": cpu}, None) for broker, cpu in costs.items()]
    _, gap = tables.figures(Results("a machine", False, outcomes))
    assert gap.rows == [["Running", "100", "500", "400", "100", "75%", "25%"]]


def test_targets_are_judged_on_medians():
    figures, targets = tables.all_tables(publishing(hermes=[100, 300, 900], hermes_redis=[130], redis=[100]))
    assert figures.rows[0] == ["hermes://", "3", "300 (100 to 900)", "3.00×"]
    assert [row[-2:] for row in targets.rows] == [["3.00×", "met"], ["1.30×", "missed"]]


def test_one_failed_run_leaves_a_broker_without_a_figure():
    figures, targets = tables.all_tables(publishing(hermes=[900, None], redis=[100]))
    assert figures.rows[0] == ["hermes://", "failed", "", ""]
    assert targets.rows[0][-1] == "failed"


def test_tables_replace_only_what_is_between_the_markers(tmp_path):
    page = tmp_path / "page.rst"
    page.write_text(PAGE)
    rst.update(page, publishing(hermes=[1234], redis=[100]))
    rst.update(page, publishing(hermes=[5678], redis=[100]))
    text = docutils.core.publish_doctree(page.read_text(), settings_overrides={"halt_level": 2}).astext()
    assert text.startswith("Before") and text.endswith("After")
    assert text.count("5,678") == 2 and "1,234" not in text and "old" not in text
    assert "Verdict" not in text


def test_runs_are_joined_unless_they_share_a_scenario():
    draining = Results("later", True, [Outcome("drain", "hermes", 10, 1, {"rate": 2}, None)])
    joined = Results.joined([publishing(hermes=[1]), draining])
    assert (joined.machine, joined.quick, len(joined.outcomes)) == ("a machine", True, 2)
    with pytest.raises(ValueError, match="drain is in two files"):
        Results.joined([joined, draining])


def test_a_page_without_markers_is_refused(tmp_path):
    (tmp_path / "page.rst").write_text("Text\n")
    with pytest.raises(ValueError, match="has no line"):
        rst.update(tmp_path / "page.rst", publishing(hermes=[1]))


@pytest.mark.long
def test_the_chart_is_drawn_from_saved_results(tmp_path):
    pytest.importorskip("matplotlib")
    publishing(hermes=[5678], redis=[100]).save(tmp_path / "results.json")
    done = benchmark("--load", tmp_path / "results.json", "--svg", tmp_path / "chart.svg")
    assert done.returncode == 0, done.stderr
    assert {"hermes://", "5,678"} <= set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())


@pytest.mark.long
@pytest.mark.timeout(900)
def test_a_quick_run_measures_every_scenario_on_every_broker(tmp_path, monkeypatch):
    require("redis-server")
    monkeypatch.setenv("CELERY_BROKER_URL", f"hermes://{tmp_path}/the-users-own")
    with tempfile.TemporaryDirectory() as short:  # The databases' sockets need a short path.
        done = benchmark(*SCENARIOS, "--quick", "--directory", short, "--save", tmp_path / "results.json")
        assert os.listdir(short) == []
    assert done.returncode == 0, done.stderr
    outcomes = json.loads((tmp_path / "results.json").read_text())["outcomes"]
    assert {(each["scenario"], each["broker"]) for each in outcomes if each["figures"]} == {
        (scenario.name, broker)
        for scenario in SCENARIOS.values()
        for broker in scenario.brokers
        if CONTENDERS[broker].is_installed
    }
    assert "Verdict" in done.stdout and "not compared" not in done.stdout
    assert [each.name for each in tmp_path.iterdir()] == ["results.json"]


def test_a_directory_too_deep_for_a_databases_socket_is_refused_at_once(tmp_path):
    with (
        pytest.raises(Invalid, match="shorter --directory"),
        database("mysql+pymysql://", tmp_path / ("x" * 100)),
    ):
        pytest.fail("It started")
