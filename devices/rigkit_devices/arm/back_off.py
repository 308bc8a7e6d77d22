"""A retreat that is guarded by the contact force while that is healthy, and whose outcome is verified."""

from math import hypot, inf, sqrt

import numpy as np

from rigkit import Array
from rigkit_devices.arm.contact_force import CAUTIOUS_SPEED, ContactForce
from rigkit_devices.arm.retreat import Retreat

_MAX_DEVIATION = 0.01
"""From the path, m."""
_REVERSAL_DISTANCE = 0.015
"""From the last point at which no force opposed the retreat, m."""
_SETTLING_TIME = 0.3
_STALL_TIMEOUT = 0.5
_PROGRESS_RESOLUTION = 0.0002
_SUFFICIENT_FRACTION = 0.75
"""Of the requested distance."""
_FINAL_SAMPLE_COUNT = 8
_RELEASE_DISTANCE = 0.005
"""A force that stays the same over this much retreat is an offset of the sensor, and not contact, m."""
_MAX_OFFSET_FRACTION = 0.5
"""Of the force limit. A larger offset is reported as contact, since the sensor can no longer rule that out."""


def _split_force(force: Array) -> Array:
    """Return the compression, the tension and the lateral force in `force`, which is in the tool's frame."""
    return np.array([-force[2], force[2], hypot(force[0], force[1])])


