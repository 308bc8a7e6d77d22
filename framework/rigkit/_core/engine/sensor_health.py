"""Detects a sensor that keeps delivering fresh samples whose values are wrong.

A live force sensor is noisy. So a channel that repeats one value is stuck or saturated, and noise that suddenly
shrinks means that the gain has dropped. Every threshold is derived from the sensor's own history, and a sensor
that shows no noise, such as an ideal simulated one, is never accused.
"""

from collections import deque
from collections.abc import Callable, Sequence
from math import dist, inf, log
from typing import Any

import numpy as np

_FALSE_ALARM_PROBABILITY = 1e-12
"""For each sample of a healthy sensor."""
_MIN_RUN_LENGTH = 4
_BLOCK_LENGTH = 24
"""Samples between two evaluations of the noise."""
_MIN_REVERSAL_FRACTION = 0.35
"""White noise reverses direction on two thirds of its samples, and a smooth signal on almost none."""
_MIN_LEVEL_COUNT = 6
"""Distinct values in a block. A coarser sensor can rest on one value while it is healthy."""
_MIN_NOISE = 1e-5
"""Smaller steps are rounding errors."""
_JUMP_FACTOR = 5.0
_MAX_NOISE_RATIO_AFTER_JUMP = {10: 0.3, 40: 0.7}
"""By the number of samples since the jump."""
_MAX_NOISE_RATIO = 0.2
_GROUP_SIZE = 3
"""Channels that measure the same quantity, such as the three forces."""


def _compute_run_limit(repeat_count: int, sample_count: int) -> float:
    """Return the shortest run of repeats that is implausible, given `repeat_count` in `sample_count` samples."""
    probability = (repeat_count + 1) / (sample_count + 2)
    return max(log(_FALSE_ALARM_PROBABILITY) / log(probability), _MIN_RUN_LENGTH)


def _measure_noise(samples: Any) -> Any:
    """Return each channel's mean absolute second difference, to which a smooth signal adds little."""
    return np.abs(np.diff(samples, 2, axis=0)).mean(axis=0)


