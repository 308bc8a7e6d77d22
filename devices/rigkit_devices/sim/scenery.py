"""The objects in the camera's view, as the meshes and capsules that `raster` draws. Metres."""

import numpy as np
from numpy.typing import NDArray

from rigkit import Array
from rigkit.kit import pose as p
from rigkit.kit.kernels import Struct, inline_kernel, kernel
from rigkit_devices.sim import shapes

type Mesh = tuple[Array, NDArray[np.int64]]
"""Vertices and faces."""

VERTEX_COLUMNS = 13
CAPSULE_COLUMNS = 10
_TUBE_COLOUR = (0.78, 0.8, 0.82)
_JOINT_COLOUR = (0.42, 0.62, 0.78)
_SENSOR_COLOUR = (0.12, 0.13, 0.15)
_PROBE_COLOUR = (0.95, 0.95, 0.92)
_FACE_COLOUR = (0.3, 0.34, 0.4)
TOOL_CAPSULES = 8
OCCLUDER_CAPSULES = 2


def create_body_mesh(
    grid: Array, colour: Array, ring_count: int, spoke_count: int
) -> tuple[Array, Array, NDArray[np.int64]]:
    """Return the body's points in its own frame, its vertices and its faces.

    The points lie on `ring_count` rings of `spoke_count` points, out to the rim, so that the outline is smooth.
    """
    angles = np.linspace(0, 2 * np.pi, spoke_count, endpoint=False)
    spokes = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    radii = np.linspace(0, shapes.HALF_WIDTH * np.sqrt(2), 8 * spoke_count)
    cells = np.rint((radii[:, None, None] * spokes + shapes.HALF_WIDTH) / shapes.SPACING).astype(int)
    cells = cells.clip(0, len(grid) - 1)
    rim = radii[(grid[cells[..., 0], cells[..., 1], 0] > 0).argmin(axis=0)]
    points = (np.sin(np.linspace(0, np.pi / 2, ring_count))[:, None, None] * rim[:, None] * spokes).reshape(-1, 2)
    index = np.arange(len(points)).reshape(ring_count, spoke_count)
    next_index = np.roll(index, -1, axis=1)
    corners = [(index[:-1], index[1:], next_index[1:]), (index[:-1], next_index[1:], next_index[:-1])]
    vertices = np.zeros((len(points), VERTEX_COLUMNS))
    vertices[:, 6:9] = colour
    return points, vertices, np.concatenate([np.stack(triangle, axis=-1).reshape(-1, 3) for triangle in corners])


def create_box_mesh(centre: Array, size: Array, heading: float, colour: Array) -> Mesh:
    """Return the mesh of a box that stands on the table at `centre`, rotated by `heading`, rad."""
    cos = np.cos(heading)
    sin = np.sin(heading)
    axes = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    half = axes * size[:, None] / 2
    middle = np.array([*centre, size[2] / 2])
    rows = [
        [
            *(middle + side * half[i] + side * u * half[(i + 1) % 3] + v * half[(i + 2) % 3]),
            *(side * axes[i]),
            *colour,
        ]
        for i in range(3)
        for side in (-1, 1)
        for u, v in ((-1, -1), (1, -1), (1, 1), (-1, 1))
    ]
    faces = (4 * np.arange(6)[:, None, None] + np.array([[0, 1, 2], [0, 2, 3]])).reshape(-1, 3)
    return np.pad(np.array(rows), ((0, 0), (0, VERTEX_COLUMNS - 9))), faces


@kernel
def update_body_vertices(world: Struct, grid: Array, points: Array, spoke_count: int, vertices: Array) -> None:
    """Move `vertices` onto the skin above `points`. The last `spoke_count` of them are the rim."""
    body = world[0]
    for i in range(len(points)):
        x = body.x + body.cos * points[i, 0] - body.sin * points[i, 1]
        y = body.y + body.sin * points[i, 0] + body.cos * points[i, 1]
        height, normal = shapes.sample_surface(grid, body, x, y)
        if i >= len(points) - spoke_count:
            # The rim lies on the table, whose normal would light it wrongly.
            height = 0.0
            normal = p.tail(vertices[i - spoke_count])
        p.store(vertices[i], (x, y, height), normal)


