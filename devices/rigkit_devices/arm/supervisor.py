"""An arm's use of the guard's signals: it runs the start check, and decides whether and how to back off."""

from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from rigkit import Array, SafetyStop
from rigkit.kit import pose as p
from rigkit.kit.kernels import make_readonly_array
from rigkit_devices.arm.back_off import BackOff
from rigkit_devices.arm.contact_force import InitialContactError, find_contact_force, is_upward
from rigkit_devices.arm.gravity import get_gravity
from rigkit_devices.arm.retreat import Retreat
from rigkit_devices.arm.start_check import StartCheck

if TYPE_CHECKING:
    from rigkit_devices.arm.base import Arm

_POLL_PERIOD = 0.25
"""The interval at which the contact force is polled during a run, s."""
_SPEED_MARGIN = 0.99
_LOOKAHEAD = 0.02
"""How far ahead the start check's motion is tested against the bounds, s."""


def _get_limits(arm: Arm, output: str) -> dict[str, float]:
    sources = (signal.source for signal in arm.guarded_signals)
    return next((source.limits for source in sources if source.signal == f"{arm.name}.{output}"), {})


class ContactSupervisor:
    """Created when `arm` is first written or stopped. `measured` and `target` are its live pose arrays."""

    def __init__(self, arm: Arm, measured: Array, target: Array) -> None:
        settings = arm.settings
        self._arm = arm
        self._measured = measured
        self._target = target
        self._start = measured.copy()
        self._gravity = get_gravity(arm)
        self._force = find_contact_force(arm.guarded_signals)
        self._start_check: StartCheck | None = None
        self._needs_start_check = self._force is not None and settings.start_check != "none"
        self.next_call_time = inf if self._force is None else 0.0
        """The earliest time at which the arm needs to call `run_checks`, s."""
        lowest, highest = settings.workspace or ((-inf,) * 3, (inf,) * 3)
        pose_limits = _get_limits(arm, "pose")
        self.bounds: tuple[Array, Array] = (
            np.maximum(lowest, [pose_limits.get(f"min_{axis}", -inf) for axis in "xyz"]),
            np.minimum(highest, [pose_limits.get(f"max_{axis}", inf) for axis in "xyz"]),
        )
        twist_limits = _get_limits(arm, "applied_twist")
        self._speed_limit = _SPEED_MARGIN * twist_limits.get("speed", inf)
        self._angular_speed_limit = _SPEED_MARGIN * twist_limits.get("spin", inf)

    @property
    def has_force_signal(self) -> bool:
        return self._force is not None

    def poll_contact(self, now: float) -> None:
        """Record whether the tool is in contact, under a command that needs no start check."""
        if self._force is not None:
            self._force.poll_contact(now)

    def run_checks(self, now: float, twist: Array, apply_twist: Callable[[float, Array], None]) -> bool:
        """Return True if the start check has moved the arm, through `apply_twist`, in place of `twist`."""
        assert self._force is not None
        self._force.poll_contact(now)
        if not self._needs_start_check:
            self.next_call_time = now + _POLL_PERIOD
            return False
        if self._start_check is None:
            if not twist.any():
                return False
            settings = self._arm.settings
            self._start_check = StartCheck(
                self._force,
                self._measured,
                self._target,
                (min(self._speed_limit, settings.max_speed), min(self._angular_speed_limit, settings.max_spin)),
                self._gravity,
                self._arm.period,
                should_check_weight=settings.start_check == "full",
            )
        check_twist = self._start_check.get_twist(now)
        if check_twist is None:
            self._needs_start_check = False
        elif not self._try_step(now, check_twist, apply_twist):
            # A limit does not stop the run here. The check continues with the motion completed so far.
            self._start_check.is_refused = True
            apply_twist(now, make_readonly_array(0, 0, 0, 0, 0, 0))
        return self._needs_start_check

    def _try_step(self, now: float, twist: Array, apply_twist: Callable[[float, Array], None]) -> bool:
        """Apply `twist` and return True, unless it would cross one of the arm's limits."""
        previous_target = self._target.copy()
        step = np.array(p.rotate(p.orientation(previous_target), p.scale(p.head(twist), _LOOKAHEAD)))
        position = previous_target[:3] + step
        if ((position < self.bounds[0]) & (step < -1e-9) | (position > self.bounds[1]) & (step > 1e-9)).any():
            return False
        try:
            apply_twist(now, make_readonly_array(*twist))
        except SafetyStop:
            self._target[:] = previous_target
            return False
        return True

    def _is_zero_verified(self) -> bool:
        return self._start_check is None or self._start_check.is_zero_verified

    def is_path_trusted(self, now: float) -> bool:
        """Return whether a back-off may go at full speed, and without a force signal.

        That takes a path that leads upwards, or out of a contact that the tool made by advancing.
        """
        if self._force is None or is_upward(self._measured, self._gravity):
            return True
        return self._force.has_recent_contact(now) and self._is_zero_verified()

    def needs_back_off(self, now: float) -> bool:
        """Return whether the tool may be in contact. An arm that never moved may have been started in contact."""
        self.poll_contact(now)
        if self._start_check is not None and self._start_check.weight_error is not None:
            return is_upward(self._measured, self._gravity)  # This sensor cannot guard any other retreat.
        if self._arm.has_moved or (self._force is not None and self._force.has_recent_contact(now)):
            return True
        return isinstance(self._arm.stop_cause, InitialContactError) and is_upward(self._measured, self._gravity)

    def get_unreported_failure(self) -> str:
        """Return a failure of the start check that another cause of the stop kept from being raised, or ""."""
        error = None if self._start_check is None else self._start_check.weight_error
        return "" if error is None or error is self._arm.stop_cause else str(error)

    def create_back_off(self, now: float) -> BackOff:
        """Return the back-off from the measured pose."""
        settings = self._arm.settings
        speed = min(settings.back_off_speed, self._speed_limit)
        retreat = Retreat(self._measured, self._target, settings.back_off, speed, self._arm.period, self.bounds)
        return BackOff(
            retreat,
            settings.back_off,
            self._force,
            now,
            trusted_distance=inf if self.is_path_trusted(now) else retreat.measure_progress(self._start),
            is_upward=is_upward(self._measured, self._gravity),
            is_zero_verified=self._is_zero_verified(),
        )
