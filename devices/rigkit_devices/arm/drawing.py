"""Describes an arm and its obstacles for the viewer."""

from collections.abc import Sequence

import numpy as np

from rigkit import Array
from rigkit.kit import solids
from rigkit_devices.arm.model import ArmModel
from rigkit_devices.robot import Shape
from rigkit_devices.robot.model import IDENTITY, compose_poses

_DIRECTION_COUNT = 64
"""The most vertices of a drawn mesh. Every recording stores them."""


def _round_values(values: Sequence[float]) -> list[float]:
    return [round(value, 5) for value in values]


def _select_extreme_vertices(vertices: Array) -> Array:
    """Return the farthest of `vertices` in evenly spread directions."""
    indices = np.arange(_DIRECTION_COUNT)
    heights = 1 - (2 * indices + 1) / _DIRECTION_COUNT
    azimuths = indices * np.pi * (3 - np.sqrt(5))
    directions = np.vstack([np.sqrt(1 - heights**2) * [np.cos(azimuths), np.sin(azimuths)], heights])
    return np.asarray(vertices[np.unique((vertices @ directions).argmax(axis=0))])


def _describe_shape(shape: Shape) -> solids.ArmShape:
    size = shape.size if shape.vertices is None else _select_extreme_vertices(shape.vertices).round(3).ravel().tolist()
    return shape.segment_index, shape.type, _round_values(shape.pose), _round_values(size)


def create_solids(arm: ArmModel) -> list[dict[str, object]]:
    """Return the result of an arm's `solids`."""
    segments = [
        (_round_values(item.origin), item.axis, item.joint_index, item.is_prismatic, item.multiplier, item.offset)
        for item in arm.chain.segments
    ]
    obstacles = [obstacle.create_shape(name) for name, obstacle in arm.settings.obstacles.items()]
    solid = solids.create_arm(
        segments,
        "joints",
        flange=_round_values(arm.chain.flange[:3]),
        tip=_round_values(compose_poses(arm.chain.flange, arm.tool)[:3]),
        shapes=[_describe_shape(shape) for shape in arm.load_robot().shapes],
        base_pose=arm.base_pose or IDENTITY,
        obstacles=[_describe_shape(shape) for shape in obstacles],
    )
    return [solid]