@inline_kernel
def _set_capsule(capsule: Array, start: p.Vec, end: p.Vec, radius: float, colour: p.Vec) -> None:
    p.store(capsule, start, end)
    capsule[6] = radius
    capsule[7] = colour[0]
    capsule[8] = colour[1]
    capsule[9] = colour[2]


@kernel
def update_arm_capsules(world: Struct, links: Array, capsules: Array) -> None:
    """Fill `capsules`: two for each link (a tube and its joint's housing), then those of the sensor and the probe."""
    body = world[0]
    link_count = len(links) - 1
    length = 0.0
    for i in range(link_count):
        length += p.norm(p.sub(p.head(links[i + 1]), p.head(links[i])))
    for i in range(link_count):
        radius = length * (0.042 if i < 2 else 0.03)
        origin = p.head(links[i])
        axis = p.scale(p.tail(links[i]), 0.6 * radius)
        _set_capsule(capsules[2 * i], origin, p.head(links[i + 1]), radius, _TUBE_COLOUR)
        _set_capsule(capsules[2 * i + 1], p.sub(origin, axis), p.add(origin, axis), 1.25 * radius, _JOINT_COLOUR)

    tool = capsules[2 * link_count :]
    tip = p.head(body.tool)
    orientation = p.orientation(body.tool)
    up = p.scale(p.rotate(orientation, p.Z), -1.0)
    flange = p.head(links[link_count])
    half_width = body.face[1] / 2
    side = p.scale(p.rotate(orientation, p.X), max(body.face[0] / 2 - half_width, 0.0))
    face = p.add(tip, p.scale(up, half_width))
    neck = p.add(tip, p.scale(up, 0.06))
    _set_capsule(tool[0], flange, p.add(flange, p.scale(p.tail(links[link_count]), 0.015)), 0.036, _SENSOR_COLOUR)
    _set_capsule(tool[1], flange, neck, 0.016, _PROBE_COLOUR)
    _set_capsule(tool[2], p.sub(face, side), p.add(face, side), half_width, _FACE_COLOUR)
    for i in range(TOOL_CAPSULES - 3):
        lateral_fraction = i / 2 - 1
        low = p.add(p.add(face, p.scale(up, 0.012)), p.scale(side, 0.9 * lateral_fraction))
        _set_capsule(
            tool[3 + i], low, p.add(neck, p.scale(side, 0.3 * lateral_fraction)), 1.4 * half_width, _PROBE_COLOUR
        )


class Occluders:
    """Forearms that reach in from the side and sway between the camera and the body."""

    def __init__(self, count: int, eye: Array, target: Array, right: Array, rng: np.random.Generator) -> None:
        sides = rng.choice([-1.0, 1.0], (count, 1))
        self._directions = sides * right + rng.normal(0, 0.15, (count, 3))
        self._directions /= np.linalg.norm(self._directions, axis=1, keepdims=True)
        self._rest_positions = target + rng.uniform(0.25, 0.35, (count, 1)) * (eye - target) + 0.13 * self._directions
        self._phase = rng.uniform(0, 2 * np.pi, (count, 1))
        self._angular_frequency = rng.uniform(0.4, 0.9, (count, 1))
        self._colours = rng.uniform(0.15, 0.7, (count, 3))

    def update_capsules(self, now: float, capsules: Array) -> None:
        """Fill `capsules` with each forearm's hand and sleeve at the time `now`, s."""
        hands = capsules[0::2]
        sleeves = capsules[1::2]
        tips = self._rest_positions + 0.12 * np.sin(self._phase + self._angular_frequency * now) * self._directions
        hands[:, :3] = tips
        hands[:, 3:6] = tips + 0.09 * self._directions
        hands[:, 6:] = (0.022, 0.45, 0.55, 0.9)
        sleeves[:, :3] = tips + 0.1 * self._directions
        sleeves[:, 3:6] = tips + 0.5 * self._directions
        sleeves[:, 6] = 0.03
        sleeves[:, 7:] = self._colours