class BackOff:
    """Drives `retreat`, whose `target` the arm sends after each `advance`.

    `distance` is the requested one, m. `force` is None if the rig measures none. Unless `trusted_distance` is
    infinite the retreat is slow, and goes no further than that, in metres, without a force signal. `is_upward` says
    that it leads away from anything on a table. With `is_zero_verified` false, the zero may include a contact,
    whose release then reads as tension.
    """

    def __init__(
        self,
        retreat: Retreat,
        distance: float,
        force: ContactForce | None,
        now: float,
        *,
        trusted_distance: float,
        is_upward: bool,
        is_zero_verified: bool,
    ) -> None:
        self.retreat = retreat
        self.obstruction = ""
        """Why the retreat was cut short, if it was."""
        self.blockage = ""
        """The collision that the arm has stopped short of, if any."""
        self._distance = distance
        self._force = force
        self._is_upward = is_upward
        self._is_zero_verified = is_zero_verified
        self._has_begun_in_contact = force is not None and force.has_recent_contact(now)
        self._trusted_distance = max(trusted_distance, _RELEASE_DISTANCE)
        if trusted_distance < inf:
            retreat.speed = min(retreat.speed, CAUTIOUS_SPEED)
        self._history: list[tuple[float, Array]] = []
        """Progress, m, and force, N, for each sample."""
        self._baseline = np.zeros(3)
        """The highest compression, tension and lateral force before the pose showed the retreat, N."""
        self._lowest_progress = 0.0
        self._free_distance = 0.0
        self._last_progress = (0.0, now)

    def advance(self, now: float, measured: Array) -> float:
        """Move the retreat's target on, and return its speed, m/s. `measured` is the arm's last pose."""
        retreat = self.retreat
        progress = retreat.measure_progress(measured)
        if abs(progress - self._last_progress[0]) > _PROGRESS_RESOLUTION:
            self._last_progress = progress, now
        if self._force is not None and (force := self._force.read_new(now)) is not None:
            self._history.append((progress, force))
            if not self.obstruction:
                self._check_force(self._force, progress)
        is_blind = self._force is not None and self._force.read_latest(now) is None
        if is_blind and not self.obstruction and retreat.sent_distance >= self._trusted_distance:
            self.obstruction = "it does not lead upwards, and has no force signal to guard it"
            retreat.end_at(retreat.sent_distance, retreat.sent_distance)
        deviation = retreat.measure_deviation(measured)
        if not self.obstruction and deviation > _MAX_DEVIATION + retreat.pending_distance:
            self.obstruction = f"the tool left the path by {deviation:.3f} m, as at a joint limit"
            retreat.end_at(progress, progress)
        return retreat.advance(now)

    def _check_force(self, sensor: ContactForce, progress: float) -> None:
        """End the retreat where it was last free, if a force has appeared that opposes it."""
        recent = [force for _, force in self._history[-3:]]
        force = np.add.reduce(recent) / len(recent)
        # Until the pose shows the retreat, pending motion towards the surface can still raise the force.
        self._lowest_progress = min(self._lowest_progress, progress)
        if len(self._history) == 1 or progress < self._lowest_progress + _PROGRESS_RESOLUTION:
            self._baseline = np.maximum(self._baseline, _split_force(recent[-1]))
            return
        compression, tension, lateral = _split_force(force) - self._baseline
        if self._is_upward:
            # A body that rises faster than the tool is no reason to stop.
            lateral -= 0.5 * max(compression, 0.0)
            compression = 0.0
        # The release of even the softest surface shows within this distance, m. Without one, the zero is right.
        if progress > 0.008 + 0.012 * sensor.noise and force[2] < 0.5 + 2 * sensor.noise:
            self._is_zero_verified = True
        if not self._is_zero_verified:
            lateral -= 0.5 * max(tension, 0.0)
            tension -= sensor.source.limits["force"] * (3.0 if self._is_upward else 1.0)
        excess = max(compression, tension, lateral)
        max_excess = max(1.5 + 3 * sensor.noise, 0.5 * self._baseline[0])
        if excess < max_excess / 3:
            self._free_distance = min(progress, self.retreat.sent_distance)
        elif excess > max_excess:
            self.obstruction = f"{sensor.source.origin} showed {np.linalg.norm(force):.1f} N opposing it"
            if compression == excess:
                self.obstruction += ", on the tip, so the tool's axis may be flipped (`tool_rotation`)"
            midpoint = self._free_distance / 2 if self._has_begun_in_contact else 0.0
            self.retreat.end_at(max(self._free_distance - _REVERSAL_DISTANCE, midpoint), progress)

    def is_over(self, now: float, measured: Array, pose_time: float) -> bool:
        """Return whether the arm has arrived, stalled or stopped reporting. `measured` is its pose at `pose_time`."""
        has_stalled = now - max(self.retreat.path_end_time, self._last_progress[1]) > _STALL_TIMEOUT
        if not (has_stalled or self.retreat.is_over(now, measured, pose_time)):
            return False
        # A force that is still falling is given time to settle before it is reported.
        is_settled = now >= self.retreat.path_end_time + _SETTLING_TIME
        return is_settled or not (self.obstruction or self._measure_remaining_contact(now))

    def _measure_remaining_contact(self, now: float) -> float | None:
        """Return the force on the tool, N; 0 if the reading is no contact; or None without a healthy signal."""
        sensor = self._force
        if sensor is None or not self._history or sensor.read_latest(now) is None:
            return None
        final = self._history[-_FINAL_SAMPLE_COUNT:]
        force = np.mean([force for _, force in final], axis=0)
        progress = float(np.mean([progress for progress, _ in final]))
        earlier = [force for position, force in self._history if position < progress - _RELEASE_DISTANCE]
        threshold = 0.35 + 5 * sensor.noise * sqrt(1 / len(final) + 1 / 50)
        change = inf
        if len(earlier) >= _FINAL_SAMPLE_COUNT:
            change = float(np.linalg.norm(np.mean(earlier[-_FINAL_SAMPLE_COUNT:], axis=0) - force))
        magnitude = float(np.linalg.norm(force))
        max_offset = _MAX_OFFSET_FRACTION * sensor.source.limits["force"]
        is_offset = change < 1.3 * threshold and (magnitude < max_offset or not self._is_zero_verified)
        # A body that keeps up with the tool also gives a steady force, until the tool has been at rest for a while.
        may_be_following = -force[2] > threshold and now < self.retreat.path_end_time + _SETTLING_TIME
        return 0.0 if magnitude < threshold or (is_offset and not may_be_following) else magnitude

    def verify_outcome(self, now: float, measured: Array, has_pose: bool) -> tuple[str, bool]:
        """Return a description of any failure, or "", and whether it is a hazard. Call it after the back-off."""
        progress = max(self.retreat.measure_progress(measured), 0.0)
        is_short = has_pose and progress < _SUFFICIENT_FRACTION * self._distance
        contact = self._measure_remaining_contact(now)
        problems = []
        if self.obstruction or is_short:
            cause = (
                self.obstruction
                or self.blockage
                or (
                    "it reached the edge of its workspace or a limit on its pose"
                    if self.retreat.measure_progress(self.retreat.target) < _SUFFICIENT_FRACTION * self._distance
                    else "it reached a joint limit or the limit of its reach"
                )
            )
            problems.append(f"the back-off ended after {progress:.3f} m of {self._distance:g} m: {cause}")
            if contact is None:
                problems.append("no force signal confirms that the tool is clear")
        if self._force is not None and contact:
            problems.append(f"contact remains after the back-off: {self._force.source.origin} shows {contact:.1f} N")
        is_hazard = bool(contact or self.obstruction or (is_short and (contact is None or self._has_begun_in_contact)))
        return ", and ".join(problems), is_hazard
