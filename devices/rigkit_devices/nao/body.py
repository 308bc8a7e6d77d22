"""What the real and the simulated NAO share: the head's limits, the cameras' geometry, and the ports."""

from math import radians
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

import rigkit
from rigkit import Array, Fault, Image, Input, Joints, Output, Text
from rigkit.kit import solids

CAMERA_PITCHES = {"top": radians(1.2), "bottom": radians(39.7)}
"""How far each camera's axis points below the head's, rad."""
FIELD_OF_VIEW = radians(47.8), radians(36.8)
"""Horizontal and vertical, rad."""
MAX_YAW = 2.0857
MAX_SPEEDS = np.array([8.27, 7.19])
"""Of yaw and pitch, rad/s."""
# The pitch limits at each of these absolute yaws.
_LIMIT_YAWS = np.radians([0, 27.85, 43.32, 51.74, 62.45, 87.49, 119.52])
_MIN_PITCHES = np.radians([-38.5, -38.5, -31.4, -27.5, -24.64, -18.91, -25.73])
_MAX_PITCHES = np.radians([29.5, 24.18, 21.2, 18.91, 17.19, 11.46, 18.91])

INPUTS = {
    "head": Input(Joints, "The yaw and pitch to turn to. Left and down are positive", event=True, optional=True),
    "say": Input(Text, "Words to speak", event=True, optional=True),
}
OUTPUTS = {"image": Output(Image, "The head's camera", frame="camera"), "head": Output(Joints, "Yaw and pitch")}


class NaoSettings(rigkit.Settings):
    camera: Literal["top", "bottom"] = "top"
    """In the forehead, or in the mouth and looking 40 degrees down."""
    speed: Annotated[float, rigkit.Restriction] = Field(0.15, gt=0, le=0.5)
    """Of the head, as a fraction of its joints' maximum speeds."""


def create_solids(camera: str) -> list[dict[str, object]]:
    """Return the viewer's shapes: the neck of a standing robot, and the frustum of `camera`."""
    links = [(0.0, 0.46, -np.pi / 2, 0.0), (0.06, 0.0, 0.0, CAMERA_PITCHES[camera])]
    return [solids.create_chain(links, "head", camera=("image", FIELD_OF_VIEW[1]))]


def clamp_head_angles(angles: Array) -> Array:
    """Clamp a yaw and a pitch, in rad, to the limits. Raises Fault unless there are two `angles`.

    The pitch limits depend on the yaw, because a head that is turned aside would otherwise hit a shoulder.
    """
    if len(angles) != 2:
        raise Fault(f"its head takes a yaw and a pitch, not {len(angles)} angles")
    yaw = np.clip(angles[0], -MAX_YAW, MAX_YAW)
    min_pitch = np.interp(abs(yaw), _LIMIT_YAWS, _MIN_PITCHES)
    max_pitch = np.interp(abs(yaw), _LIMIT_YAWS, _MAX_PITCHES)
    return np.array([yaw, np.clip(angles[1], min_pitch, max_pitch)])
