"""Selects the serial chain from the base to the tip out of a kinematic tree, and validates it."""

from collections.abc import Mapping
from dataclasses import replace
from math import degrees, inf, isinf, pi

from rigkit import InputError
from rigkit.kit import pose as p
from rigkit.lowlevel import format_suggestion
from rigkit_devices.robot.model import (
    BASE,
    IDENTITY,
    MAX_JOINTS,
    Chain,
    Joint,
    PoseTuple,
    Segment,
    compose_poses,
    invert_pose,
)
from rigkit_devices.robot.tree import Link, Mimic, Tree, TreeJoint

MAX_LENGTH = 20.0
"""A chain, a travel or a fixed shape that is longer than this, in metres, is taken to be in millimetres."""
_MAX_ANGLE = 4.1 * pi
"""A larger limit is taken to be in degrees."""
_UNLIMITED_ANGLE = 900.0
"""A limit that is at least this large stands for none."""
_DEFAULT_SPEEDS = {"revolute": pi, "prismatic": 0.5}
"""For a description that states none, rad/s and m/s."""
_TIP_NAMES = (
    *("tool0", "attachment_site", "tcp", "tcp_link", "link_tcp", "gripper_frame_link", "gripperframe"),
    *("ee_link", "link_ee", "ee_site", "end_effector_link", "end_effector", "link_eef", "tool_frame", "flange"),
    *("pinch_site", "pinch"),
)
"""The conventional names of a tip, in order of preference. Each may have a prefix."""
_HOME_NAMES = ("home", "ready", "default", "neutral", "rest")


def find_link(tree: Tree, name: str, setting: str) -> Link:
    """Return the link or else the site `name`. Raises InputError, which names `setting`, if there is none."""
    for link in tree.links:
        if link.name == name:
            return link
    suggestion = format_suggestion(name, [link.name for link in tree.links])
    raise InputError(f'`{setting}` names the unknown link "{name}". {suggestion}')


def resolve_mimic(joint: TreeJoint) -> Mimic:
    """Return the relation of `joint` to the independent joint that drives it, which may be itself."""
    relation = Mimic(joint, 1.0, 0.0)
    visited = {joint}
    while (mimic := relation.leader.mimic) is not None:
        if mimic.leader in visited:
            raise InputError(f'the mimic relations of the joint "{joint.name}" form a cycle.')
        visited.add(mimic.leader)
        offset = relation.offset + relation.multiplier * mimic.offset
        relation = Mimic(mimic.leader, relation.multiplier * mimic.multiplier, offset)
    return relation


def find_default_tip(tree: Tree, base: Link) -> Link:
    """Return the conventional or the only possible tip. Raises InputError with the candidates if there is none."""
    base_joints = base.list_path_joints()
    paths = {link: link.list_path_joints() for link in tree.links}
    # A free body with no further joint is an object in the scene.
    moving = [
        link
        for link, joints in paths.items()
        if joints[: len(base_joints)] == base_joints
        and any(joint.type != "floating" for joint in joints[len(base_joints) :])
    ]
    if not moving:
        raise InputError(f'no revolute or prismatic joint follows the link "{base.name}".')
    parents = {link.parent for link in moving if not link.is_site}
    leaves = [link for link in moving if not link.is_site and link not in parents]
    groups = [
        [link for link in moving if link.name in tree.group_tips],
        *(
            [link for link in moving if f"_{link.name.lower()}".endswith((f"_{name}", f"/{name}"))]
            for name in _TIP_NAMES
        ),
        leaves,
    ]
    candidates = next(filter(None, groups))
    longest = max(candidates, key=lambda link: len(paths[link]))
    on_path = {*longest.list_path(), *(link for link in candidates if len(paths[link]) < len(paths[longest]))}
    if all(link in on_path and set(paths[link]) <= set(paths[longest]) for link in candidates):
        return longest
    if candidates is leaves:
        # The link that carries the fingers of a gripper is the likely choice.
        common = [link for link in longest.list_path() if all(link in leaf.list_path() for leaf in leaves)]
        candidates = [link for link in moving if link is common[-1] or link.is_site] + leaves
    raise InputError(
        f"its tip is ambiguous. Set `tip_link` to one of: {', '.join(link.name for link in candidates[:20])}."
    )


