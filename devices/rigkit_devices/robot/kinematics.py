"""Forward and inverse kinematics of a serial chain. Metres and radians."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import cos, inf, sin, sqrt

import numpy as np

from rigkit import Array
from rigkit.kit import pose as p
from rigkit.kit.kernels import Record, Struct, compile_kernel, inline_kernel, kernel, make_struct
from rigkit_devices.robot.model import IDENTITY, MAX_JOINTS, Chain, PoseTuple, transform_pose

MAX_POSE_ERROR = 1e-4
"""The pose error beyond which a pose counts as out of reach."""
FULL_POSE_JOINTS = 6
"""With fewer joints the position has priority, and the orientation is only approached."""
_TOLERANCE = 1e-6
"""The pose error, metres and radians together, at which the iteration stops."""
_DAMPING = 1e-6
_MAX_STEP = 0.3
_SECONDARY_ROTATION_WEIGHT = 0.1
"""Metres per radian, for an arm that cannot reach every orientation."""
_SEARCH_COUNT = 60
_SEARCH_STEPS = 200


def create_chain_struct(chain: Chain, tool: PoseTuple = IDENTITY) -> Struct:
    """Return the struct that the kernels take. Its size is fixed, so that one compilation serves every arm."""
    struct = make_struct(
        joint_count=len(chain.joints),
        segment_count=len(chain.segments),
        **dict.fromkeys(("lower", "upper", "speed", "is_pinned"), np.zeros(MAX_JOINTS)),
        **dict.fromkeys(("joint_index", "is_prismatic", "multiplier", "offset"), np.zeros(MAX_JOINTS)),
        **dict.fromkeys(("max_steps", "is_bounded", "row_count"), 0.0),
        origin=np.zeros((MAX_JOINTS, 7)),
        axis=np.zeros((MAX_JOINTS, 3)),
        flange=chain.flange,
        tool=tool,
        frames=np.zeros((MAX_JOINTS + 1, 7)),
        jacobian=np.zeros((MAX_JOINTS, 6)),
        system=np.zeros((6, 7)),
    )
    fields = struct.view(np.ndarray)
    for field, name in (("lower", "lower"), ("upper", "upper"), ("speed", "max_speed")):
        fields[field][0, : len(chain.joints)] = [getattr(joint, name) for joint in chain.joints]
    for name in ("origin", "axis", "joint_index", "is_prismatic", "multiplier", "offset"):
        fields[name][0, : len(chain.segments)] = [getattr(segment, name) for segment in chain.segments]
    return struct


@kernel
def solve_forward(chain: Record, joints: Array) -> tuple[p.Vec, p.Quat]:
    """Return the tool's pose at `joints`. Stores the pose of each segment, and then the flange's, in `chain.frames`."""
    position = (0.0, 0.0, 0.0)
    orientation = (0.0, 0.0, 0.0, 1.0)
    segment_count = int(chain.segment_count)
    for i in range(segment_count):
        position, orientation = transform_pose(position, orientation, chain.origin[i])
        displacement = joints[int(chain.joint_index[i])] * chain.multiplier[i] + chain.offset[i]
        if chain.is_prismatic[i]:
            position = p.add(position, p.rotate(orientation, p.scale(p.head(chain.axis[i]), displacement)))
        else:
            x, y, z = p.scale(p.head(chain.axis[i]), sin(displacement / 2))
            orientation = p.compose(orientation, (x, y, z, cos(displacement / 2)))
        p.store(chain.frames[i], position, orientation)
    position, orientation = transform_pose(position, orientation, chain.flange)
    p.store(chain.frames[segment_count], position, orientation)
    return transform_pose(position, orientation, chain.tool)


@kernel
def update_jacobian(chain: Record, tip: p.Vec) -> None:
    """Fill `chain.jacobian` with the base-frame twist of the point `tip` for each joint, after `solve_forward`."""
    jacobian = chain.jacobian
    for i in range(int(chain.joint_count)):
        for k in range(6):
            jacobian[i, k] = 0.0
    for i in range(int(chain.segment_count)):
        frame = chain.frames[i]
        axis = p.scale(p.rotate(p.orientation(frame), p.head(chain.axis[i])), chain.multiplier[i])
        linear = axis if chain.is_prismatic[i] else p.cross(axis, p.sub(tip, p.head(frame)))
        row = int(chain.joint_index[i])
        for k in range(3):
            jacobian[row, k] += linear[k]
            jacobian[row, 3 + k] += 0.0 if chain.is_prismatic[i] else axis[k]


@inline_kernel
def _solve_damped_system(chain: Record, damping: float) -> None:
    """Solve (J J' + damping) y = e in place, with e the last column of `system`. NumPy's solver needs SciPy."""
    jacobian = chain.jacobian
    system = chain.system
    size = int(chain.row_count)
    for row in range(size):
        for column in range(row, size):
            total = damping if row == column else 0.0
            for i in range(int(chain.joint_count)):
                total += jacobian[i, row] * jacobian[i, column]
            system[row, column] = total
    for row in range(size - 1):
        for lower_row in range(row + 1, size):
            factor = system[row, lower_row] / system[row, row]
            for column in range(lower_row, 7):
                system[lower_row, column] -= factor * system[row, column]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            system[row, 6] -= system[row, column] * system[column, 6]
        system[row, 6] /= system[row, row]


@inline_kernel
def _take_newton_step(chain: Record, joints: Array) -> float:
    """Add J' y to `joints`, and return the size of that step."""
    step_size = 0.0
    for i in range(len(joints)):
        step = 0.0
        for row in range(int(chain.row_count)):
            step += chain.jacobian[i, row] * chain.system[row, 6]
        step_size += abs(step) + chain.is_pinned[i]
        joints[i] += min(max(step, -_MAX_STEP), _MAX_STEP)
        if chain.is_bounded:
            # A joint that meets its limit is left out of the next step, which the other joints then take.
            chain.is_pinned[i] = not chain.lower[i] <= joints[i] <= chain.upper[i]
            joints[i] = min(max(joints[i], chain.lower[i]), chain.upper[i])
    return step_size


@kernel
def solve_inverse(chain: Record, target_position: p.Vec, target_orientation: p.Quat, joints: Array) -> float:
    """Move `joints` towards the nearest solution by damped Newton steps, and return the pose error.

    The caller sets `chain.max_steps`, and `chain.is_bounded` to keep within the joint limits: as arguments, each value
    would be compiled separately. Below FULL_POSE_JOINTS a second pass corrects the position, whose error is returned.
    """
    error_norm = 0.0
    is_underactuated = len(joints) < FULL_POSE_JOINTS
    for pass_index in range(1 + is_underactuated):
        rotation_weight = (1 - pass_index) * (_SECONDARY_ROTATION_WEIGHT if is_underactuated else 1.0)
        chain.row_count = 6 - 3 * pass_index
        step_size = inf
        for i in range(len(joints)):
            chain.is_pinned[i] = 0.0
        for step in range(int(chain.max_steps) + 1):
            position, orientation = solve_forward(chain, joints)
            position_error = p.sub(target_position, position)
            rotation_error = p.scale(p.turn_between(orientation, target_orientation), rotation_weight)
            error_norm = sqrt(p.dot(position_error, position_error) + p.dot(rotation_error, rotation_error))
            # The first step is taken for any real error, or a slow stream of poses would be followed in jumps.
            if error_norm < (_TOLERANCE if step else 1e-12) or step == chain.max_steps or step_size < _TOLERANCE / 10:
                break
            update_jacobian(chain, position)
            for k in range(3):
                chain.system[k, 6] = position_error[k]
                chain.system[3 + k, 6] = rotation_error[k]
                for i in range(len(joints)):
                    chain.jacobian[i, k] *= 1 - chain.is_pinned[i]
                    chain.jacobian[i, 3 + k] *= (1 - chain.is_pinned[i]) * rotation_weight
            # Damping that grows with the error keeps the steps towards an unreachable target small.
            _solve_damped_system(chain, _DAMPING + error_norm * error_norm)
            step_size = _take_newton_step(chain, joints)
    return error_norm


@kernel
def _store_pose(struct: Struct, joints: Array, pose: Array) -> None:
    position, orientation = solve_forward(struct[0], joints)
    p.store(pose, position, orientation)


@kernel
def _store_jacobian(struct: Struct, joints: Array) -> None:
    update_jacobian(struct[0], solve_forward(struct[0], joints)[0])


@kernel
def _solve_pose(struct: Struct, target: Array, joints: Array, max_steps: int, is_bounded: bool) -> float:
    chain = struct[0]
    chain.max_steps = max_steps
    chain.is_bounded = is_bounded
    return solve_inverse(chain, p.head(target), p.orientation(target), joints)


class Kinematics:
    """The kinematics of `chain`, for a tool whose pose on the flange is `tool`. Poses are in the base frame."""

    def __init__(self, chain: Chain, tool: PoseTuple = IDENTITY) -> None:
        self.chain = chain
        self.tool = tool
        self.struct = create_chain_struct(chain, tool)
        self.lower = np.array([joint.lower for joint in chain.joints], float)
        self.upper = np.array([joint.upper for joint in chain.joints], float)
        self._joints = np.zeros(len(chain.joints))
        self._pose = np.zeros(7)

    @cached_property
    def _store_pose(self) -> Callable[[Struct, Array, Array], None]:
        return compile_kernel(_store_pose, self.struct, self._joints, self._pose)

    @cached_property
    def _solve_pose(self) -> Callable[[Struct, Array, Array, int, bool], float]:
        return compile_kernel(_solve_pose, self.struct, self._pose, self._joints, 0, False)

    def prepare_kernels(self) -> None:
        """Compile the kernels, so that no later call waits for the compiler."""
        self.solve_pose(self.compute_pose(self._joints), self._joints)

    def compute_pose(self, joints: Sequence[float] | Array) -> Array:
        """Return the tool's pose at `joints`."""
        self._joints[:] = joints
        self._store_pose(self.struct, self._joints, self._pose)
        return self._pose.copy()

    def compute_jacobian(self, joints: Sequence[float] | Array) -> Array:
        """Return the (6, n) matrix from joint velocities to the tip's twist, in the base frame's axes."""
        self._joints[:] = joints
        _store_jacobian(self.struct, self._joints)
        return np.array(self.struct.jacobian[0, : len(self._joints)].T)

    def solve_pose(
        self,
        pose: Sequence[float] | Array,
        initial_joints: Sequence[float] | Array,
        max_steps: int = 100,
        *,
        is_bounded: bool = True,
    ) -> Array | None:
        """Return the solution for `pose` that is reached from `initial_joints`, or None if there is none.

        With `is_bounded` it is within the joint limits. Below FULL_POSE_JOINTS its orientation may differ.
        """
        self._pose[:] = pose
        self._joints[:] = initial_joints
        error = self._solve_pose(self.struct, self._pose, self._joints, max_steps, is_bounded)
        return self._joints.copy() if error <= MAX_POSE_ERROR else None

    def list_solutions(self, pose: Sequence[float] | Array, initial_joints: Sequence[float] | Array) -> list[Array]:
        """Return solutions for `pose` from a repeatable global search, the nearest to `initial_joints` first."""
        initial = np.array(initial_joints, float)
        lower = np.maximum(self.lower, initial - np.pi)
        upper = np.minimum(self.upper, initial + np.pi)
        starts = [initial, *np.random.default_rng(0).uniform(lower, upper, (_SEARCH_COUNT, len(initial)))]
        solutions = (self.solve_pose(pose, start, _SEARCH_STEPS) for start in starts)
        valid_solutions = [joints for joints in solutions if joints is not None]
        return sorted(valid_solutions, key=lambda joints: float(np.linalg.norm(joints - initial)))
