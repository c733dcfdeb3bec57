"""Which records of one partition are finished, and the note that says so beside the committed offset."""

import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

#: A broker takes a note of 4,096 bytes by default, and this many entries fit in it.
MOST_UNFINISHED = 250
_READ_AHEAD_RECORDS = 500
_READ_AHEAD_BYTES = 1024 * 1024


@dataclass(slots=True)
class Record:
    """A record that was read from a partition."""

    offset: int
    key: bytes | None
    value: bytes = field(repr=False)
    headers: dict[str, bytes | None] = field(default_factory=dict)


class Progress:
    """Tasks finish out of order, so the committed offset is the lowest unfinished one.

    The note adds which later records are finished, and how often each of the others has seen its worker die.
    """

    def __init__(self, offset: int, note: str | None = None) -> None:
        #: Who wrote the note, and the first offset that was never handed out.
        self.writer, self.end = "", offset
        #: The count of crashes of each record below ``end`` that is not finished.
        self.unfinished: dict[int, int] = {}
        self.held: set[int] = set()
        self._read_note(offset, note)
        self._returned: dict[int, Record] = {}
        self._new: deque[Record] = deque()
        self._new_bytes = 0
        self._unseen = set(self.unfinished)

    def _read_note(self, offset: int, note: str | None) -> None:
        """PHP and Kafka's tools write none. Without one, every record from the offset on is unfinished."""
        try:
            fields = json.loads(note or "")
            length, unfinished = int(fields["length"]), {int(k): int(n) for k, n in fields["open"].items()}
            if (fields["v"], fields["offset"]) == (1, offset) and length > max(unfinished, default=-1):
                self.writer, self.end = str(fields["by"]), offset + length
                self.unfinished = {offset + distance: crashes for distance, crashes in unfinished.items()}
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            return

    def position(self, writer: str, *, leaving: bool = False) -> tuple[int, str]:
        """The offset to commit, and its note. What is held counts as crashed, until a later note differs."""
        offset = min(self.unfinished, default=self.end)
        crashes = {
            each - offset: count + (each in self.held and not leaving)
            for each, count in self.unfinished.items()
        }
        note = {"v": 1, "by": writer, "offset": offset, "length": self.end - offset, "open": crashes}
        return offset, json.dumps(note, separators=(",", ":"))

    def lag(self, first: int, end: int) -> int:
        """How many records are not finished, of a partition that has these offsets."""
        return max(0, end - max(first, self.end)) + sum(first <= each < end for each in self.unfinished)

    def add(self, record: Record) -> None:
        """Records come in order of offset. One that is finished or held is dropped."""
        for offset in [each for each in self._unseen if each <= record.offset]:
            self._unseen.remove(offset)
            if offset < record.offset:  # Retention or compaction has deleted it.
                del self.unfinished[offset]
        if record.offset >= self.end:
            self._new.append(record)
            self._new_bytes += len(record.value)
        elif record.offset in self.unfinished and record.offset not in self.held:
            self._returned[record.offset] = record

    def forget_read_ahead(self) -> None:
        self._new.clear()
        self._new_bytes = 0

    @property
    def fullness(self) -> float:
        """From 1 on, enough has been read ahead."""
        return max(len(self._new) / _READ_AHEAD_RECORDS, self._new_bytes / _READ_AHEAD_BYTES)

    def take(self, window: int, is_due: Callable[[Record], bool]) -> tuple[Record, int, bool] | None:
        """The next record, its crashes, and whether it was out before. None past ``window`` offsets."""
        if was_out := bool(self._returned):
            record = self._returned.pop(min(self._returned))
        elif self._new and self._has_room(self._new[0].offset, window) and is_due(self._new[0]):
            record = self._new.popleft()
            self._new_bytes -= len(record.value)
            self.unfinished[record.offset], self.end = 0, record.offset + 1
        else:
            return None
        self.held.add(record.offset)
        return record, self.unfinished[record.offset], was_out

    def _has_room(self, offset: int, window: int) -> bool:
        lowest = min(self.unfinished, default=offset)
        return len(self.unfinished) < MOST_UNFINISHED and offset - lowest < window

    def finish(self, record: Record) -> None:
        self.held.remove(record.offset)
        del self.unfinished[record.offset]

    def give_back(self, record: Record, crashed: bool) -> None:
        self.held.remove(record.offset)
        self.unfinished[record.offset] += crashed
        self._returned[record.offset] = record
