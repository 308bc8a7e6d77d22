"""Slides the probe until a template matches, and keeps the match at the centre of the frame."""

import numpy as np
from pydantic import Field

import rigkit
from rigkit import Array, Flag, Input, Output, Policy, SafetyStop, Scalar, Twist
from rigkit.kit import pose as p
from rigkit.kit.port_names import ACTIVE_INPUT
from rigkit_plugins.control.ports import POSE

_CENTRING_GAIN = 0.08
"""The speed for an offset of one frame width, m/s."""
_MAX_CENTRED_OFFSET = 0.03
"""In frame widths."""
_MATCH_TIMEOUT = 0.5
"""The time without a match before the search resumes, s."""


class Seek(Policy):
    """Searches along the probe's face, to one side and then to the other, one `step` further on each pass."""

    class Settings(rigkit.Settings):
        speed: float = Field(0.012, gt=0, le=0.05)
        """The search speed, m/s."""
        step: float = Field(0.03, gt=0, le=0.2)
        """How much each pass extends the search to either side, m."""
        reach: float = Field(0.06, gt=0, le=0.3)
        """The maximum distance to either side, m. If nothing matches within it, the run stops."""
        mirrored: bool = False
        """The frame's columns run opposite to the tool's x."""

    settings: Settings
    inputs = {
        "matched": Input(Flag, "From `ultrasound.match`"),
        "offset": Input(Scalar, "From `ultrasound.match`"),
        "pose": POSE,
        "active": ACTIVE_INPUT,
    }
    outputs = {
        "twist": Output(Twist, "Motion along the face", frame="tool"),
        "centred": Output(Flag, "The template matches at the centre of the frame"),
    }

    def reset(self, seed: int) -> None:
        self._start_pose: Array | None = None
        self._reversal_count = 0
        self._time_since_match = np.inf

    def _advance_search(self, displacement: float) -> float:
        """Return the search velocity, m/s, at `displacement` from the start, m. Raises SafetyStop at its end."""
        settings = self.settings
        pass_index, side_index = divmod(self._reversal_count, 2)
        if settings.step * pass_index >= settings.reach:
            raise SafetyStop(f"nothing matched the template within {settings.reach:g} m (reach)")
        direction = -1 if side_index else 1
        if direction * displacement >= min(settings.step * (pass_index + 1), settings.reach):
            self._reversal_count += 1
        return direction * settings.speed

    def act(self, matched: bool, offset: float, pose: Array, active: bool | None) -> dict[str, Array | bool]:
        settings = self.settings
        twist = np.zeros(6)
        if active is False:
            self.reset(0)
            return {"twist": twist, "centred": False}
        if self._start_pose is None:
            self._start_pose = pose
        search_axis = p.rotate(p.orientation(self._start_pose), p.X)
        displacement = p.dot(p.sub(p.head(pose), p.head(self._start_pose)), search_axis)
        self._time_since_match = 0.0 if matched else self._time_since_match + self.period
        if matched:
            velocity = _CENTRING_GAIN * (-offset if settings.mirrored else offset)
            twist[0] = min(max(velocity, -settings.speed), settings.speed)
            if abs(displacement) > settings.reach + settings.step:
                raise SafetyStop(
                    f"centring the match moved the probe {abs(displacement):.3f} m, more than reach + step. "
                    "Is the frame `mirrored`?"
                )
        elif self._time_since_match > _MATCH_TIMEOUT:
            twist[0] = self._advance_search(displacement)
        return {"twist": twist, "centred": matched and abs(offset) < _MAX_CENTRED_OFFSET}
