"""The paper's two rewards. It gives their terms but not their weights, which were chosen for this simulator."""

from math import hypot, inf

from pydantic import Field

import rigkit
from rigkit import Analyzer, Array, Output, Reward
from rigkit_plugins.control.ports import CONTACT
from rigkit_plugins.ultrasound.success import TRUE_STATE_INPUTS, TargetSettings

_REWARD_OUTPUTS = {"reward": Output(Reward, "The reward since the previous sample")}


def _compute_distance(tip: Array, target: Array) -> float:
    """Return the distance from `tip` to `target`, m. Indentation below the target does not count."""
    return hypot(tip[0] - target[0], tip[1] - target[1], max(tip[2] - target[2], 0.0))


class ApproachReward(Analyzer):
    """The distance term rewards only the probe's own motion, so that breathing adds no noise to it."""

    class Settings(TargetSettings):
        distance: float = Field(30.0, ge=0)
        """The reward per metre of progress to the target."""
        image: float = Field(0.3, ge=0)
        """The reward per second of imaging the target."""
        sustained: float = Field(0.3, ge=0)
        """The additional reward per such second after the first."""

    settings: Settings
    inputs = TRUE_STATE_INPUTS
    outputs = _REWARD_OUTPUTS
    quick = True

    def reset(self, seed: int) -> None:
        self._previous_sample: tuple[float, Array] | None = None
        self._imaging_start_time = inf

    def analyze(self, now: float, tip: Array, target: Array, coupling: float) -> float:
        settings = self.settings
        previous_time, previous_tip = self._previous_sample or (now, tip)
        self._previous_sample = (now, tip)
        is_imaging = settings.is_on_target(tip, target, coupling)
        self._imaging_start_time = min(self._imaging_start_time, now) if is_imaging else inf
        reward_rate = settings.image * is_imaging + settings.sustained * (now - self._imaging_start_time >= 1)
        progress = _compute_distance(previous_tip, target) - _compute_distance(tip, target)
        return settings.distance * progress + reward_rate * (now - previous_time)


class TorqueReward(Analyzer):
    """Rewards a small torque about x and y. It needs only the force sensor, so it works on hardware."""

    class Settings(rigkit.Settings):
        lever: float = Field(0.4, ge=-1, le=1)
        """How far ahead of the tip the torque is taken, m. The paper takes it at the sensor, -0.15 here."""
        weight: float = Field(3.0, ge=0)
        """The penalty per second and per (N m)^2 about x and y."""
        small: float = Field(0.05, gt=0)
        """The torque below which there is a bonus, N m."""
        bonus: float = Field(0.6, ge=0)
        """The reward per second of a torque below `small`."""
        touch: float = Field(2.0, gt=0, le=50)
        """The minimum pressing force for the bonus, N."""

    settings: Settings
    inputs = {"wrench": CONTACT}
    outputs = _REWARD_OUTPUTS
    default_rate = 15.0
    quick = True

    def reset(self, seed: int) -> None:
        self._previous_time: float | None = None

    def analyze(self, now: float, wrench: Array) -> float:
        settings = self.settings
        fx, fy, fz, tx, ty, _ = wrench.tolist()
        elapsed_time = 0.0 if self._previous_time is None else now - self._previous_time
        self._previous_time = now
        torque = hypot(tx + settings.lever * fy, ty - settings.lever * fx)
        has_bonus = torque < settings.small and -fz > settings.touch
        return float(settings.bonus * has_bonus - settings.weight * torque**2) * elapsed_time
