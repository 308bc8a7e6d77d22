"""Moves a tool through a list of poses, for calibration."""

import numpy as np
from pydantic import Field

import rigkit
from rigkit import Array, Finished, Output, Policy, Twist
from rigkit.kit import pose as p
from rigkit.kit.quantities import RotationVector, ToolPosition
from rigkit_plugins.control.ports import CONTROLLED_CONTACT, POSE
from rigkit_plugins.motion.line import Line
from rigkit_plugins.motion.sequence import WaypointSequence

_FORCE_FILTER_TIME = 0.1


class Waypoint(rigkit.Settings):
    """A pose relative to the tool's initial pose."""

    shift: ToolPosition = (0.0, 0.0, 0.0)
    """The translation along the tool's initial axes, m."""
    turn: RotationVector = (0.0, 0.0, 0.0)
    """The rotation about those axes, rad."""


class Tour(Policy):
    """Moves the tool to each of `stops`, and then ends the run. It needs a force limit, in case of a collision."""

    class Settings(rigkit.Settings):
        stops: list[Waypoint] = Field([Waypoint()], min_length=1, max_length=1000)
        """The poses to visit, in order."""
        dwell: float = Field(0.8, ge=0, le=60)
        """How long the tool is stationary at each pose, s."""
        speed: float = Field(0.03, ge=0, le=0.1)
        """The linear speed, m/s. With 0 it only rotates, and `admittance` controls the position."""
        spin: float = Field(0.3, gt=0, le=1)
        """The angular speed, rad/s."""
        touch: float = Field(0.0, ge=0, le=50)
        """It pauses below this pressing force, N, and starts only once the lateral force is under a fifth of it."""

    settings: Settings
    inputs = {"wrench": CONTROLLED_CONTACT, "pose": POSE}
    outputs = {"twist": Output(Twist, "Motion to the next pose", frame="tool")}

    finishes = True

    def reset(self, seed: int) -> None:
        self._start_pose: Array | None = None
        self._sequence = WaypointSequence(self.settings.stops, self.period)
        self._pressing_force = 0.0
        self._lateral_force = 0.0

    def act(self, wrench: Array, pose: Array) -> Array:
        settings = self.settings
        smoothing = min(self.period / _FORCE_FILTER_TIME, 1)
        self._pressing_force += (-wrench[2] - self._pressing_force) * smoothing
        self._lateral_force += (np.hypot(*wrench[:2]) - self._lateral_force) * smoothing
        # A tip that is not yet seated slides down a slope, which causes a lateral force.
        is_seating = self._start_pose is None and self._lateral_force > settings.touch / 5
        if settings.touch and (self._pressing_force < settings.touch or is_seating):
            return np.zeros(6)
        if self._sequence.is_finished:
            raise Finished("visited every stop")
        if self._start_pose is None:
            self._start_pose = pose
        waypoint = self._sequence.current
        start_orientation = p.orientation(self._start_pose)
        if settings.speed:
            position = p.add(p.head(self._start_pose), p.rotate(start_orientation, waypoint.shift))
        else:
            position = p.head(pose)
        orientation = p.compose(start_orientation, p.from_rotation_vector(waypoint.turn))
        line = Line(pose, (*position, *orientation))
        if self._sequence.update_progress(line.is_at_goal, settings.dwell):
            return np.zeros(6)
        return line.compute_twist(settings.speed, settings.spin)
