"""Real producers and workers under random faults. SOAK_SEED picks another run."""

import os

import pytest

from tests.soak.soak import Plan, Soak
from tests.soak.targets import Disk, Redis, Stock

SEED = int(os.environ.get("SOAK_SEED", 1))
SHORT = Plan(messages=0, batch=200, slow_share=0.1, longest_calm=0.2)
LONG = Plan(100_000, batch=1000, slow_share=0.005, longest_calm=1.5, outages=(0.1, 0.5, 4), has_gauges=True)

each_store = pytest.mark.parametrize("store", [Disk, Redis], ids=["disk", "redis"])


def run(path, store, plan):
    with store(path) as target, Soak(path, target, plan, SEED) as soak:
        findings = soak.run()
        print(soak.summary())
    return soak, findings


@each_store
def test_one_fault_of_each_kind_loses_nothing(tmp_path, store):
    soak, findings = run(tmp_path, store, SHORT)
    assert findings == {}
    assert soak.accounts.ticks.ran and soak.accounts.limited & soak.accounts.done


@pytest.mark.long
@pytest.mark.timeout(3600)
@each_store
def test_100000_messages_under_faults_lose_nothing_and_leak_nothing(tmp_path, store):
    soak, findings = run(tmp_path, store, LONG)
    assert findings == {}
    assert soak.gauges.growing() == {}


def test_the_same_check_fails_on_kombus_filesystem_transport(tmp_path):
    plan = Plan(messages=0, batch=40, slow_share=1, longest_calm=0, patience=4)
    soak, findings = run(tmp_path, Stock, plan)
    assert findings["lost"]
    assert soak.accounts.done