class SensorHealth:
    """Calls `report` with a description of the first fault that `check_sample` finds.

    `fields` names a wrench's six channels. `min_repeat_count` is how often a whole sample may repeat in any case.
    """

    def __init__(self, fields: Sequence[str], min_repeat_count: float, report: Callable[[str], None]) -> None:
        self._fields = fields
        self._min_repeat_count = min_repeat_count
        self._report = report
        self._previous: Sequence[float] = ()
        self._history: deque[Sequence[float]] = deque(maxlen=2 * max(_MAX_NOISE_RATIO_AFTER_JUMP) + 1)
        self._noisy_groups: set[int] = set()
        self._change_count = 0
        # Repeats of the whole sample. A driver that is polled faster than its device gives them regularly.
        self._repeat_run = 0
        self._longest_repeat_run = 0
        self._repeat_count = 0
        # Repeats of one channel, in samples in which another channel changed.
        self._channel_runs = [0] * len(fields)
        self._channel_repeat_counts = [0] * len(fields)
        self._has_channel_run = False
        self._step_sum = 0.0
        self._lowest_mean_step = inf
        self._jump_threshold = inf
        self._jump_index = -1
        self._initial_noise: Any = None

    def check_sample(self, value: Any, numbers: Sequence[float], stamp: float) -> None:
        """Take one sample. This is a signal listener, and runs on every tick."""
        previous = self._previous
        if numbers == previous:
            self._repeat_run += 1
            if self._noisy_groups:
                self._check_repeat_run()
            return
        self._previous = numbers
        if not previous:
            return
        if self._repeat_run:
            self._repeat_count += self._repeat_run
            self._longest_repeat_run = max(self._longest_repeat_run, self._repeat_run)
            self._repeat_run = 0
        step = dist(numbers, previous)
        self._change_count += 1
        self._history.append(numbers)
        self._step_sum += step
        # Written out, which takes a third of the time of a loop.
        fx, fy, fz, tx, ty, tz = numbers
        px, py, pz, qx, qy, qz = previous
        if fx == px or fy == py or fz == pz or tx == qx or ty == qy or tz == qz or self._has_channel_run:
            self._check_channels(numbers, previous)
        if self._jump_index >= 0:
            self._check_noise_after_jump()
        elif step > self._jump_threshold:
            self._jump_index = self._change_count
        if not self._change_count % _BLOCK_LENGTH:
            self._check_block()

    def _check_repeat_run(self) -> None:
        run_limit = max(self._min_repeat_count, 3 * self._longest_repeat_run)
        if 2 * self._repeat_count < self._change_count:
            run_limit = max(run_limit, _compute_run_limit(self._repeat_count, self._repeat_count + self._change_count))
        if self._repeat_run >= run_limit:
            self._report(f"is stuck: all its channels gave the same value {self._repeat_run + 1} times")

    def _check_channels(self, numbers: Sequence[float], previous: Sequence[float]) -> None:
        runs = self._channel_runs
        for channel, value in enumerate(numbers):
            if value == previous[channel]:
                runs[channel] += 1
                is_noisy = channel // _GROUP_SIZE in self._noisy_groups
                if is_noisy and runs[channel] >= _MIN_RUN_LENGTH and self._is_stuck(channel, value):
                    self._report(
                        f"is stuck or saturated: {self._fields[channel]} was {value:.4g} in {runs[channel] + 1} "
                        "consecutive samples"
                    )
            elif runs[channel]:
                self._channel_repeat_counts[channel] += runs[channel]
                runs[channel] = 0
        self._has_channel_run = any(runs)

    def _is_stuck(self, channel: int, value: float) -> bool:
        run_length = self._channel_runs[channel]
        repeat_count = self._channel_repeat_counts[channel]
        sample_count = self._change_count - run_length
        if sample_count >= _MIN_RUN_LENGTH:
            # With less than one count of noise, a healthy channel repeats for any length of time.
            return 2 * repeat_count < sample_count and run_length >= _compute_run_limit(repeat_count, sample_count)
        # It has no history of its own. A sensor with fewer axes leaves channels at zero, but never the tool's axis.
        if value == 0 and channel != _GROUP_SIZE - 1:
            return False
        first = channel - channel % _GROUP_SIZE
        return run_length >= _BLOCK_LENGTH and all(
            5 * (self._channel_repeat_counts[other] + self._channel_runs[other]) < self._change_count
            for other in range(first, first + _GROUP_SIZE)
            if other != channel
        )

    def _find_noisy_groups(self) -> None:
        block = np.array(self._history)[-_BLOCK_LENGTH:]
        if 0 not in self._noisy_groups:
            self._initial_noise = _measure_noise(block)
        steps = np.diff(block, axis=0)
        level_counts = 1 + (np.diff(np.sort(block, axis=0), axis=0) > _MIN_NOISE).sum(axis=0)
        reversal_fractions = (steps[1:] * steps[:-1] < 0).mean(axis=0)
        for first in range(0, len(self._fields), _GROUP_SIZE):
            group = slice(first, first + _GROUP_SIZE)
            fractions = reversal_fractions[group][level_counts[group] >= _MIN_LEVEL_COUNT]
            if fractions.size and fractions.mean() > _MIN_REVERSAL_FRACTION:
                self._noisy_groups.add(first // _GROUP_SIZE)

    def _check_block(self) -> None:
        mean_step = self._step_sum / _BLOCK_LENGTH
        self._step_sum = 0.0
        if len(self._noisy_groups) * _GROUP_SIZE < len(self._fields):
            self._find_noisy_groups()
        # The forces dominate the step, so an ideal force signal says nothing about the gain.
        if 0 in self._noisy_groups:
            if mean_step < _MAX_NOISE_RATIO * self._lowest_mean_step < inf:
                self._report_low_noise(mean_step / self._lowest_mean_step)
            self._lowest_mean_step = min(self._lowest_mean_step, mean_step)
            self._jump_threshold = _JUMP_FACTOR * mean_step

    def _check_noise_after_jump(self) -> None:
        """A change of gain makes the reading jump, and scales the noise. An impact does only the former."""
        sample_count = self._change_count - self._jump_index
        if sample_count not in _MAX_NOISE_RATIO_AFTER_JUMP:
            return
        if sample_count == max(_MAX_NOISE_RATIO_AFTER_JUMP):
            self._jump_index = -1
        history = np.array(self._history)
        noise_before = np.minimum(_measure_noise(history[: -sample_count - 1]), self._initial_noise)
        has_noise = noise_before > _MIN_NOISE
        if has_noise.sum() >= _GROUP_SIZE:
            ratios = _measure_noise(history[-sample_count:])[has_noise] / noise_before[has_noise]
            # A median, since the tool's own motion adds to the channel along its axis.
            if (ratio := float(np.median(ratios))) < _MAX_NOISE_RATIO_AFTER_JUMP[sample_count]:
                self._report_low_noise(ratio)

    def _report_low_noise(self, ratio: float) -> None:
        self._report(f"has lost gain: its noise fell to {ratio:.0%} of what it was, so it reads too little")
