import time


class Clock:
    """``step`` moves the wall clock alone, and ``run`` lets time pass."""

    def __init__(self, monkeypatch):
        self._wall = self._monotonic = 0
        wall, monotonic = time.time, time.monotonic
        monkeypatch.setattr(time, "time", lambda: wall() + self._wall)
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + self._monotonic)

    def step(self, seconds):
        self._wall += seconds

    def run(self, seconds):
        self._wall += seconds
        self._monotonic += seconds
