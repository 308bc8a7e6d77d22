"""The paper's metrics of an approach and of the images that follow it. They need a simulator's true state."""

from math import degrees, dist, hypot, inf

from pydantic import Field

import rigkit
from rigkit import Analyzer, Array, Finished, Flag, Input, Output, Pose, Scalar, Vector

_COUPLING_INPUT = Input(Scalar, "The coupled fraction of the face")
TRUE_STATE_INPUTS = {
    "tip": Input(Pose, "The probe's tip", frame="base"),
    "target": Input(Vector, "The tip's target position", unit="m", frame="base"),
    "coupling": _COUPLING_INPUT,
}


class TargetSettings(rigkit.Settings):
    """The conditions under which the probe images the target."""

    radius: float = Field(0.025, gt=0, le=0.5)
    """The maximum horizontal distance from the tip to the target, m."""
    coupled: float = Field(0.9, gt=0, le=1)
    """The minimum coupled fraction of the face."""

    def is_on_target(self, tip: Array, target: Array, coupling: float) -> bool:
        """Return whether `tip` is within `radius` of `target`, m, with a `coupling` of at least `coupled`."""
        return coupling >= self.coupled and hypot(tip[0] - target[0], tip[1] - target[1]) <= self.radius


class Success(Analyzer):
    """Measures time and path from the end of settling to the first coupled frame on the target."""

    class Settings(TargetSettings):
        hold: float = Field(2.0, ge=0, le=600)
        """The uninterrupted time of coupled contact on the target that makes a success, s."""
        finish: bool = False
        """End the run at a success."""

    settings: Settings
    inputs = TRUE_STATE_INPUTS | {"armed": Input(Flag, "A success counts only once this is true", optional=True)}
    outputs = {"reached": Output(Flag, "There has been a success")}
    quick = True

    def reset(self, seed: int) -> None:
        self._start_time: float | None = None
        self._time_to_image: float | None = None
        self._path_efficiency: float | None = None
        self._path_length = 0.0
        self._hold_start_time = inf
        self._has_succeeded = False

    def analyze(self, now: float, phase: str, tip: Array, target: Array, coupling: float, armed: bool | None) -> bool:
        if phase != "run":
            return self._has_succeeded
        position = tip[:3]
        if self._start_time is None:
            self._start_time = now
            self._start_position = position
            self._previous_position = position
        self._path_length += dist(self._previous_position, position)
        self._previous_position = position
        is_on_target = self.settings.is_on_target(tip, target, coupling)
        if is_on_target and self._time_to_image is None:
            self._time_to_image = now - self._start_time
            if self._path_length:
                self._path_efficiency = dist(self._start_position, position) / self._path_length
        self._hold_start_time = min(self._hold_start_time, now) if is_on_target and armed is not False else inf
        self._has_succeeded |= now - self._hold_start_time >= self.settings.hold
        if self._has_succeeded and self.settings.finish:
            raise Finished("the target was imaged")
        return self._has_succeeded

    def metrics(self) -> dict[str, float | None]:
        return {
            "reached": self._has_succeeded,
            "time_to_image_s": self._time_to_image,
            "path_efficiency": self._path_efficiency,
        }


class Imaging(Analyzer):
    """Measures the fraction of frames that are fully coupled, and the mean skin area and in-plane tilt."""

    class Settings(rigkit.Settings):
        full: float = Field(0.99, gt=0, le=1)
        """The coupled fraction from which a frame counts as fully coupled."""

    settings: Settings
    inputs = {
        "coupling": _COUPLING_INPUT,
        "skin_area": Input(Scalar, "The area of skin in the frame", unit="m^2", optional=True),
        "in_plane": Input(Scalar, "The tilt within the image's plane", unit="rad", optional=True),
        "during": Input(Flag, "Frames count only while this is true", optional=True),
    }
    quick = True

    def reset(self, seed: int) -> None:
        self._frame_count = 0
        self._fully_coupled_count = 0
        self._area_count = 0
        self._area_sum = 0.0
        self._tilt_sum: float | None = None

    def analyze(
        self, phase: str, coupling: float, skin_area: float | None, in_plane: float | None, during: bool | None
    ) -> None:
        if phase == "run" and during is not False:
            self._frame_count += 1
            self._fully_coupled_count += coupling >= self.settings.full
            self._area_count += skin_area is not None
            self._area_sum += skin_area or 0.0
            self._tilt_sum = None if in_plane is None else (self._tilt_sum or 0.0) + abs(in_plane)

    def metrics(self) -> dict[str, float | None]:
        metrics = {
            "fully_coupled": self._fully_coupled_count / self._frame_count if self._frame_count else None,
            "skin_area_cm2": 1e4 * self._area_sum / self._area_count if self._area_count else None,
        }
        if self._tilt_sum is not None:
            metrics["in_plane_deg"] = degrees(self._tilt_sum / self._frame_count)
        return metrics


class Found(Analyzer):
    """Measures when the template last became matched and centred, and how long it has stayed so."""

    inputs = {
        "centred": Input(Flag, "The template matches at the centre of the frame"),
        "aside": Input(Scalar, "The anatomy's true distance from the probe's axis", unit="m", optional=True),
    }
    quick = True

    def reset(self, seed: int) -> None:
        self._centred_time: float | None = None
        self._hold_duration = 0.0
        self._lateral_offset: float | None = None

    def analyze(self, now: float, phase: str, centred: bool, aside: float | None) -> None:
        if phase != "run":
            return
        if not centred:
            self._centred_time = None
        elif self._centred_time is None:
            self._centred_time = now
        self._hold_duration = 0.0 if self._centred_time is None else now - self._centred_time
        self._lateral_offset = aside

    def metrics(self) -> dict[str, float | None]:
        metrics = {"centred_at_s": self._centred_time, "held_s": self._hold_duration}
        if self._lateral_offset is not None:
            metrics["aside_mm"] = 1000 * abs(self._lateral_offset)
        return metrics
