"""The wrench between a flat probe face and soft tissue: a Winkler bed with damping and Coulomb friction."""

import functools
from math import atan2, sqrt

import numpy as np

from rigkit import Array
from rigkit.kit import pose as p
from rigkit.kit.kernels import Record, inline_kernel
from rigkit_devices.sim.shapes import compute_penetration, find_surface_offset

TABLE_STIFFNESS = 50_000.0
DIVOT_STIFFNESS = 20_000.0
DIVOT_RADIUS = 0.02
SLIP_SPEED = 0.001
"""m/s. Friction reaches 71% of its full value here: it has no static part."""


@functools.lru_cache(maxsize=8)
def compute_face_points(length: float, width: float, length_count: int = 8, width_count: int = 3) -> Array:
    """Return rows of x, y (m) and weight. They are Gauss points, so that the face's second moments are exact."""
    (x_nodes, x_weights), (y_nodes, y_weights) = (
        np.polynomial.legendre.leggauss(count) for count in (length_count, width_count)
    )
    return np.array(
        [
            (x * length / 2, y * width / 2, x_weight * y_weight / 4)
            for x, x_weight in zip(x_nodes, x_weights, strict=True)
            for y, y_weight in zip(y_nodes, y_weights, strict=True)
        ]
    )


@inline_kernel
def compute_contact(grid: Array, body: Record, points: Array, velocity: p.Vec, angular_velocity: p.Vec) -> None:
    """Fill `body.wrench`, `tilt` and `clearance` for the probe at `body.tool`. SI units.

    `velocity` is the tip's, relative to the body, and `angular_velocity` the tool's, both in the world frame.
    """
    tip = p.head(body.tool)
    orientation = p.orientation(body.tool)
    x_axis = p.rotate(orientation, p.X)
    y_axis = p.rotate(orientation, p.Y)
    z_axis = p.rotate(orientation, p.Z)
    surface_offset = find_surface_offset(grid, body, tip)
    surface_normal = compute_penetration(grid, body, tip, surface_offset)[1]
    body.tilt = atan2(p.norm(p.cross(z_axis, surface_normal)), -p.dot(z_axis, surface_normal))

    force = (0.0, 0.0, 0.0)
    max_penetration = -np.inf
    torque_x = torque_y = torque_z = 0.0
    for i in range(len(points)):
        x = points[i, 0]
        y = points[i, 1]
        lever = p.add(p.scale(x_axis, x), p.scale(y_axis, y))
        penetration, normal, is_on_body = compute_penetration(grid, body, p.add(tip, lever), surface_offset)
        max_penetration = max(max_penetration, penetration)
        if penetration <= 0:
            continue
        point_velocity = p.add(velocity, p.cross(angular_velocity, lever))
        normal_speed = p.dot(point_velocity, normal)
        stiffness = body.stiffness if is_on_body else TABLE_STIFFNESS
        normal_force = points[i, 2] * max(stiffness * penetration - body.damping * normal_speed, 0.0)
        slip_velocity = p.sub(point_velocity, p.scale(normal, normal_speed))
        friction_gain = body.friction / sqrt(p.dot(slip_velocity, slip_velocity) + SLIP_SPEED**2)
        point_force = p.scale(p.sub(normal, p.scale(slip_velocity, friction_gain)), normal_force)
        point_force = p.dot(point_force, x_axis), p.dot(point_force, y_axis), p.dot(point_force, z_axis)
        force = p.add(force, point_force)
        torque_x += y * point_force[2]
        torque_y -= x * point_force[2]
        torque_z += x * point_force[1] - y * point_force[0]

    # Independent springs leave out how the tissue around the face resists its edges, so they are too soft in
    # tilt. The moments are scaled up, but the centre of pressure cannot leave the face.
    max_torque_y = abs(force[2]) * body.face[0] / 2
    max_torque_x = abs(force[2]) * body.face[1] / 2
    torque_y = min(max(torque_y * body.tilt_factor[0], -max_torque_y), max_torque_y)
    torque_x = min(max(torque_x * body.tilt_factor[1], -max_torque_x), max_torque_x)
    p.store(body.wrench, force, (torque_x, torque_y, torque_z))
    body.clearance = -max_penetration


@inline_kernel
def add_divot_force(body: Record) -> None:
    """Add to `body.wrench` the frictionless divot's force on the tip, towards the nearest point inside the cone."""
    x, y, z = p.sub(p.head(body.tool), p.head(body.divot))
    radius = sqrt(x * x + y * y) + 1e-12
    if z < radius < DIVOT_RADIUS:
        height = max((radius + z) / 2, 0.0)
        gap = (x * (height / radius - 1), y * (height / radius - 1), height - z)
        force = p.rotate(p.inverse(p.orientation(body.tool)), p.scale(gap, DIVOT_STIFFNESS))
        for i in range(3):
            body.wrench[i] += force[i]
