"""The kernels that advance an arm's joint command by one tick. Each leaves its stopping path in `path`."""

from math import ceil, inf

import numpy as np

from rigkit import Array
from rigkit.kit import pose as p
from rigkit.kit.kernels import Record, Struct, inline_kernel, kernel, make_struct
from rigkit_devices.arm import limiter as limiting
from rigkit_devices.arm import tip_limits
from rigkit_devices.arm.limiter import ACCELERATION, POSITION, VELOCITY
from rigkit_devices.robot.kinematics import FULL_POSE_JOINTS, MAX_POSE_ERROR, solve_forward, solve_inverse
from rigkit_devices.robot.model import MAX_JOINTS

OK = tip_limits.OK
UNREACHABLE, NO_ROOM, NO_JOINT_ROOM, SINGULARITY, JOINT_LIMIT, TIP_SPEED, CLIPPED = range(-1, -8, -1)
"""Positive codes are those of `tip_limits`."""
UNCHECKED_POSE = (9.0, 9.0, 9.0, 0.0, 0.0, 0.0, 1.0)
_IK_STEPS = 20
_RESERVE_IK_STEPS = 100
_RESERVE_CHECK_DISTANCE = 0.005
_OVERSPEED_FACTOR = 2.0
"""A pose that needs this multiple of a joint's top speed is near a singularity."""
_TIP_SAMPLE_COUNT = 6
_CLIP_TOLERANCE = 1e-10


def create_step_state(chain: Struct, limiter: Struct) -> Struct:
    """Return the struct that these kernels take, with copies of `chain` and `limiter`. Its solver is unbounded."""
    return make_struct(
        chain=chain,
        limiter=limiter,
        **dict.fromkeys(("goal", "retracted_joints", "measured_joints"), np.zeros(MAX_JOINTS)),
        **dict.fromkeys(("pose", "checked_pose"), UNCHECKED_POSE),
        **dict.fromkeys(("joint_index", "joint_position", "previous_move_count"), 0.0),
    )


@inline_kernel
def _solve_goal(arm: Record, position: p.Vec, orientation: p.Quat) -> float:
    """Set `goal` to the joints for a pose. Returns the step as a multiple of the top speed, or -1."""
    joint_count = int(arm.chain.joint_count)
    command = arm.limiter.state[POSITION]
    for j in range(joint_count):
        arm.goal[j] = command[j]
    arm.chain.max_steps = _IK_STEPS
    if solve_inverse(arm.chain, position, orientation, arm.goal[:joint_count]) > MAX_POSE_ERROR:
        return -1.0
    speed_ratio = 0.0
    for j in range(joint_count):
        speed_ratio = max(speed_ratio, abs(arm.goal[j] - command[j]) / (arm.chain.speed[j] * arm.limiter.period))
    return speed_ratio


@inline_kernel
def _is_within_limits(limiter: Record, joints: Array) -> bool:
    is_within = True
    for j in range(int(limiter.joint_count)):
        is_within &= limiter.lower[j] <= joints[j] <= limiter.upper[j]
    return is_within


@inline_kernel
def _check_reserve(arm: Record, target: Array, reserve: float) -> int:
    """Return OK if the tool can retreat `reserve` metres from `target`. It is solved again every few millimetres."""
    orientation = p.orientation(target)
    position = p.sub(p.head(target), p.scale(p.rotate(orientation, p.Z), reserve))
    rotation = p.norm(p.turn_between(p.orientation(arm.checked_pose), orientation))
    if p.norm(p.sub(position, p.head(arm.checked_pose))) + 0.3 * rotation > _RESERVE_CHECK_DISTANCE:
        arm.chain.max_steps = _RESERVE_IK_STEPS
        joints = arm.retracted_joints[: int(arm.chain.joint_count)]
        if solve_inverse(arm.chain, position, orientation, joints) > MAX_POSE_ERROR:
            return NO_ROOM
        if not _is_within_limits(arm.limiter, joints):
            return NO_JOINT_ROOM
        p.store(arm.checked_pose, position, orientation)
    return OK


@inline_kernel
def _predict_stop(arm: Record, path: Array) -> int:
    arm.joint_index, arm.joint_position = limiting.predict_stop(arm.limiter, path)
    return OK if arm.joint_index < 0 else JOINT_LIMIT


@kernel
def _check_tip_path(arm: Record, tip: Record, path: Array, speed_weight: float) -> int:
    """Check the tool's range, and with a `speed_weight` of 1 its speed, at a few points of the stopping path."""
    last = int(arm.limiter.point_count) - 1
    stride = ceil(last / _TIP_SAMPLE_COUNT)
    position = p.head(arm.pose)
    orientation = p.orientation(arm.pose)
    index = 0
    while index < last:
        step_count = min(stride, last - index) if index else 1
        index += step_count
        next_position, next_orientation = solve_forward(arm.chain, path[index])
        duration = step_count * arm.limiter.period
        if speed_weight and (
            p.norm(p.sub(next_position, position)) > tip.max_speed * duration
            or (tip.max_spin < inf and p.norm(p.turn_between(orientation, next_orientation)) > tip.max_spin * duration)
        ):
            return TIP_SPEED
        code = tip_limits.check_range(tip, next_position, next_orientation)
        if code != OK:
            return code
        position = next_position
        orientation = next_orientation
    return OK


