"""The bodies' shapes, as heights above the table, and queries of their displaced surface."""

from math import sqrt
from typing import Literal

import numpy as np

from rigkit import Array
from rigkit.kit import pose as p
from rigkit.kit.kernels import Record, inline_kernel

Shape = Literal["torso", "dome", "block", "waves"]
HALF_WIDTH = 0.2
SPACING = 0.002
DOME_RADIUS = 0.15
_RIM_HEIGHT = 0.04
"""Skin lower than this moves less with breathing, so that the body's rim stays on the table."""


def compute_heights(shape: Shape, max_height: float, x: Array, y: Array) -> Array:
    """Return the height of `shape`, m, at `x` and `y` in the body's frame, whose origin is below the highest point."""
    rounded = np.sqrt(np.clip(1 - (x / 0.15) ** 16 - (y / 0.12) ** 16, 0, None))
    result: Array
    if shape == "torso":
        squared_x = (x / 0.19) ** 2
        result = max_height * np.sqrt(np.clip(1 - 0.35 * squared_x - 0.65 * squared_x**4 - (y / 0.14) ** 2, 0, None))
    elif shape == "dome":
        cap = np.sqrt(np.clip(DOME_RADIUS**2 - x**2 - y**2, 0, None))
        result = np.where(cap > 0, np.clip(cap - DOME_RADIUS + max_height, 0, None), 0)
    elif shape == "block":
        result = max_height * rounded
    else:
        result = rounded * (max_height - 0.007 * (1 - np.cos(x * 2 * np.pi / 0.24) * np.cos(y * 2 * np.pi / 0.16)))
    return result


def tabulate_heights(shape: Shape, max_height: float) -> Array:
    """Return a grid of the height of `shape`, m, and its slopes along x and y, every SPACING metres."""
    axis = np.linspace(-HALF_WIDTH, HALF_WIDTH, round(2 * HALF_WIDTH / SPACING) + 1)
    height = compute_heights(shape, max_height, axis[:, None], axis[None, :])
    return np.stack([height, *np.gradient(height, SPACING)], axis=-1)


@inline_kernel
def transform_to_body(body: Record, point: p.Vec) -> p.Vec:
    """Return the position in the body at rest that is now at `point` in the world frame."""
    x = point[0] - body.x
    y = point[1] - body.y
    return body.cos * x + body.sin * y, body.cos * y - body.sin * x, point[2] - body.lift


@inline_kernel
def sample_surface(grid: Array, body: Record, x: float, y: float) -> tuple[float, p.Vec]:
    """Return the surface's height at (`x`, `y`), m, and its outward normal. Beside the body it is the table, at 0."""
    u, v, _ = transform_to_body(body, (x, y, 0.0))
    u = (u + HALF_WIDTH) * (1 / SPACING)
    v = (v + HALF_WIDTH) * (1 / SPACING)
    if not (0 <= u < grid.shape[0] - 1 and 0 <= v < grid.shape[1] - 1):
        return 0.0, p.Z
    i = int(u)
    j = int(v)
    u = u - i
    v = v - j
    a = (1 - u) * (1 - v)
    b = u * (1 - v)
    c = (1 - u) * v
    d = u * v
    height = a * grid[i, j, 0] + b * grid[i + 1, j, 0] + c * grid[i, j + 1, 0] + d * grid[i + 1, j + 1, 0]
    x_slope = a * grid[i, j, 1] + b * grid[i + 1, j, 1] + c * grid[i, j + 1, 1] + d * grid[i + 1, j + 1, 1]
    y_slope = a * grid[i, j, 2] + b * grid[i + 1, j, 2] + c * grid[i, j + 1, 2] + d * grid[i + 1, j + 1, 2]
    if height < _RIM_HEIGHT:
        stretch = max(1 + body.lift / _RIM_HEIGHT, 0.0)
        height = height * stretch
        x_slope = x_slope * stretch
        y_slope = y_slope * stretch
    else:
        height = max(height + body.lift, 0.0)
    slope = (body.sin * y_slope - body.cos * x_slope, -body.sin * x_slope - body.cos * y_slope, 1.0)
    return height, p.scale(slope, 1 / sqrt(p.dot(slope, slope)))


@inline_kernel
def compute_penetration(grid: Array, body: Record, point: p.Vec, surface_offset: p.Vec) -> tuple[float, p.Vec, bool]:
    """Return the depth of `point` along the surface's normal, m; that normal; and whether the surface is the body's.

    `surface_offset` is an estimate of the vector from `point` to the nearest surface.
    """
    x = point[0] + surface_offset[0]
    y = point[1] + surface_offset[1]
    height, normal = sample_surface(grid, body, x, y)
    return p.dot(p.sub((x, y, height), point), normal), normal, height > 0


@inline_kernel
def find_surface_offset(grid: Array, body: Record, point: p.Vec) -> p.Vec:
    """Return the vector from `point` to the nearest point on the surface, or zero if `point` is above it."""
    surface_offset = (0.0, 0.0, 0.0)
    for _ in range(2):
        penetration, normal, _is_on_body = compute_penetration(grid, body, point, surface_offset)
        surface_offset = p.scale(normal, max(penetration, 0.0))
    return surface_offset
