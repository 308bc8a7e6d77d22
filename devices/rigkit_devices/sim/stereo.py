"""A calibrated stereo camera's height map of the table: the highest visible point in each cell."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rigkit import Image, Output, Pixels
from rigkit.kit import pose as p
from rigkit.kit.kernels import Struct, kernel
from rigkit.kit.quantities import Position
from rigkit_devices.sim import raster
from rigkit_devices.sim.camera import Camera

CELL_SIZE = 0.005
CELL_COUNT = 200
MAP_CORNER = (-0.2, -0.5)
"""A map's row i and column j lie at x = CORNER[0] + (i + 0.5) CELL and y likewise, m in the world frame."""
HEIGHT_STEP = 0.001
"""Metres of height for each grey level. The table is 1, and 0 is a cell that was not seen."""


@kernel
def _project_to_height_map(
    state: Struct, depths: NDArray[np.float32], noise: NDArray[np.float32], heights: Pixels
) -> None:
    view = state[0]
    heights.fill(0)
    for row in range(depths.shape[0]):
        for column in range(depths.shape[1]):
            depth = min(depths[row, column] + noise[row, column], 100.0)
            x, y, z = p.add(p.head(view.eye), p.scale(raster.compute_ray(view, column, row), depth))
            u = (x - MAP_CORNER[0]) / CELL_SIZE
            v = (y - MAP_CORNER[1]) / CELL_SIZE
            if 0 <= u < CELL_COUNT and 0 <= v < CELL_COUNT:
                heights[int(u), int(v)] = max(heights[int(u), int(v)], min(max(z, 0.0) / HEIGHT_STEP + 1.5, 255.0))


class Stereo(Camera):
    """The map has cells of 5 mm, from x = -0.2 and y = -0.5 m. A grey level is 1 mm; 1 is the table, 0 unseen."""

    class Settings(Camera.Settings):
        position: Position = (0.62, 0.0, 0.8)
        """The position of the lens, m in the world frame."""
        target: Position = (0.28, 0.0, 0.05)
        """The point in the middle of its view, m."""
        depth_noise: float = Field(0.0005, ge=0, le=0.05)
        """The standard deviation of each depth, m."""

    settings: Settings
    outputs = {"heights": Output(Image, "Height map", frame="base")}
    default_rate = 3.0

    def read(self, now: float) -> Pixels:
        self._render_scene(now)
        noise = self.rng.standard_normal(self._depths.shape, np.float32) * np.float32(self.settings.depth_noise)
        heights = np.empty((CELL_COUNT, CELL_COUNT), np.uint8)
        _project_to_height_map(self._view, self._depths, noise, heights)
        return heights
