"""The nominal geometry and joint limits of Universal Robots arms."""

from math import pi, radians
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator

from rigkit_devices.robot.dh import DhRow

JOINT_NAMES = tuple(
    f"{name}_joint" for name in ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3")
)

_SMALL = (180, 180, 180, 360, 360, 360)
_MEDIUM = (180,) * 6
_LARGE = (120, 120, 180, 180, 180, 180)
_HEAVY = (120, 120, 150, 210, 210, 210)
_FAST = (180, 180, 240, 300, 300, 300)
_UNKNOWN = tuple(map(min, _LARGE, _HEAVY, strict=True))
"""For a model whose joint speeds have no source: the lowest of any other model."""

# d1, a2, a3, d4, d5, d6 in metres, and joint speeds in degrees a second.
UR_MODELS = {
    "ur3": ((0.1519, -0.24365, -0.21325, 0.11235, 0.08535, 0.0819), _SMALL),
    "ur3e": ((0.15185, -0.24355, -0.2132, 0.13105, 0.08535, 0.0921), _SMALL),
    "ur5": ((0.089159, -0.425, -0.39225, 0.10915, 0.09465, 0.0823), _MEDIUM),
    "ur5e": ((0.1625, -0.425, -0.3922, 0.1333, 0.0997, 0.0996), _MEDIUM),
    "ur7e": ((0.1625, -0.425, -0.3922, 0.1333, 0.0997, 0.0996), _MEDIUM),
    "ur8long": ((0.2186, -0.8989, -0.7149, 0.1824, 0.1361, 0.1434), _FAST),
    "ur10": ((0.1273, -0.612, -0.5723, 0.163941, 0.1157, 0.0922), _LARGE),
    "ur10e": ((0.1807, -0.6127, -0.57155, 0.17415, 0.11985, 0.11655), _LARGE),
    "ur12e": ((0.1807, -0.6127, -0.57155, 0.17415, 0.11985, 0.11655), _LARGE),
    "ur15": ((0.2186, -0.6475, -0.5164, 0.1824, 0.1361, 0.1434), _FAST),
    "ur16e": ((0.1807, -0.4784, -0.36, 0.17415, 0.11985, 0.11655), _LARGE),
    "ur18": ((0.2186, -0.475, -0.3389, 0.1824, 0.1361, 0.1434), _FAST),
    "ur20": ((0.2363, -0.862, -0.7287, 0.201, 0.1593, 0.1543), _HEAVY),
    "ur30": ((0.2363, -0.637, -0.5037, 0.201, 0.1593, 0.1543), _HEAVY),
    "ur10g-1750": ((0.2186, -0.8989, -0.7149, 0.1824, 0.1361, 0.1434), _FAST),
    "ur17g-1300": ((0.2186, -0.6475, -0.5164, 0.1824, 0.1361, 0.1434), _UNKNOWN),
    "ur18g-950": ((0.2186, -0.475, -0.3389, 0.1824, 0.1361, 0.1434), _UNKNOWN),
}


if TYPE_CHECKING:
    UrModel = str
else:
    UrModel = Annotated[Literal[tuple(UR_MODELS)], BeforeValidator(lambda name: str(name).lower())]


def is_cb3(model: str) -> bool:
    return model in ("ur3", "ur5", "ur10")


def is_g_series(model: str) -> bool:
    return "g-" in model


def get_ur_table(model: str) -> list[DhRow]:
    """Return the Denavit-Hartenberg table of `model`, a key of UR_MODELS."""
    (d1, a2, a3, d4, d5, d6), speeds_in_degrees = UR_MODELS[model]
    speeds = [radians(value) for value in speeds_in_degrees]
    wrist_3_limit = None if model in ("ur3", "ur3e") else 2 * pi
    return [
        DhRow(d=d1, alpha=pi / 2, speed=speeds[0]),
        DhRow(a=a2, speed=speeds[1]),
        # Beyond 180 degrees the forearm would hit the shoulder.
        DhRow(a=a3, lower=-pi, upper=pi, speed=speeds[2]),
        DhRow(d=d4, alpha=pi / 2, speed=speeds[3]),
        DhRow(d=d5, alpha=-pi / 2, speed=speeds[4]),
        DhRow(d=d6, lower=wrist_3_limit and -wrist_3_limit, upper=wrist_3_limit, speed=speeds[5]),
    ]
