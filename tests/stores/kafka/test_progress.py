import pytest

from kombu_hermes.stores.kafka.progress import MOST_UNFINISHED, Progress, Record

VERSION_1 = '{"v":1,"by":"0123456789ab","offset":10,"length":5,"open":{"0":2,"3":0}}'


def read(progress, offsets):
    for offset in offsets:
        progress.add(Record(offset, None, b""))
    return list(iter(lambda: progress.take(10**9, lambda _: True), None))


def test_a_note_of_version_1_tells_what_is_finished_and_what_has_crashed():
    progress = Progress(10, VERSION_1)
    assert progress.lag(0, 17) == 4
    taken = [(record.offset, crashes, was_out) for record, crashes, was_out in read(progress, range(10, 16))]
    assert taken == [(10, 2, True), (13, 0, True), (15, 0, False)]


@pytest.mark.parametrize(
    "note",
    [
        None,
        "",
        "[]",
        "another program's",
        VERSION_1.replace('"v":1', '"v":2'),
        VERSION_1.replace(":10", ":9"),
    ],
)
def test_with_no_note_of_ours_nothing_is_skipped(note):
    assert len(read(Progress(10, note), range(10, 16))) == 6


def test_an_unfinished_record_that_retention_deleted_is_not_waited_for():
    progress = Progress(10, VERSION_1)
    read(progress, [12, 13])
    assert progress.position("me")[0] == 13


def test_the_longest_note_fits_in_what_a_broker_takes():
    progress = Progress(2**62)
    assert len(read(progress, range(2**62, 2**62 + 10**8, 10**5))) == MOST_UNFINISHED
    progress.unfinished = dict.fromkeys(progress.unfinished, 999)
    assert len(progress.position("0123456789ab")[1]) <= 4096
