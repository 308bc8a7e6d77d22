"""Converts shapes to MuJoCo geoms, for distance queries."""

import mujoco
import numpy as np

from rigkit_devices.robot.model import Shape


def add_geom(spec: mujoco.MjSpec, shape: Shape) -> None:
    """Add `shape` to the world body of `spec`."""
    geom = spec.worldbody.add_geom(pos=shape.pose[:3], quat=np.roll(shape.pose[3:], 1), size=shape.size)
    geom.type = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.type.upper()}")
    if shape.vertices is not None:
        geom.meshname = str(len(spec.meshes))
        spec.add_mesh(name=geom.meshname, uservert=shape.vertices.ravel())
