"""The built-in collision geometry of Universal Robots arms: convex hulls of joint housings and tubes."""

from math import cos, pi
from typing import NamedTuple

import numpy as np

from rigkit import Array
from rigkit_devices.robot.model import BASE, IDENTITY, Shape
from rigkit_devices.robot.universal_robots import UR_MODELS, is_cb3

_RING_POINT_COUNT = 20
_RIM_HEIGHT = 25.0
"""The height of the cylindrical part of the foot, mm."""
_PADDING = 1.0
"""Added to every radius and at each end of a housing, mm."""
_X = 0
_Y = 1
_Z = 2


class _Dimensions(NamedTuple):
    """The outer dimensions of an arm, mm. A triple is for the housings of the shoulder, the elbow and the wrists."""

    foot_radius: float
    radii: tuple[float, float, float]
    cap_lengths: tuple[float, float, float]
    """From the axis that crosses a housing to its closed end."""
    tube_offsets: tuple[float, float]
    """From the first axis to the axes of the upper arm and the forearm."""
    interfaces: tuple[float, float, float, float, float, float]
    """For each joint, where the two links meet on its axis, in its segment's frame."""
    connector_reach: float
    """From the last axis to the end of the tool connector."""


_UR3 = _Dimensions(64, (46, 39, 32), (58, 57, 48), (120, 27), (86, 54, 70, 66, 42, 41), 39)
_UR3E = _Dimensions(64, (47, 39, 32), (59, 57, 47), (120, 27), (95, 63, 66, 77, 50, 50), 39)
_UR5E = _Dimensions(76, (61, 60, 39), (72, 72, 57), (138, 7), (99, 74, 60, 60, 54, 54), 45)
_UR10E = _Dimensions(95, (77, 60, 47), (95, 73, 58), (176, 39), (99, 95, 99, 106, 67, 68), 53)
# The others are estimated from the nearest of those four, the footprint and the Denavit-Hartenberg table.
_UR5 = _Dimensions(75, (60, 60, 38), (72, 72, 55), (136, 16), (20, 72, 70, 58, 48, 47), 44)
_UR10 = _Dimensions(95, (77, 62, 47), (94, 75, 62), (176, 39), (38, 88, 108, 102, 61, 61), 53)
_UR15 = _Dimensions(102, (85, 65, 52), (115, 90, 75), (200, 39), (120, 108, 115, 110, 74, 76), 60)
_UR20 = _Dimensions(123, (100, 75, 55), (135, 105, 85), (260, 43), (120, 128, 130, 120, 85, 85), 64)
_DIMENSIONS = {
    "ur3": _UR3,
    "ur3e": _UR3E,
    "ur5": _UR5,
    "ur10": _UR10,
    **dict.fromkeys(("ur5e", "ur7e"), _UR5E),
    **dict.fromkeys(("ur10e", "ur12e", "ur16e"), _UR10E),
    **dict.fromkeys(("ur8long", "ur15", "ur18", "ur10g-1750", "ur17g-1300", "ur18g-950"), _UR15),
    **dict.fromkeys(("ur20", "ur30"), _UR20),
}


def _create_ring(axis: int, position: float, radius: float, x: float = 0.0, z: float = 0.0) -> Array:
    """Return a polygon that encloses a circle at `position` along `axis`, which passes through `x` and `z`."""
    angles = np.linspace(0, 2 * pi, _RING_POINT_COUNT, endpoint=False)
    corner_radius = (radius + _PADDING) / cos(pi / _RING_POINT_COUNT)
    points = np.insert(corner_radius * np.column_stack([np.cos(angles), np.sin(angles)]), axis, position, axis=1)
    return np.asarray(points + np.array([x, 0.0, z]))


def _create_housing(
    axis: int, start: float, end: float, radius: float, x: float = 0.0, z: float = 0.0, bevel: float = 0.15
) -> Array:
    """Return the points of a cylinder from `start` to `end`, whose end is bevelled by the fraction `bevel`."""
    direction = np.sign(end - start)
    rings = [(start - direction * _PADDING, radius), (end + direction * _PADDING, radius * (1 - bevel))]
    if bevel:
        rings.append((end - direction * radius * bevel, radius))
    return np.vstack([_create_ring(axis, *ring, x, z) for ring in rings])


