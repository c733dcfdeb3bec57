"""The lease thread's long jobs."""

from kombu_hermes.transport.consumer import upkeep


def test_a_scan_that_outlasts_its_rest_is_finished_before_the_next_begins(monkeypatch):
    """An abandoned scan of SQS would leave the messages that it has passed hidden."""
    monkeypatch.setattr(upkeep, "_SCAN_SLICE", 1)
    steps = []
    scan = upkeep._SlicedScan(lambda: map(steps.append, "abc"), rest_seconds=0)

    for _ in range(5):
        scan.advance()

    assert steps == list("abca")
