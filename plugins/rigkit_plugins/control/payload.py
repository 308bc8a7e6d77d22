"""Converts a wrist sensor's raw reading to the contact wrench at the tool's tip."""

from collections import deque
from math import inf
from pathlib import Path
from statistics import fmean

import numpy as np
from pydantic import Field

from rigkit import Analyzer, Array, Input, Output, Wrench
from rigkit.kit import pose as p
from rigkit.kit.kernels import Struct, compile_kernel, kernel, make_readonly_array, make_struct
from rigkit.kit.quantities import Vector6
from rigkit_devices.arm.calibration import read_calibration
from rigkit_devices.arm.contact_force import InitialContactError
from rigkit_devices.arm.gravity import Gravity, check_gravity_agreement, get_gravity, select_gravity
from rigkit_devices.arm.load import Load, compute_weight_wrench
from rigkit_plugins.control.ports import POSE

_MIN_SAMPLE_COUNT = 8
_STEADY_TOLERANCE = 0.2
"""The largest variation of the force during zeroing, beyond what its noise explains, N."""
_CONTACT_CHANGE = 2.0
"""A change of the axial force while zeroing that shows contact with something that moves, N."""


@kernel
def _compensate_payload(struct: Struct, reading: Array, pose: Array) -> None:
    """Fill `residual`, the `reading` less weight and bias, and `contact`, the same wrench at the tool's tip."""
    state = struct[0]
    weight_force, weight_torque = compute_weight_wrench(state, p.orientation(pose))
    force = p.sub(p.sub(p.head(reading), weight_force), p.head(state.bias))
    torque = p.sub(p.sub(p.tail(reading), weight_torque), p.tail(state.bias))
    p.store(state.residual, force, torque)
    to_tool = p.inverse(p.orientation(state.mount))
    tip_torque = p.sub(torque, p.cross(p.head(state.mount), force))
    p.store(state.contact, p.rotate(to_tool, force), p.rotate(to_tool, tip_torque))


def is_steady(forces: Array) -> bool:
    """Return whether the four quarters of `forces`, N, have equal means. Contact with a breathing body breaks that."""
    quarters = np.array([quarter.mean(axis=0) for quarter in np.array_split(forces, 4)])
    noise = np.diff(forces, axis=0).std(axis=0) / np.sqrt(2)
    return bool((np.ptp(quarters, axis=0) <= _STEADY_TOLERANCE + 6 * noise / np.sqrt(len(forces) / 4)).all())


class Payload(Analyzer):
    """Subtracts the tool's weight and the sensor's bias from a wrist wrench, and transforms it to the tool's tip.

    There is no output until the sensor is zeroed, so no policy moves the arm before then.
    """

    class Settings(Load):
        zero_time: float = Field(0.5, ge=0.05, le=5)
        """Seconds of steady readings that are averaged into the bias. The tool must be out of contact."""
        bias: Vector6 | None = None
        """The sensor's known bias, N and N m, instead of zeroing."""
        gravity: Gravity | None = None
        """Gravity in the frame of `pose`, m/s^2, for poses that no arm provides. By default, the arm's."""
        calibration: Path | None = None
        """From `rigkit calibrate`. Its mass, centre, tip and gravity replace these. Bias drifts, so it still zeroes."""

    settings: Settings
    inputs = {"wrench": Input(Wrench, "The wrist sensor's raw reading", frame="sensor"), "pose": POSE}
    outputs = {"wrench": Output(Wrench, "Measured contact force", frame="tool")}
    quick = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        calibration = read_calibration(settings.calibration)
        overrides = calibration.payload.model_dump(include={"mass", "centre"}) if calibration.payload else {}
        overrides |= {"tip": calibration.tip.tip} if calibration.tip and calibration.tip.tip else {}
        self.settings = settings.model_copy(update=overrides)
        self.notes = self.settings.model_dump(include={"tip", "mass"}) | {
            "sensor_rotation": settings.rotation,
            **calibration.get_latency_note(),
        }
        gravity = select_gravity(settings.gravity, calibration.payload.gravity if calibration.payload else None)
        if gravity is not None:
            self.notes = self.notes | {"gravity": gravity}

    def check_wiring(self) -> None:
        check_gravity_agreement(self)

    def reset(self, seed: int) -> None:
        settings = self.settings
        zeros = np.zeros(6)
        load_fields = settings.get_struct_fields(get_gravity(self))
        self._state = make_struct(**load_fields, bias=settings.bias or zeros, residual=zeros, contact=zeros)
        self._contact: Array = self._state.contact[0]
        self._compensate_payload = compile_kernel(
            _compensate_payload, self._state, make_readonly_array(), make_readonly_array()
        )
        self._is_zeroed = settings.bias is not None
        self._has_failed = False
        self._readings: list[Array] = []
        self._axial_forces: deque[float] = deque(maxlen=_MIN_SAMPLE_COUNT)
        self._min_axial_force = inf
        self._max_axial_force = -inf

    def _check_no_contact(self) -> None:
        """Raise InitialContactError if a moving body loads the tool, which an arm must not hold still against."""
        self._axial_forces.append(self._contact[2])
        source = self.input_sources.get("pose")
        if len(self._axial_forces) < _MIN_SAMPLE_COUNT or source is None or "tool" not in source.notes:
            return
        mean = fmean(self._axial_forces)
        self._min_axial_force = min(self._min_axial_force, mean)
        self._max_axial_force = max(self._max_axial_force, mean)
        force_change = self._max_axial_force - self._min_axial_force
        if force_change > _CONTACT_CHANGE:
            noise = np.diff(self._readings, axis=0)[:, :2].std() if len(self._readings) > _MIN_SAMPLE_COUNT else inf
            if force_change > _CONTACT_CHANGE + 1.5 * noise:
                self._has_failed = True
                raise InitialContactError(
                    f"the tool started in contact: {self.input_sources['wrench'].origin} changed by "
                    f"{force_change:.1f} N while it was being zeroed"
                )

    def analyze(self, now: float, wrench: Array, pose: Array) -> Array | None:
        self._compensate_payload(self._state, wrench, pose)
        if self._is_zeroed:
            return self._contact
        if self._has_failed:
            return None
        self._check_no_contact()
        if not self._readings:
            self._zeroing_start_time = now
        self._readings.append(self._state.residual[0].copy())
        if now - self._zeroing_start_time >= self.settings.zero_time and len(self._readings) >= _MIN_SAMPLE_COUNT:
            readings = np.array(self._readings)
            self._readings = []
            self._is_zeroed = is_steady(readings[:, :3])
            if self._is_zeroed:
                self._state.bias[0] = readings.mean(axis=0)
            else:
                self.warn("the force is not steady, so zeroing starts again. Is the tool touching something?")
        return None