def get_limits(joint: TreeJoint) -> tuple[float, float]:
    """Return the lowest and highest position of `joint`. Raises InputError if they are in the wrong unit."""
    extent = max(abs(joint.lower), abs(joint.upper))
    subject = f'the joint "{joint.name}" has the limits {joint.lower:g} to {joint.upper:g}'
    if joint.type == "prismatic":
        if MAX_LENGTH < extent < inf:
            raise InputError(f"{subject} m, which look like millimetres. Lengths must be in metres.")
    elif min(-joint.lower, joint.upper) >= _UNLIMITED_ANGLE:
        return -inf, inf
    elif extent > _MAX_ANGLE:
        raise InputError(f"{subject} rad, which look like degrees. Limits must be in radians.")
    return joint.lower, joint.upper


def _check_joint(joint: TreeJoint, link: Link) -> None:
    if joint.type not in _DEFAULT_SPEEDS:
        raise InputError(
            f'the joint "{joint.name}" is a {joint.type} joint, and a chain has only revolute and prismatic ones. '
            f'If "{link.name}" is the base of the arm, give it as `base_link`.'
        )
    if joint.constraint:
        raise InputError(f'the joint "{joint.name}" {joint.constraint}. Only a serial chain is supported.')


def _create_joint(leader: TreeJoint, followers: list[TreeJoint]) -> Joint:
    """Return the joint `leader`, with limits that also keep its mimic joints `followers` within theirs."""
    lower, upper = get_limits(leader)
    if lower >= upper or (leader.type == "prismatic" and isinf(upper - lower)):
        hint = ", or make it continuous or fixed" if leader.type == "revolute" else ""
        problem = "no limits" if lower == upper == 0 or isinf(upper) else f"the empty range {lower:g} to {upper:g}"
        raise InputError(
            f'the {leader.type} joint "{leader.name}" has {problem}. Give it a lower and an upper limit{hint}.'
        )
    max_speed = leader.max_speed or _DEFAULT_SPEEDS[leader.type]
    for follower in followers:
        _, multiplier, offset = resolve_mimic(follower)
        limits = get_limits(follower)
        if multiplier and limits[0] < limits[1]:
            first, second = sorted((limit - offset) / multiplier for limit in limits)
            lower = max(lower, first)
            upper = min(upper, second)
        if multiplier and follower.max_speed:
            max_speed = min(max_speed, follower.max_speed / abs(multiplier))
        if lower >= upper:
            raise InputError(f'the limits of the mimic joint "{follower.name}" leave "{leader.name}" no range.')
        if follower.type == "prismatic" and isinf(upper - lower):
            raise InputError(
                f'the prismatic joint "{follower.name}" has no limits. Give it a lower and an upper limit.'
            )
    return Joint(leader.name, lower, upper, max_speed, leader.type == "prismatic")


def compute_link_pose(link: Link, positions: Mapping[TreeJoint, float]) -> PoseTuple:
    """Return the pose of `link` in its parent's frame. An independent joint not in `positions` is at its default."""
    pose = link.pose
    for joint in link.joints:
        if joint.type in _DEFAULT_SPEEDS:
            leader, multiplier, offset = resolve_mimic(joint)
            position = positions.get(leader, min(max(leader.reference, leader.lower), leader.upper))
            motion = p.scale(joint.axis, position * multiplier + offset - joint.reference)
            if joint.type == "prismatic":
                pose = compose_poses(pose, (*motion, *IDENTITY[3:]))
            else:
                rotation = p.from_rotation_vector(motion)
                pose = compose_poses(pose, (*p.sub(joint.position, p.rotate(rotation, joint.position)), *rotation))
    return pose


