"""A histogram of durations, in a fixed amount of memory."""

import numpy as np

EDGES_US = np.logspace(-1, 7, 8 * 40 + 1)
"""Bins 6% wide."""


class Histogram:
    def __init__(self) -> None:
        self.pending: list[float] = []
        """Seconds. The loop appends here, and calls `fold_pending` periodically."""
        self._counts = np.zeros(len(EDGES_US) + 1, np.int64)
        self._maximum = 0.0

    def fold_pending(self) -> None:
        if self.pending:
            microseconds = np.array(self.pending) * 1e6
            self.pending.clear()
            self._counts += np.bincount(np.searchsorted(EDGES_US, microseconds), minlength=len(self._counts))
            self._maximum = max(self._maximum, float(microseconds.max()))

    def get_bins(self) -> list[tuple[float, int]]:
        """Return the upper edge in microseconds, and the count, of each bin that is not empty."""
        self.fold_pending()
        edges = np.minimum(np.append(EDGES_US, np.inf), self._maximum)
        return [(float(edges[index]), int(self._counts[index])) for index in np.flatnonzero(self._counts)]

    def compute_percentiles(self) -> dict[str, float] | None:
        if not (bins := self.get_bins()):
            return None
        edges, counts = zip(*bins, strict=True)
        fractions = np.cumsum(counts) / sum(counts)
        levels = {"median": 0.5, "p99": 0.99, "max": 1.0}
        return {name: round(edges[np.searchsorted(fractions, level)], 1) for name, level in levels.items()}
