"""The limits on the tool's pose and speed, and the integration of a twist within them."""

from math import cos, degrees, inf, isfinite, pi

import numpy as np

from rigkit import Array
from rigkit.kit import pose as p
from rigkit.kit.kernels import Record, Struct, inline_kernel, kernel, make_struct

OK, TRAVEL, ROTATION, WORKSPACE, LEAD = range(5)
MAX_ROTATION_LEAD = 0.35
"""How far the command may turn ahead of the measured tool or joint, rad."""
SETTING_NAMES = ("max_speed", "max_spin", "max_travel", "max_turn", "max_lead")


def create_tip_state(limits: dict[str, float], workspace: tuple[p.Vec, p.Vec] | None) -> Struct:
    """Return the struct that these kernels take. `limits` has a value for each of SETTING_NAMES."""
    lowest, highest = workspace or ((-inf,) * 3, (inf,) * 3)
    return make_struct(
        **limits,
        **dict.fromkeys(("reported", "measured", "start", "target"), np.zeros(7)),
        **dict.fromkeys(("is_base_frame", "move_count", "excess"), 0.0),
        lowest=lowest,
        highest=highest,
        applied=np.zeros(6),
    )


@kernel
def store_reported_pose(state: Struct) -> bool:
    """Store the reported pose and return True if it is finite, so that the back-off never starts from NaN."""
    tip = state[0]
    total = 0.0
    for value in tip.reported:
        total += value
    if not isfinite(total):
        return False
    p.store(tip.measured, p.head(tip.reported), p.normalize(p.orientation(tip.reported)))
    return True


@inline_kernel
def _exceeds_angle(first: p.Quat, second: p.Quat, max_angle: float) -> bool:
    """Return whether the rotation between two unit quaternions is above `max_angle`, without an arctangent."""
    return max_angle < pi and abs(p.dot(p.head(first), p.head(second)) + first[3] * second[3]) < cos(max_angle / 2)


@kernel
def check_range(tip: Record, position: p.Vec, orientation: p.Quat) -> int:
    """Return OK, or the code of the limit on travel, turn or workspace that the pose crosses, and set `excess`."""
    tip.excess = p.norm(p.sub(position, p.head(tip.start)))
    if tip.excess > tip.max_travel:
        return TRAVEL
    if _exceeds_angle(p.orientation(tip.start), orientation, tip.max_turn):
        tip.excess = p.norm(p.turn_between(p.orientation(tip.start), orientation))
        return ROTATION
    for i in range(3):
        if not tip.lowest[i] <= position[i] <= tip.highest[i]:
            tip.excess = i
            return WORKSPACE
    return OK


@inline_kernel
def check_lead(tip: Record, position: p.Vec, orientation: p.Quat) -> int:
    """Return LEAD if the commanded pose is too far ahead of the measured one, and otherwise OK."""
    tip.excess = p.norm(p.sub(position, p.head(tip.measured)))
    has_turned_ahead = _exceeds_angle(p.orientation(tip.measured), orientation, MAX_ROTATION_LEAD)
    return LEAD if tip.excess > tip.max_lead or has_turned_ahead else OK


@inline_kernel
def store_applied_twist(tip: Record, orientation: p.Quat, velocity: p.Vec, angular_velocity: p.Vec) -> None:
    """Store a twist, which is in the axes of a tool at `orientation`, as `applied` in the frame of the input."""
    if tip.is_base_frame:
        p.store(tip.applied, p.rotate(orientation, velocity), p.rotate(orientation, angular_velocity))
    else:
        p.store(tip.applied, velocity, angular_velocity)


@kernel
def integrate_twist(state: Struct, twist: Array, is_base_frame: bool, dt: float) -> int:
    """Move the target by the clamped twist, or return the code of the limit that it would cross, and set `excess`."""
    tip = state[0]
    previous_orientation = p.orientation(tip.target)
    velocity = p.clamp_length(p.head(twist), tip.max_speed)
    angular_velocity = p.clamp_length(p.tail(twist), tip.max_spin)
    if is_base_frame:
        velocity = p.rotate(p.inverse(previous_orientation), velocity)
        angular_velocity = p.rotate(p.inverse(previous_orientation), angular_velocity)
    position = p.add(p.head(tip.target), p.rotate(previous_orientation, p.scale(velocity, dt)))
    orientation = p.normalize(p.compose(previous_orientation, p.from_rotation_vector(p.scale(angular_velocity, dt))))
    code = check_range(tip, position, orientation) or check_lead(tip, position, orientation)
    if code == OK:
        p.store(tip.target, position, orientation)
        store_applied_twist(tip, previous_orientation, velocity, angular_velocity)
        tip.move_count += p.norm(velocity) + p.norm(angular_velocity) > 0
    return code


def describe_violation(state: Struct, code: int) -> str:
    """Return the reason for a stop, after a kernel has returned `code`."""
    tip = state[0]
    if code == TRAVEL:
        return f"the tip would be {tip.excess:.4f} m from its start, and max_travel is {tip.max_travel:g} m"
    if code == ROTATION:
        angle = f"{tip.excess:.3f} rad ({degrees(tip.excess):.0f} deg)"
        return f"the tool would turn {angle}, and max_turn is {tip.max_turn:g} rad"
    if code == WORKSPACE:
        axis = int(tip.excess)
        bounds = f"{tip.lowest[axis]:g} to {tip.highest[axis]:g}"
        return f"the tip would leave the workspace at {'xyz'[axis]} = {tip.target[axis]:.3f} m ({bounds} m)"
    return (
        f"it does not follow its commands: the tip is {tip.excess:.3f} m behind (max_lead is {tip.max_lead:g} m), "
        f"or the tool or a joint more than {MAX_ROTATION_LEAD} rad"
    )
