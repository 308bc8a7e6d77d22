"""Compares the centres found with the true ones."""

from collections.abc import Sequence

from rigkit import Analyzer, Data, Flag, Input, Output, Scalar
from rigkit_plugins.scattering.matching import compute_position_error


class LocationScore(Analyzer):
    """`position_error` is the mean distance under the best matching, over every sample."""

    inputs = {
        "found": Input(Data, "The centres found", event=True),
        "reliable": Input(Flag, "Whether they were called reliable", event=True),
        "truth": Input(Data, "The true centres"),
    }
    outputs = {"error": Output(Scalar, "The mean distance between found and true centres", event=True)}
    quick = True

    def reset(self, seed: int) -> None:
        self._sample_count = self._correct_count = self._reliable_count = 0
        self._error_sum = self._max_error = 0.0

    def analyze(self, found: Sequence[Sequence[float]], reliable: bool, truth: Sequence[Sequence[float]]) -> float:
        distance = compute_position_error(found, truth)
        self._sample_count += 1
        self._correct_count += len(found) == len(truth)
        self._reliable_count += reliable
        self._error_sum += distance
        self._max_error = max(self._max_error, distance)
        return distance

    def metrics(self) -> dict[str, float | None]:
        sums = {"position_error": self._error_sum, "count_right": self._correct_count, "reliable": self._reliable_count}
        means = {name: total / self._sample_count if self._sample_count else None for name, total in sums.items()}
        return means | {"worst_error": self._max_error if self._sample_count else None}
