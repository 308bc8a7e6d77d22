"""Decides from measured joint angles that an arm stands still."""

_DURATION = 0.06
"""Seconds for which every joint must stay within the tolerance."""


class StandstillDetector:
    """Starts from the joint angles `joints` at the time `stamp`. `tolerance`, rad, is above their noise."""

    def __init__(self, stamp: float, joints: list[float], tolerance: float = 5e-4) -> None:
        self._tolerance = tolerance
        self._reference_stamp = stamp
        self._reference_joints = joints

    def process_sample(self, stamp: float, joints: list[float]) -> bool:
        """Take the newest joint angles, and return whether the arm stands still."""
        if any(abs(new - old) > self._tolerance for new, old in zip(joints, self._reference_joints, strict=True)):
            self._reference_stamp = stamp
            self._reference_joints = joints
        return stamp - self._reference_stamp >= _DURATION