def select_chain(base: Link, tip: Link) -> tuple[Chain, dict[Link, tuple[int, PoseTuple]]]:
    """Return the chain from `base` to `tip`. Raises InputError if it is not a valid serial chain.

    Also returns, for each link from the root to `tip`, the index of its segment and its pose in that segment's frame.
    """
    base_path = base.list_path()
    tip_path = tip.list_path()
    if any(link.joints for link in base_path if link not in tip_path):
        raise InputError(f'`base_link` "{base.name}" moves on a branch that does not lead to "{tip.name}".')
    path_joints = [(joint, link) for link in tip_path if link not in base_path for joint in link.joints]
    if not path_joints:
        raise InputError(f'there is no moving joint from the link "{base.name}" to "{tip.name}".')
    if len(path_joints) > MAX_JOINTS:
        raise InputError(
            f'there are {len(path_joints)} joints up to "{tip.name}", and at most {MAX_JOINTS} are supported.'
        )
    followers: dict[TreeJoint, list[TreeJoint]] = {joint: [] for joint, _ in path_joints if not joint.mimic}
    for joint, link in path_joints:
        _check_joint(joint, link)
        if joint.mimic:
            leader = resolve_mimic(joint).leader
            _check_joint(leader, link)
            followers.setdefault(leader, []).append(joint)

    pose = IDENTITY
    for link in base_path:
        pose = compose_poses(pose, compute_link_pose(link, {}))
    pose = invert_pose(pose)
    segments: list[Segment] = []
    placements = {}
    for link in tip_path:
        pose = compose_poses(pose, compute_link_pose(link, {}) if link in base_path else link.pose)
        for joint in () if link in base_path else link.joints:
            leader, multiplier, offset = resolve_mimic(joint)
            anchor = (*joint.position, *IDENTITY[3:])
            segment = Segment(compose_poses(pose, anchor), joint.axis, list(followers).index(leader))
            is_prismatic = joint.type == "prismatic"
            segments.append(
                replace(segment, is_prismatic=is_prismatic, multiplier=multiplier, offset=offset - joint.reference)
            )
            pose = invert_pose(anchor)
        placements[link] = (BASE + len(segments), pose)
    chain = Chain(tuple(_create_joint(*item) for item in followers.items()), tuple(segments), pose)
    _check_units(chain)
    return chain, placements


def measure_length(chain: Chain) -> float:
    """Return the sum of the offsets between the frames of `chain`, m."""
    return sum(p.norm(p.head(pose)) for pose in (*(segment.origin for segment in chain.segments), chain.flange))


def _check_units(chain: Chain) -> None:
    if (length := measure_length(chain)) > MAX_LENGTH:
        raise InputError(f"its joint origins add up to {length:.0f} m, which looks like millimetres. Use metres.")
    extents = [max(-joint.lower, joint.upper) for joint in chain.joints if not joint.is_prismatic]
    extents = [extent for extent in extents if extent < inf]
    if len(extents) > 2 and degrees(max(extents)) < 6.3:
        raise InputError(
            f"no joint turns more than {degrees(max(extents)):.2f} degrees, so radians were read as degrees. "
            'An MJCF file in radians needs <compiler angle="radian"/>.'
        )


def find_home(tree: Tree, chain: Chain) -> tuple[float, ...] | None:
    """Return the state with a conventional name, or else the first, that has every joint of `chain` within limits."""
    ranks = {name: rank for rank, name in enumerate(_HOME_NAMES)}
    for name in sorted(tree.states, key=lambda name: ranks.get(name.lower(), len(ranks))):
        state = tree.states[name]
        if all(joint.name in state and joint.lower <= state[joint.name] <= joint.upper for joint in chain.joints):
            return tuple(state[joint.name] for joint in chain.joints)
    return None
