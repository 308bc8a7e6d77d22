"""Writes robot descriptions and meshes for tests."""

import itertools
from pathlib import Path

import numpy as np
from scipy.spatial import ConvexHull

from rigkit_devices.robot import RobotSettings, load_robot

CUBE = np.array(list(itertools.product((-0.02, 0.02), repeat=3))) + np.array([0.01, 0.0, 0.1])
LIMIT = '<limit lower="-2" upper="2" velocity="1.5" effort="1"/>'
URDF = f"""<?xml version="1.0" encoding="utf-8"?>
<robot name="arm">
  <link name="foot"><collision><geometry><box size="0.1 0.1 0.1"/></geometry></collision></link>
  <link name="upper"><visual><geometry><mesh filename="absent.dae"/></geometry></visual></link>
  <link name="lower"><collision><geometry><mesh filename="meshes/cube.stl"/></geometry></collision></link>
  <joint name="first" type="revolute">
    <parent link="foot"/><child link="upper"/><origin xyz="0 0 0.2"/><axis xyz="0 0 1"/>{LIMIT}
  </joint>
  <joint name="second" type="continuous">
    <parent link="upper"/><child link="lower"/><origin xyz="0 0 0.3" rpy="0 0 0"/><axis xyz="0 1 0"/>
  </joint>
</robot>
"""
MJCF = """<mujoco>
  <compiler angle="radian" meshdir="meshes"/>
  <asset><mesh file="cube.stl"/></asset>
  <worldbody>
    <body name="foot"><geom type="box" size="0.05 0.05 0.05"/>
      <body name="upper" pos="0 0 0.2"><joint name="first" range="-2 2"/>
        <body name="lower" pos="0 0 0.3"><joint name="second" axis="0 1 0"/><geom type="mesh" mesh="cube"/></body>
      </body>
    </body>
  </worldbody>
</mujoco>
"""


def format_numbers(values):
    return " ".join(map(repr, np.ravel(values).tolist()))


def write_stl(path, vertices):
    """Write the hull of `vertices` as a binary STL whose header begins like an ASCII one."""
    triangles = np.zeros(len(faces := ConvexHull(vertices).simplices), "3<f4, (3,3)<f4, <u2")
    triangles["f1"] = vertices[faces]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"solid".ljust(80) + len(faces).to_bytes(4, "little") + triangles.tobytes())


def get_file_settings(path):
    return {"urdf" if Path(path).suffix == ".urdf" else "mjcf": path}


def load_text(directory, text, encoding="utf-8", **settings):
    """Write the URDF or MJCF `text` and meshes/cube.stl to `directory`, and return the model."""
    path = directory / ("arm.xml" if "<worldbody" in text else "arm.urdf")
    write_stl(directory / "meshes/cube.stl", CUBE)
    path.unlink(missing_ok=True)
    path.write_text(text, encoding, newline="")
    return load_robot(RobotSettings(**get_file_settings(path), **settings))


def write_random_urdf(path, rng):
    """Write a chain with every joint and shape type of a URDF. Its tip is the link `tip`."""
    joint_types = ["revolute", *rng.permutation(["continuous", "prismatic", "fixed", "mimic", "revolute", "revolute"])]
    lines = []
    for index in range(len(joint_types) + 1):
        write_stl(path.with_name(f"{index}.stl"), rng.normal(0, 0.03, (40, 3)))
        x, y, z = rng.uniform(0.02, 0.1, 3)
        geometries = (
            f'<box size="{x} {y} {z}"/>',
            f'<sphere radius="{x / 2}"/>',
            f'<cylinder radius="{x / 2}" length="{y}"/>',
            f'<mesh filename="{index}.stl" scale="{x * 10} {y * 10} {z * 10}"/>',
        )
        collision = f"<collision>{_format_origin(rng, 0.03)}<geometry>{geometries[index % 4]}</geometry></collision>"
        lines.append(f'<link name="link_{index}">{collision}</link>')
    for index, joint_type in enumerate(joint_types):
        extra = LIMIT.replace('2"', '0.2"') if joint_type == "prismatic" else LIMIT
        if joint_type == "mimic":
            extra += f'<mimic joint="joint_0" multiplier="{rng.uniform(-0.9, -0.3)}" offset="0.1"/>'
        axis = rng.normal(size=3)
        lines.append(
            f'<joint name="joint_{index}" type="{joint_type.replace("mimic", "revolute")}">'
            f'<parent link="link_{index}"/><child link="link_{index + 1}"/>{_format_origin(rng, 0.2)}'
            f'<axis xyz="{format_numbers(axis / np.linalg.norm(axis))}"/>{extra}</joint>'
        )
    lines.append(
        f'<link name="tip"/><joint name="end" type="fixed"><parent link="link_{len(joint_types)}"/>'
        f'<child link="tip"/>{_format_origin(rng, 0.1)}</joint>'
    )
    path.write_text(f'<robot name="random">{"".join(lines)}</robot>')


def _format_origin(rng, extent):
    position = rng.uniform(-extent, extent, 3)
    return f'<origin xyz="{format_numbers(position)}" rpy="{format_numbers(rng.uniform(-3, 3, 3))}"/>'


def write_random_mjcf(path, rng):
    """Write a chain with every primitive shape type of MJCF. Its tip is the site `tip`."""

    def format_pose(extent):
        quaternion = rng.normal(size=4)
        quaternion /= np.linalg.norm(quaternion)
        return f'pos="{format_numbers(rng.uniform(-extent, extent, 3))}" quat="{format_numbers(quaternion)}"'

    shape_types = rng.permutation(["sphere", "capsule", "cylinder", "ellipsoid", "box"] * 2)
    text = f'<site name="tip" {format_pose(0.1)}/>'
    for index, shape_type in enumerate(shape_types):
        size = rng.uniform(0.01, 0.05, {"sphere": 1, "capsule": 2, "cylinder": 2}.get(shape_type, 3))
        axis = rng.normal(size=3)
        joint = 'type="slide" range="-0.1 0.2"' if index % 4 == 1 else 'type="hinge" range="-2 3"'
        text = (
            f'<body name="link_{index}" {format_pose(0.2)}>'
            f'<joint name="joint_{index}" {joint} axis="{format_numbers(axis / np.linalg.norm(axis))}"/>'
            f'<geom type="{shape_type}" size="{format_numbers(size)}" {format_pose(0.03)}/>{text}</body>'
        )
    path.write_text(
        f'<mujoco><compiler angle="radian"/><worldbody><body name="root">{text}</body></worldbody></mujoco>'
    )
