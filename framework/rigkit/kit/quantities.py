"""Types for settings, with bounds that reject a value in the wrong unit."""

from math import hypot
from typing import Annotated, Literal

from pydantic import AfterValidator, Field


def _validate_unit_quaternion(pose: tuple[float, ...]) -> tuple[float, ...]:
    if abs(hypot(*pose[3:]) - 1) > 0.01:
        raise ValueError("it should be x, y, z and a unit quaternion, with its scalar last")
    return pose


Metres = Annotated[float, Field(ge=-3, le=3)]
Position = tuple[Metres, Metres, Metres]
ToolMetres = Annotated[float, Field(ge=-0.6, le=0.6)]
ToolPosition = tuple[ToolMetres, ToolMetres, ToolMetres]
Radians = Annotated[float, Field(ge=-6.2832, le=6.2832)]
RotationVector = tuple[Radians, Radians, Radians]
PoseValue = Annotated[
    tuple[Metres, Metres, Metres, float, float, float, float], AfterValidator(_validate_unit_quaternion)
]
Vector6 = tuple[float, float, float, float, float, float]

TimeUnit = Literal["s", "ms", "us", "ns"]
SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
LengthUnit = Literal["m", "cm", "mm"]
METRES_PER_UNIT = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
