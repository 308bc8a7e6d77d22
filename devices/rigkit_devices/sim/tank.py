"""B-mode frames of the flat floor of a water tank, for image and time calibration."""

import itertools
from collections import deque

import numpy as np
from pydantic import Field
from scipy.spatial.transform import Rotation

import rigkit
from rigkit import Array, Pixels
from rigkit.kit.quantities import RotationVector, ToolPosition
from rigkit_devices.plus.track import Track, convert_to_matrices
from rigkit_devices.sim.imager import Imager

_ECHO_HALF_WIDTH = 0.0004
"""The half-width of the floor's echo, m."""


class Tank(Imager):
    """The floor is level. It is imaged but has no contact, so move the patient away from the probe."""

    class Settings(Imager.Settings):
        floor: float = Field(0.1, ge=0, le=1)
        """The floor's height, m."""
        size: tuple[int, int] = (200, 240)
        """A frame's width and height in pixels."""
        offset: ToolPosition = (0.0, 0.0, 0.0)
        """The true position of the middle of the frame's top edge, m in the tool's frame."""
        rotation: RotationVector = (0.0, 0.0, 0.0)
        """The frame's true rotation from the tool's x-z plane, as a rotation vector in rad."""
        delay: float = Field(0.0, ge=0, le=1)
        """How much older a frame is than its time stamp, s."""

    settings: Settings

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if not 32 <= min(settings.size) <= max(settings.size) <= 2048:
            raise rigkit.InputError("size is from 32 to 2048 pixels each way.")

    def reset(self, seed: int) -> None:
        self._poses: deque[tuple[float, Array]] = deque([(-1.0, self.world.tool.copy())])
        self.world.observers.append(lambda now: self._poses.append((now, self.world.tool.copy())))

    def _interpolate_pose(self, time: float) -> Array:
        while len(self._poses) > 2 and self._poses[1][0] <= time:
            self._poses.popleft()
        times, poses = map(np.array, zip(*itertools.islice(self._poses, 2), strict=True))
        pose: Array = Track(times, convert_to_matrices(poses)).interpolate_poses(np.array([time]))[0][0]
        return pose

    def read(self, now: float) -> Pixels:
        settings = self.settings
        pose = self._interpolate_pose(now - self.settings.delay)
        width, height = settings.size
        height_per_column, _, height_per_row = (
            pose[2, :3] @ Rotation.from_rotvec(settings.rotation).as_matrix() * settings.pixel
        )
        columns = np.arange(width, dtype=np.float32) + 0.5 - width / 2
        rows = np.arange(height, dtype=np.float32) + 0.5
        heights = np.float32(pose[2] @ (*settings.offset, 1) - settings.floor) + np.add.outer(
            height_per_row * rows, height_per_column * columns
        )
        # The floor's echo, and the weaker scatter of its material.
        echo = 170 * np.exp(-np.square(heights / _ECHO_HALF_WIDTH).clip(max=20)) + 25 * (heights < 0) * np.exp(
            heights.clip(-1, 0) * 200
        )
        speckle = 0.6 + 0.4 * self.rng.standard_exponential(heights.shape, np.float32)
        return np.asarray(((echo + 6) * speckle).clip(0, 255), np.uint8)
