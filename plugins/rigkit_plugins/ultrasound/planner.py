"""The paper's baseline: reconstruct the surface, locate the body in it, and move there in a straight line."""

from math import hypot, inf
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import Field

import rigkit
from rigkit import Array, Image, Input, Output, Pixels, Policy, Wrench
from rigkit.kit import pose as p
from rigkit.kit.masks import find_largest_region
from rigkit.kit.quantities import Position
from rigkit_devices.arm.gravity import compute_level_rotation, get_gravity
from rigkit_devices.sim.stereo import CELL_SIZE, HEIGHT_STEP, MAP_CORNER
from rigkit_plugins.control.ports import POSE

_MIN_BODY_HEIGHT = 0.012
_MAX_BODY_HEIGHT = 0.12
"""Only cells between these two heights can belong to the body, m."""
_BASE_RADIUS = 0.085
"""Of the arm's base, m."""
_MIN_BODY_AREA = 0.01
"""The minimum visible area of the body, m^2."""
_MIN_VISIBLE_FRACTION = 0.9
"""A view with less than this fraction of the body's largest area so far counts as occluded."""
_DESCENT_BIAS = 0.01
"""How far below the target the force points on arrival, so that its lateral part fades out, m."""


class BodyLocation(NamedTuple):
    """The point of the skin above the body's centre, m, and the area of the body's convex hull, m^2."""

    target: p.Vec
    area: float


def locate_body(heights: Pixels, base_position: p.Vec = (0.0, 0.0, 0.0)) -> BodyLocation | None:
    """Locate the largest low object in `heights`, a map like `sim.stereo`'s. Return None if it is too small.

    The arm's base at `base_position`, m, is excluded.
    """
    x, y = (MAP_CORNER[axis] + CELL_SIZE * (np.indices(heights.shape, sparse=True)[axis] + 0.5) for axis in (0, 1))
    is_off_base = (x - base_position[0]) ** 2 + (y - base_position[1]) ** 2 > _BASE_RADIUS**2
    is_off_base |= base_position[2] > _MAX_BODY_HEIGHT
    is_candidate = (
        (heights > 1 + _MIN_BODY_HEIGHT / HEIGHT_STEP) & (heights < 1 + _MAX_BODY_HEIGHT / HEIGHT_STEP) & is_off_base
    )
    # Closing joins regions that the probe or a thin shadow divides.
    closed = cv2.morphologyEx(is_candidate.view(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    region = find_largest_region(closed)
    if region is None or region.area * CELL_SIZE**2 < _MIN_BODY_AREA:
        return None
    is_body = region.mask & is_candidate
    # The hull includes the cells that the arm occludes, whose absence would bias the centroid.
    moments = cv2.moments(cv2.convexHull(np.argwhere(is_body).astype(np.int32)))
    row = moments["m10"] / moments["m00"]
    column = moments["m01"] / moments["m00"]
    height = float(np.percentile(heights[is_body], 95) - 1) * HEIGHT_STEP
    target = (MAP_CORNER[0] + CELL_SIZE * (row + 0.5), MAP_CORNER[1] + CELL_SIZE * (column + 0.5), height)
    return BodyLocation(target, moments["m00"] * CELL_SIZE**2)


class Planner(Policy):
    """Outputs a force set point for `admittance`, like the approach agent. It is zero until a body is located."""

    class Settings(rigkit.Settings):
        replan: float | None = Field(1 / 3, ge=0)
        """The interval between updates of the target, s. Null plans once."""
        force: float = Field(10.0, gt=0, le=100)
        """The force towards the target, and then on it, N."""
        base_position: Position | None = None
        """Of the arm's base in the map's level frame, m. By default, a simulated arm's own, or else the origin."""

    settings: Settings
    inputs = {"heights": Input(Image, "A height map like `sim.stereo`'s", frame="base"), "pose": POSE}
    outputs = {"wrench": Output(Wrench, "Force set point towards the target", frame="tool")}
    default_rate = 25.0

    def reset(self, seed: int) -> None:
        self._target: p.Vec | None = None
        self._next_plan_time = 0.0
        self._max_area = 0.0
        self._to_level = compute_level_rotation(get_gravity(self))
        arm_notes = self.input_sources["pose"].notes if "pose" in self.input_sources else {}
        self._base_position = p.head(self.settings.base_position or arm_notes.get("base_position", (0.0, 0.0, 0.0)))

    def _update_target(self, now: float, heights: Pixels) -> None:
        body = locate_body(heights, self._base_position)
        if body is None:
            return
        self._next_plan_time = inf if self.settings.replan is None else now + self.settings.replan
        self._max_area = max(self._max_area, body.area)
        if body.area >= _MIN_VISIBLE_FRACTION * self._max_area:
            self._target = body.target

    def act(self, now: float, heights: Pixels, pose: Array) -> Array:
        if now >= self._next_plan_time:
            self._update_target(now, heights)
        if self._target is None:
            return np.zeros(6)
        position = p.add(self._base_position, p.rotate(self._to_level, p.head(pose)))
        orientation = p.compose(self._to_level, p.orientation(pose))
        dx, dy, dz = p.sub(self._target, position)
        direction = (dx, dy, min(dz, 0.0) - max(_DESCENT_BIAS - hypot(dx, dy) / 3, 0.0))
        force = p.scale(direction, -self.settings.force / p.norm(direction))
        return np.array([*p.rotate(p.inverse(orientation), force), 0.0, 0.0, 0.0])
