"""A NAO's head in a simulated room, with the camera of the paper's robot."""

from math import tan

import cv2
import numpy as np
from cv2.typing import MatLike
from pydantic import Field

from rigkit import Actuator, Array, Pixels, Sensor
from rigkit_devices.nao import body, rendering
from rigkit_devices.nao.body import FIELD_OF_VIEW
from rigkit_devices.nao.room import Card, Room, compute_rotation

WIDTH = 640
HEIGHT = 480
_INTRINSICS = np.array(
    [
        [WIDTH / 2 / tan(FIELD_OF_VIEW[0] / 2), 0, (WIDTH - 1) / 2],
        [0, HEIGHT / 2 / tan(FIELD_OF_VIEW[1] / 2), (HEIGHT - 1) / 2],
        [0, 0, 1],
    ]
)
_RAY_SPACING = 8
"""Pixels between the rays that are computed. The others are interpolated."""
_EXPOSURE_TIME = 0.02
_EXTRA_NOISE_ROWS = 64
"""Each image takes its noise from one precomputed array, at a random row offset below this."""


def _draw_card(image: MatLike, card: Card, camera_rotation: Array) -> None:
    height, width = card.image.shape[:2]
    homography = _INTRINSICS @ camera_rotation.T @ card.pixel_to_world
    min_depth = (homography[2] @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]).min()
    if min_depth < 0.05:
        return
    # Downsample to about its size in the image first, or aliasing would leave gaps in its strokes.
    scale = min(_INTRINSICS[0, 0] / rendering.PIXELS_PER_METRE / min_depth, 1.0)
    downsampled = cv2.resize(card.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    matrix = homography @ np.diag([1 / scale, 1 / scale, 1])
    cv2.warpPerspective(downsampled, matrix, (WIDTH, HEIGHT), image, borderMode=cv2.BORDER_TRANSPARENT)


class SimNao(Sensor, Actuator):
    """Its images are VGA and span 47.8 by 36.8 degrees. They blur while the head turns."""

    class Settings(body.NaoSettings):
        blur: float = Field(1.0, ge=0, le=10)
        """The standard deviation of the lens's blur, in pixels."""
        noise: float = Field(4.0, ge=0, le=30)
        """The standard deviation of each pixel, in grey levels."""
        shade: float = Field(0.5, ge=0, le=1)
        """The fraction by which the darkest part of the room is dimmed."""

    settings: Settings
    inputs = body.INPUTS
    outputs = body.OUTPUTS
    default_rate = 10.0
    real = False
    world_type = Room
    world: Room

    def solids(self) -> list[dict[str, object]]:
        return body.create_solids(self.settings.camera)

    def reset(self, seed: int) -> None:
        settings = self.settings
        self.head = np.zeros(2)
        self.camera = settings.camera
        self.speed = settings.speed
        self._target = np.zeros(2)
        self._last_read_time = 0.0
        coarse_illumination = self.rng.uniform(1 - settings.shade, 1, (14, 22)).astype(np.float32)
        panorama_size = self.world.panorama.shape[1::-1]
        self._illumination = cv2.resize(coarse_illumination, panorama_size, interpolation=cv2.INTER_LINEAR)
        unit_noise = self.rng.standard_normal((HEIGHT + _EXTRA_NOISE_ROWS, WIDTH, 3), np.float32)
        self._noise = np.rint(unit_noise * settings.noise).astype(np.int8)
        rows, columns = np.mgrid[:HEIGHT:_RAY_SPACING, :WIDTH:_RAY_SPACING] + (_RAY_SPACING - 1) / 2
        self._rays = np.stack([columns, rows, np.ones_like(rows)], axis=-1) @ np.linalg.inv(_INTRINSICS).T

    def render_view(self, head: Array, angular_speeds: Array | tuple[float, float] = (0.0, 0.0)) -> Pixels:
        """Return the camera's RGB image at the yaw and pitch `head`, rad, blurred by `angular_speeds`, rad/s."""
        camera_rotation = compute_rotation(head[0], head[1] + body.CAMERA_PITCHES[self.camera])
        x, y, z = np.moveaxis(self._rays @ camera_rotation.T, -1, 0)
        angles = np.stack([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))], axis=-1)
        coarse_map = ((angles + np.divide(rendering.PANORAMA_SPAN, 2)) * rendering.PIXELS_PER_RADIAN).astype(np.float32)
        image = cv2.remap(self.world.panorama, cv2.resize(coarse_map, (WIDTH, HEIGHT)), None, cv2.INTER_LINEAR)
        if self.world.card is not None:
            _draw_card(image, self.world.card, camera_rotation)
        gain = cv2.remap(self._illumination, coarse_map, None, cv2.INTER_LINEAR) / np.square(self._rays).sum(axis=-1)
        gain = cv2.resize(cv2.merge([(255 * gain).astype(np.uint8)] * 3), (WIDTH, HEIGHT))
        image = cv2.multiply(image, gain, scale=1 / 255)
        motion_blur_size = [int(abs(speed) * _EXPOSURE_TIME * _INTRINSICS[0, 0]) + 1 for speed in angular_speeds]
        if max(motion_blur_size) > 1:
            image = cv2.blur(image, motion_blur_size)
        if self.settings.blur:
            image = cv2.GaussianBlur(image, (0, 0), self.settings.blur)
        noise = self._noise[self.rng.integers(_EXTRA_NOISE_ROWS) :][:HEIGHT]
        return np.asarray(cv2.add(image, noise, dtype=cv2.CV_8U), np.uint8)

    def read(self, now: float) -> dict[str, object]:
        speeds = self.speed * body.MAX_SPEEDS
        error = self._target - self.head
        max_step = speeds * (now - self._last_read_time)
        self._last_read_time = now
        self.head = self.head + error.clip(-max_step, max_step)
        return {"image": self.render_view(self.head, speeds * (np.abs(error) > max_step)), "head": self.head}

    def write(self, head: Array | None, say: str | None) -> dict[str, object]:
        if head is not None:
            head = body.clamp_head_angles(head)
            self._target = head
        if say is not None:
            self.world.on_speech(say)
        return {"head": head, "say": say}

    def stop(self, now: float) -> bool:
        self._target = self.head
        return True
