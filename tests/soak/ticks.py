"""What became of the recurring task's ticks."""

from collections import Counter

from celery_hermes.beat.ticks import tick_id

TICK = 0.5


class Ticks:
    def __init__(self):
        self.sent = Counter()
        self.ran = set()
        self._moments = []

    def send(self, id, moment):
        self.sent[id] += 1
        self._moments.append(moment)

    def missed(self):
        """The ticks from the first that ran to the last, which never ran."""
        if not self._moments:
            return []
        numbers = range(int(min(self._moments) / TICK) - 60, int(max(self._moments) / TICK) + 2)
        ids = [tick_id("soak", "tick", number * TICK) for number in numbers]
        known = [index for index, id in enumerate(ids) if id in self.ran or id in self.sent]
        return [id for id in ids[known[0] : known[-1] + 1] if id not in self.ran]

    def repeats(self):
        return self.sent.total() - len(self.sent)
