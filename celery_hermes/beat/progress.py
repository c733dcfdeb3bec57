"""What the store remembers of each recurring entry."""

import json
from dataclasses import dataclass

TABLE = "recurring"


@dataclass(frozen=True)
class EntryProgress:
    """One entry's record."""

    task: str
    schedule: str
    #: No tick up to this time is still to be sent.
    done_until: float
    last_run: float | None = None
    next_run: float | None = None
    #: The tick that some process is sending, and the time after which another may take over.
    sending: float | None = None
    sending_until: float = 0.0

    @classmethod
    def parse(cls, text: str) -> "EntryProgress":
        return cls(**{name: value for name, value in json.loads(text).items() if name != "v"})

    def to_text(self) -> str:
        return json.dumps({"v": 1, **vars(self)})