@kernel
def commit_step(state: Struct, tip_state: Struct) -> None:
    """Set the tip's target and applied twist from the joint command."""
    arm = state[0]
    tip = tip_state[0]
    previous_orientation = p.orientation(arm.pose)
    position, orientation = solve_forward(arm.chain, arm.limiter.state[POSITION])
    to_tool = p.inverse(previous_orientation)
    velocity = p.scale(p.rotate(to_tool, p.sub(position, p.head(arm.pose))), arm.limiter.rate)
    rotation = p.rotate(to_tool, p.turn_between(previous_orientation, orientation))
    tip_limits.store_applied_twist(tip, previous_orientation, velocity, p.scale(rotation, arm.limiter.rate))
    p.store(arm.pose, position, orientation)
    p.store(tip.target, position, orientation)


@kernel
def follow_twist(
    state: Struct, tip_state: Struct, path: Array, twist: Array, is_base_frame: bool, reserve: float
) -> int:
    """Advance the tip's target by `twist`, and move towards it. The target falls back to what the limits allow.

    `reserve` is the distance that a back-off needs, m. With 0 a stop would brake, so that path must be in range.
    """
    arm = state[0]
    tip = tip_state[0]
    limiter = arm.limiter
    limiting.copy_state(limiter, limiter.state, limiter.previous_state)
    arm.previous_move_count = tip.move_count
    code = tip_limits.integrate_twist(tip_state, twist, is_base_frame, limiter.period)
    if code != OK:
        return code
    speed_ratio = _solve_goal(arm, p.head(tip.target), p.orientation(tip.target))
    if speed_ratio < 0:
        return UNREACHABLE
    if speed_ratio > _OVERSPEED_FACTOR:
        return SINGULARITY
    speed_ratio = 1.0
    for j in range(path.shape[1]):
        limiter.goal_velocity[j] = (arm.goal[j] - limiter.state[POSITION, j]) * limiter.rate
        speed_ratio = max(speed_ratio, abs(limiter.goal_velocity[j]) / limiter.max_speed[j])
    limiting.approach_velocity(limiter, limiter.state, 1 / speed_ratio)
    code = _predict_stop(arm, path)
    if code == OK:
        code = _check_reserve(arm, tip.target, reserve) if reserve else _check_tip_path(arm, tip, path, 0.0)
    if code != OK:
        return code
    if path.shape[1] < FULL_POSE_JOINTS or limiting.measure_deviation(limiter, arm.goal) > _CLIP_TOLERANCE:
        commit_step(state, tip_state)
    else:
        p.store(arm.pose, p.head(tip.target), p.orientation(tip.target))
    return OK


@kernel
def follow_goal(state: Struct, tip_state: Struct, path: Array) -> int:
    """Move to `goal`, the next point of a planned trajectory. Returns CLIPPED if the limits made it deviate."""
    arm = state[0]
    tip = tip_state[0]
    limiter = arm.limiter
    limiting.copy_state(limiter, limiter.state, limiter.previous_state)
    arm.previous_move_count = tip.move_count
    if tip_limits.check_lead(tip, p.head(arm.pose), p.orientation(arm.pose)) != OK:
        return tip_limits.LEAD
    for j in range(path.shape[1]):
        if abs(limiter.state[POSITION, j] - arm.measured_joints[j]) > tip_limits.MAX_ROTATION_LEAD:
            return tip_limits.LEAD
    limiting.approach_position(limiter, arm.goal)
    code = _predict_stop(arm, path) or _check_tip_path(arm, tip, path, 1.0)
    if code != OK:
        return code
    commit_step(state, tip_state)
    tip.move_count += not limiting.is_at_rest(limiter, limiter.state)
    return CLIPPED if limiting.measure_deviation(limiter, arm.goal) > _CLIP_TOLERANCE else OK


@kernel
def brake_joints(state: Struct, tip_state: Struct, path: Array) -> bool:
    """Take the next step of the stop that was last predicted, and return whether the command is at rest."""
    limiter = state[0].limiter
    limiting.copy_state(limiter, limiter.state, limiter.previous_state)
    limiting.approach_velocity(limiter, limiter.state, 0.0)
    limiting.predict_stop(limiter, path)
    commit_step(state, tip_state)
    return limiting.is_at_rest(limiter, limiter.state)


@kernel
def retreat_to_pose(state: Struct, target: Array, path: Array) -> int:
    """Move to the pose `target` of a back-off, which only the joints' top speeds slow down."""
    arm = state[0]
    limiter = arm.limiter
    limiting.copy_state(limiter, limiter.state, limiter.previous_state)
    speed_ratio = _solve_goal(arm, p.head(target), p.orientation(target))
    if speed_ratio < 0:
        return UNREACHABLE
    if not _is_within_limits(limiter, arm.goal):
        return JOINT_LIMIT
    limiter.point_count = 2
    for j in range(path.shape[1]):
        path[0, j] = limiter.state[POSITION, j]
        path[1, j] = path[0, j] + (arm.goal[j] - path[0, j]) / max(speed_ratio / _OVERSPEED_FACTOR, 1.0)
        limiter.state[POSITION, j] = path[1, j]
        limiter.state[VELOCITY, j] = limiter.state[ACCELERATION, j] = 0.0
    return OK
