"""Vector and quaternion arithmetic on tuples, which a kernel keeps in registers. Quaternions are (x, y, z, w)."""

from collections.abc import Sequence
from math import atan2, cos, sin, sqrt

from rigkit import Array
from rigkit.kit.kernels import inline_kernel

type Vec = tuple[float, float, float]
type Quat = tuple[float, float, float, float]

X = (1.0, 0.0, 0.0)
Y = (0.0, 1.0, 0.0)
Z = (0.0, 0.0, 1.0)


@inline_kernel
def head(array: Array | Sequence[float]) -> Vec:
    """Return elements 0 to 2 of `array`: a pose's position, a wrench's force or a twist's linear velocity."""
    return array[0], array[1], array[2]


@inline_kernel
def tail(array: Array | Sequence[float]) -> Vec:
    """Return elements 3 to 5 of `array`: a wrench's torque or a twist's angular velocity."""
    return array[3], array[4], array[5]


@inline_kernel
def orientation(pose: Array | Sequence[float]) -> Quat:
    """Return the quaternion of `pose`."""
    return pose[3], pose[4], pose[5], pose[6]


@inline_kernel
def store(array: Array, linear: Vec, angular: Vec | Quat) -> None:
    """Fill the wrench, twist or pose `array` from its `linear` and `angular` parts."""
    for i in range(3):
        array[i] = linear[i]
    for i in range(len(angular)):
        array[3 + i] = angular[i]


@inline_kernel
def add(a: Vec, b: Vec) -> Vec:
    """Return a + b."""
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline_kernel
def sub(a: Vec, b: Vec) -> Vec:
    """Return a - b."""
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline_kernel
def scale(a: Vec, factor: float) -> Vec:
    """Return `a` multiplied by `factor`."""
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline_kernel
def dot(a: Vec, b: Vec) -> float:
    """Return the dot product of `a` and `b`."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline_kernel
def cross(a: Vec, b: Vec) -> Vec:
    """Return the cross product a x b."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline_kernel
def norm(a: Vec) -> float:
    """Return the Euclidean length of `a`."""
    return sqrt(dot(a, a))


@inline_kernel
def clamp_length(a: Vec, max_length: float) -> Vec:
    """Return `a`, scaled down to `max_length` if it is longer."""
    length = norm(a)
    return scale(a, max_length / length) if length > max_length else a


@inline_kernel
def inverse(q: Quat) -> Quat:
    """Return the inverse of the unit quaternion `q`."""
    return -q[0], -q[1], -q[2], q[3]


@inline_kernel
def compose(q: Quat, r: Quat) -> Quat:
    """Return the product q r: the rotation `q`, followed by `r` about the rotated axes."""
    return (
        q[3] * r[0] + q[0] * r[3] + q[1] * r[2] - q[2] * r[1],
        q[3] * r[1] - q[0] * r[2] + q[1] * r[3] + q[2] * r[0],
        q[3] * r[2] + q[0] * r[1] - q[1] * r[0] + q[2] * r[3],
        q[3] * r[3] - q[0] * r[0] - q[1] * r[1] - q[2] * r[2],
    )


@inline_kernel
def normalize(q: Quat) -> Quat:
    """Return `q` scaled to unit length."""
    factor = 1.0 / sqrt(q[0] * q[0] + q[1] * q[1] + q[2] * q[2] + q[3] * q[3])
    return q[0] * factor, q[1] * factor, q[2] * factor, q[3] * factor


@inline_kernel
def rotate(q: Quat, v: Vec) -> Vec:
    """Return the vector `v` rotated by the unit quaternion `q`."""
    axis = (q[0], q[1], q[2])
    doubled_cross = scale(cross(axis, v), 2.0)
    return add(add(v, scale(doubled_cross, q[3])), cross(axis, doubled_cross))


@inline_kernel
def from_rotation_vector(r: Vec) -> Quat:
    """Return the quaternion of the rotation vector `r`, in radians."""
    angle = norm(r)
    factor = sin(angle / 2) / angle if angle > 1e-12 else 0.5
    return r[0] * factor, r[1] * factor, r[2] * factor, cos(angle / 2)


@inline_kernel
def turn_between(start: Quat, end: Quat) -> Vec:
    """Return the shortest rotation from `start` to `end`, as a rotation vector in the fixed frame."""
    q = compose(end, inverse(start))
    axis = (q[0], q[1], q[2])
    half_angle_sine = norm(axis)
    factor = 2.0 * atan2(half_angle_sine, abs(q[3])) / half_angle_sine if half_angle_sine > 1e-12 else 2.0
    return scale(axis, factor if q[3] >= 0 else -factor)
