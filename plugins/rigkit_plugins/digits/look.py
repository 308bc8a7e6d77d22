"""Scans a head through a grid of directions until it sees writing, and then centres the writing."""

from math import atan, inf, tan
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

import rigkit
from rigkit import Array, Input, Joints, Output, Policy, Sample, Text, Vector
from rigkit.kit.quantities import Radians

ViewAngle = Annotated[float, Field(gt=0, le=2.5)]
_MOTION_THRESHOLD = 0.01
"""A head that moves less than this between two images is stationary, rad."""
_START_DELAY = 0.2
_SETTLING_TIME = 0.05
"""The seconds that the head takes to start moving, and to settle."""
_MAX_CORRECTIONS = 4
"""For one card. After that the card is as near the centre as the head's limits allow."""


class Look(Policy):
    """It passes `text` on only from images taken with a stationary head, and with any writing in the centre."""

    class Settings(rigkit.Settings):
        yaws: list[Radians] = Field([0.0, 0.5, 1.0, -0.5, -1.0], min_length=1, max_length=100)
        """The directions to search, rad to the left."""
        pitches: list[Radians] = Field([0.0, 0.3, -0.3], min_length=1, max_length=100)
        """Each is searched at every yaw, rad downwards."""
        view: tuple[ViewAngle, ViewAngle] = (0.834, 0.642)
        """The camera's horizontal and vertical field of view, rad. An error of a third only takes more corrections."""
        tolerance: float = Field(0.06, gt=0, le=1)
        """How far from the centre the writing may be, rad."""
        glance: float = Field(0.15, ge=0, le=60)
        """The dwell time in a direction with no writing, s."""
        patience: float = Field(1.5, ge=0, le=3600)
        """The timeout after a card disappears, before the search restarts, s."""

    settings: Settings
    inputs = {
        "extent": Input(Vector, "The writing's bounding box, from `digits`", event=True, stamped=True),
        "text": Input(Text, "What was read in the same image", event=True),
        "head": Input(Joints, "The head's yaw and pitch"),
    }
    outputs = {
        "head": Output(Joints, "The yaw and pitch to turn to", event=True),
        "text": Output(Text, "What was read with a stationary head", event=True),
    }

    def reset(self, seed: int) -> None:
        self._waypoints = [(yaw, pitch) for pitch in self.settings.pitches for yaw in self.settings.yaws]
        self._waypoint_index = 0
        self._correction_count = 0
        self._previous_head: Array | None = None
        self._moving_until = -inf
        self._dwell_deadline = inf

    def _start_move(self, now: float, target: ArrayLike) -> dict[str, object]:
        self._moving_until = now + _START_DELAY
        self._dwell_deadline = inf
        return {"head": target}

    def _continue_search(self, now: float) -> dict[str, object]:
        self._dwell_deadline = min(self._dwell_deadline, now + self.settings.glance)
        if now < self._dwell_deadline:
            return {"text": ""}
        waypoint = self._waypoints[self._waypoint_index % len(self._waypoints)]
        self._waypoint_index += 1
        self._correction_count = 0
        return self._start_move(now, waypoint) | {"text": ""}

    def act(self, now: float, extent: Sample, text: str, head: Array) -> dict[str, object] | None:
        settings = self.settings
        if self._previous_head is not None and np.abs(head - self._previous_head).max() > _MOTION_THRESHOLD:
            self._moving_until = max(self._moving_until, now)
        self._previous_head = head
        if extent.stamp < self._moving_until + _SETTLING_TIME:
            return None
        if not text:
            return self._continue_search(now)
        right, down = (atan((extent.value[i] + extent.value[i + 2] - 1) * tan(settings.view[i] / 2)) for i in (0, 1))
        is_off_centre = max(abs(right), abs(down)) > settings.tolerance
        if is_off_centre and self._correction_count < _MAX_CORRECTIONS:
            self._correction_count += 1
            return self._start_move(now, head + np.array([-right, down]))
        self._waypoint_index = 0
        self._dwell_deadline = now + settings.patience
        if not is_off_centre:
            self._correction_count = 0
        return {"text": text}