def _join_housings(
    model: str, housings: tuple[Array, Array], radii: tuple[float, float], length: float, offset: float
) -> list[list[Array]]:
    """Return the parts of each hull of a link whose tube, at z = `offset`, joins `housings` at x = 0 and `length`."""
    if not is_cb3(model):
        return [list(housings)]
    # The wrist of a CB3 arm is shorter, and passes so close to the tubes that one hull would be in the way.
    tube_radius = radii[1] - 4.5
    return [
        [housings[0], _create_ring(_X, -1.7 * radii[0], (2 * radii[0] + radii[1]) / 3, z=offset)],
        [_create_housing(_X, -radii[0], length + radii[1], tube_radius, z=offset, bevel=0)],
        [housings[1], _create_ring(_X, length + 1.5 * radii[1], radii[1], z=offset)],
    ]


def create_ur_shapes(model: str) -> tuple[Shape, ...]:
    """Return the shapes of `model`, a key of UR_MODELS, in the frames of its Denavit-Hartenberg segments."""
    d1, a2, a3, d4, d5, d6 = (1000 * length for length in UR_MODELS[model][0])
    foot_radius, radii, cap_lengths, (upper_offset, fore_offset), interfaces, connector_reach = _DIMENSIONS[model]
    shoulder, elbow, wrist = radii
    shoulder_cap, elbow_cap, wrist_cap = cap_lengths
    # On a CB3 arm the forearm reaches into its neighbours.
    elbow_overlap, wrist_overlap = (8, 4) if is_cb3(model) else (0, 0)
    upper_arm_housings = (
        _create_housing(_Z, interfaces[1], upper_offset + shoulder_cap, shoulder),
        _create_housing(_Z, interfaces[2], upper_offset + elbow_cap, elbow, x=a2),
    )
    forearm_housings = (
        _create_housing(_Z, interfaces[2] + elbow_overlap, fore_offset - wrist_cap, elbow, bevel=0.4),
        _create_housing(_Z, interfaces[3] + wrist_overlap, fore_offset - wrist_cap, wrist, x=a3),
    )
    base = [
        _create_housing(_Z, 0, min(_RIM_HEIGHT, interfaces[0] / 3), foot_radius, bevel=0),
        _create_ring(_Z, interfaces[0] + _PADDING, shoulder),
    ]
    shoulder_parts = [
        _create_housing(_Z, interfaces[0], d1 + shoulder_cap, shoulder),
        _create_ring(_Y, -interfaces[1] - _PADDING, shoulder, z=d1),
    ]
    wrist_1 = [
        _create_ring(_Z, interfaces[3] - _PADDING, wrist),
        _create_housing(_Y, -interfaces[4], wrist_cap, wrist, z=d4),
    ]
    wrist_2 = [
        _create_ring(_Z, interfaces[4] - 2 * _PADDING, wrist),
        _create_housing(_Y, interfaces[5], -wrist_cap, wrist, z=d5),
    ]
    wrist_3 = [
        _create_housing(_Z, interfaces[5], d6, wrist, bevel=0),
        _create_ring(_Y, -connector_reach, 9, z=interfaces[5] + (20 if is_cb3(model) else 13)),
    ]
    hulls_by_link = {
        "base_link": [base],
        "shoulder_link": [shoulder_parts],
        "upper_arm_link": _join_housings(model, upper_arm_housings, (shoulder, elbow), a2, upper_offset),
        "forearm_link": _join_housings(model, forearm_housings, (elbow, wrist), a3, fore_offset),
        "wrist_1_link": [wrist_1],
        "wrist_2_link": [wrist_2],
        "wrist_3_link": [wrist_3],
    }
    shapes = [
        Shape(link, index, "mesh", IDENTITY, vertices=np.vstack(parts) / 1000)
        for index, (link, hulls) in enumerate(hulls_by_link.items(), BASE)
        for parts in hulls
    ]
    if is_cb3(model):
        # The cable leaves the foot along y.
        centre = (0.0, foot_radius / 1000, 0.0065, *IDENTITY[3:])
        shapes.append(Shape("base_link", BASE, "box", centre, (0.019, 0.036, 0.008)))
    return tuple(shapes)
