"""Samples what must not grow: the steady worker's memory and descriptors, and the store's clutter."""

import statistics

import psutil

#: How far each may rise between the second quarter of a run and its last.
SLACK = {"megabytes": 3, "descriptors": 3, "clutter": 25}


class Gauges:
    def __init__(self):
        self.samples = []

    def sample(self, worker, target):
        process = psutil.Process(worker.pid)
        self.samples.append((process.memory_info().rss / 2**20, process.num_fds(), target.clutter()))

    def levels(self):
        """Each gauge's median, early and late. The first quarter is warming up."""
        quarter = len(self.samples) // 4
        return {
            name: (statistics.median(values[quarter : 2 * quarter]), statistics.median(values[-quarter:]))
            for name, values in zip(SLACK, zip(*self.samples, strict=True), strict=True)
        }

    def growing(self):
        return {
            name: (early, late) for name, (early, late) in self.levels().items() if late > early + SLACK[name]
        }
