"""Converts waypoints to moves in joint space, and checks them against an arm's limits and surroundings.

The work is done by generators that yield after each bounded step, so that a run can spread it over its ticks.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from math import ceil, cos, degrees, inf, pi, tau

import numpy as np

from rigkit import Array, InputError
from rigkit.kit import pose as p
from rigkit_devices.arm import ArmModel, CollisionChecker
from rigkit_devices.robot.kinematics import FULL_POSE_JOINTS
from rigkit_devices.robot.model import PoseTuple, compose_poses
from rigkit_plugins.motion.line import Line
from rigkit_plugins.motion.move import Move
from rigkit_plugins.motion.waypoint import JointValues, Waypoint

type Steps[Result] = Generator[None, None, Result]

_DEFAULT_LINEAR_SPEED = 0.1
"""In m/s. The arm's smoothing takes the tip off the line by about 0.4 mm, which grows with the speed's square."""
_LINE_SPACING = 0.002
"""Between the points at which a line is solved, m."""
_ANGLE_SPACING = 0.01
_JOINT_SPACING = 0.02
"""Between the points at which a joint move is checked against the tip's limits, rad or m."""
_MAX_JOINT_STEP = 0.1
"""A joint that moves further between two points of a line is near a singularity, rad."""
_POINTS_PER_STEP = 10
_SEED_COUNT = 60
_SEEDS_PER_STEP = 2
_IK_ITERATIONS = 150
_NEAR_DISTANCE = 0.5
"""A solution is taken without a search if no joint is further than this from the previous waypoint, rad."""
_MAX_BRANCH_COUNT = 16
_MAX_ORIENTATION_ERROR = 0.05
_MIN_FREE_TILT = pi / 4
"""In a linear move that tilts the tool's axis by more, the orientation on the way is free if it has to be."""
_POSITION_ITERATIONS = 6


def run_steps[Result](steps: Steps[Result]) -> Result:
    """Run `steps` to the end, and return its result."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: Result = end.value
            return result


@contextmanager
def _label_errors(index: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"waypoint {index + 1}: {error}") from None


def _format_position(pose: Sequence[float] | Array) -> str:
    return f"{(np.round(pose[:3], 3) + 0.0).tolist()} m"


class Planner:
    """Plans `waypoints` for the arm `model`. Every method raises InputError with the waypoint's number and the cause.

    `speed` is the default for the tip in m/s, and `warn` receives warnings. Without a `checker`, collisions are not
    checked, and planning takes as many steps.
    """

    def __init__(
        self,
        model: ArmModel,
        checker: CollisionChecker | None,
        waypoints: Sequence[Waypoint],
        named_joints: Mapping[str, JointValues],
        speed: float | None,
        warn: Callable[[str], None],
    ) -> None:
        self._warn = warn
        self._model = model
        self._checker = checker
        self._waypoints = waypoints
        self._speed = speed
        self._kinematics = model.create_kinematics()
        self._kinematics.prepare_kernels()
        self._has_full_pose = len(model.chain.joints) >= FULL_POSE_JOINTS
        self._is_revolute = np.array([not joint.is_prismatic for joint in model.chain.joints])
        self._seed_fractions = np.random.default_rng(0).random((_SEED_COUNT, len(model.chain.joints)))
        self._reach = self._compute_reach()
        self._initial_pose: Array | None = None
        self._joint_positions = []
        for index, waypoint in enumerate(waypoints):
            with _label_errors(index):
                self._joint_positions.append(waypoint.resolve_joints(model.chain, named_joints))
                if position := waypoint.pose or waypoint.position:
                    self._check_position(position)

    def set_initial_joints(self, joints: Sequence[float] | Array) -> None:
        """State the joint positions at the start of the run, from which `max_travel` and `max_turn` count."""
        self._initial_pose = self._kinematics.compute_pose(joints)

    def plan_moves(self, start: Array, first_index: int = 0, reference: Array | None = None) -> Steps[list[Move]]:
        """Return a move for each waypoint from `first_index` on, for an arm at the joint positions `start`.

        A relative waypoint at `first_index` counts from the joint positions `reference`, by default `start`.
        """
        if self._checker is not None:
            self._checker.accept_start(start)
        yield
        moves = []
        for index in range(first_index, len(self._waypoints)):
            with _label_errors(index):
                move = yield from self._plan_move(index, start, start if reference is None else reference)
            moves.append(move)
            start = reference = move.goal
        return moves

    def check_without_start(self) -> None:
        """Check from the first absolute waypoint on. The rest has to be possible from one of its solutions."""
        for index, waypoint in enumerate(self._waypoints):
            if waypoint.pose is not None or len(self._joint_positions[index]) == len(self._is_revolute):
                errors = []
                with _label_errors(index):
                    starts = self._list_clear_solutions(index)
                for start in starts:
                    try:
                        run_steps(self.plan_moves(start, index + 1))
                        return
                    except InputError as error:
                        errors.append(error)
                raise errors[0]

    def _list_clear_solutions(self, index: int) -> list[Array]:
        """Return the joint positions for an absolute waypoint at which nothing overlaps."""
        centre = np.clip(0.0, self._kinematics.lower, self._kinematics.upper)
        if self._waypoints[index].pose is None:
            solutions = [self._resolve_joints(index, centre)]
            self._check_pose(self._kinematics.compute_pose(solutions[0]))
        else:
            solutions = run_steps(self._search_solutions(index, self._resolve_pose(index, centre), centre))
        overlaps = [self._checker.list_overlaps(joints) if self._checker else [] for joints in solutions]
        if all(overlaps):
            raise InputError(f"{overlaps[0][0]} there.")
        return [joints for joints, overlap in zip(solutions, overlaps, strict=True) if not overlap]

    def _resolve_joints(self, index: int, reference: Array) -> Array:
        joints: Array = np.clip(reference, self._kinematics.lower, self._kinematics.upper)
        for joint_index, position in self._joint_positions[index].items():
            joints[joint_index] = position
        return joints

    def _resolve_pose(self, index: int, reference: Array) -> PoseTuple:
        waypoint = self._waypoints[index]
        if waypoint.pose is not None:
            return (*waypoint.pose[:3], *p.normalize(p.orientation(waypoint.pose)))
        pose = self._kinematics.compute_pose(reference).tolist()
        position = waypoint.position or p.add(p.head(pose), waypoint.offset or (0.0, 0.0, 0.0))
        self._check_position(position)
        return (*position, *pose[3:])

    def _plan_move(self, index: int, start: Array, reference: Array) -> Steps[Move]:
        waypoint = self._waypoints[index]
        if not waypoint.is_cartesian:
            goal = self._resolve_joints(index, reference)
            if not waypoint.linear:
                return (yield from self._plan_joint_move(index, start, goal))
            path = yield from self._solve_line(start, tuple(self._kinematics.compute_pose(goal).tolist()), goal)
            return (yield from self._create_move(index, path))
        pose = self._resolve_pose(index, reference)
        if waypoint.linear:
            return (yield from self._plan_linear_move(index, start, pose))
        nearest = self._kinematics.solve_pose(pose, start, _IK_ITERATIONS)
        if nearest is not None and np.abs(nearest - start).max() < _NEAR_DISTANCE:
            try:
                self._filter_by_orientation(index, pose, [nearest])
                return (yield from self._plan_joint_move(index, start, nearest))
            except InputError:
                pass  # The search includes this solution, and reports its error if no other is possible.
        errors = []
        for goal in (yield from self._search_solutions(index, pose, start)):
            try:
                return (yield from self._plan_joint_move(index, start, goal))
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def _plan_linear_move(self, index: int, start: Array, pose: PoseTuple) -> Steps[Move]:
        try:
            path = yield from self._solve_line(start, pose)
        except InputError as error:
            start_axis = p.rotate(p.orientation(self._kinematics.compute_pose(start)), p.Z)
            if p.dot(start_axis, p.rotate(p.orientation(pose), p.Z)) > cos(_MIN_FREE_TILT):
                raise
            # A move that tilts the tool this far has no orientation to keep, so the wrist may take another route.
            for goal in (yield from self._search_solutions(index, pose, start)):
                with suppress(InputError):
                    path = yield from self._solve_line(start, pose, goal, keeps_rotation_axis=False)
                    move = yield from self._create_move(index, path)
                    self._warn(
                        f"waypoint {index + 1}: the tip follows the line, but the tool cannot turn about one axis"
                    )
                    return move
            raise error from None
        self._filter_by_orientation(index, pose, [path[-1]])
        return (yield from self._create_move(index, path))

    def _search_solutions(self, index: int, pose: PoseTuple, start: Array) -> Steps[list[Array]]:
        """Return the distinct solutions for `pose`, the nearest to `start` first."""
        kinematics = self._kinematics
        lower = np.maximum(kinematics.lower, start - pi)
        upper = np.minimum(kinematics.upper, start + pi)
        solutions = {}
        for seed_index, seed in enumerate([start, *(lower + (upper - lower) * self._seed_fractions)]):
            if seed_index % _SEEDS_PER_STEP == 0:
                yield
            joints = kinematics.solve_pose(pose, seed, _IK_ITERATIONS)
            if joints is not None:
                # The iteration can end a whole turn from the equivalent position that is nearest to `start`.
                wrapped = joints - tau * np.round((joints - start) / tau) * self._is_revolute
                wrapped = np.where((kinematics.lower <= wrapped) & (wrapped <= kinematics.upper), wrapped, joints)
                joints = kinematics.solve_pose(pose, wrapped, _IK_ITERATIONS)
            if joints is not None:
                solutions[tuple(np.round(joints, 2))] = joints
        if not solutions:
            condition = "with that orientation and " if self._has_full_pose else ""
            raise InputError(f"{_format_position(pose)} is out of reach, {condition}within the joint limits.")
        ordered = sorted(solutions.values(), key=lambda joints: float(np.linalg.norm(joints - start)))
        return self._filter_by_orientation(index, pose, ordered)[:_MAX_BRANCH_COUNT]

    def _filter_by_orientation(self, index: int, pose: PoseTuple, solutions: list[Array]) -> list[Array]:
        """Return the `solutions` that have the orientation which the waypoint requires. At least one must."""
        if self._has_full_pose or self._waypoints[index].pose is None:
            return solutions
        angles = [Line(self._kinematics.compute_pose(joints).tolist(), pose).angle for joints in solutions]
        if min(angles) > _MAX_ORIENTATION_ERROR:
            raise InputError(
                f"the arm's {len(self._is_revolute)} joints miss the orientation of `pose` by "
                f"{degrees(min(angles)):.0f} degrees. Give `position` instead."
            )
        return [joints for joints, angle in zip(solutions, angles, strict=True) if angle <= _MAX_ORIENTATION_ERROR]

    def _solve_line(
        self, start: Array, goal_pose: PoseTuple, goal: Array | None = None, *, keeps_rotation_axis: bool = True
    ) -> Steps[Array]:
        """Return a continuous joint path along the line from `start` to `goal_pose`, which ends at `goal` if given.

        Without `keeps_rotation_axis` only the position follows the line, with the joints heading for `goal`.
        """
        line = Line(self._kinematics.compute_pose(start).tolist(), goal_pose)
        step_count = max(ceil(line.length / _LINE_SPACING), ceil(line.angle / _ANGLE_SPACING), 1)
        if goal is not None:
            step_count = max(step_count, ceil(np.abs(goal - start).max() / _JOINT_SPACING))
        path = np.tile(start, (step_count + 1, 1))
        for step in range(1, step_count + 1):
            if step % _POINTS_PER_STEP == 0:
                yield
            previous = path[step - 1]
            pose = line.interpolate_pose(step / step_count)
            seed = previous
            if goal is not None and (len(start) > FULL_POSE_JOINTS or not keeps_rotation_axis):
                # A seed that leads to `goal` spreads the motion of a redundant joint over the line.
                seed = previous + (goal - previous) / (step_count + 1 - step)
            if keeps_rotation_axis:
                joints = self._kinematics.solve_pose(pose, seed, _IK_ITERATIONS)
            else:
                joints = self._solve_position(p.head(pose), seed)
            if joints is None or np.abs(joints - previous).max() > _MAX_JOINT_STEP:
                raise InputError(f"the line {self._describe_line_failure(pose, previous)}")
            path[step] = joints
        if goal is not None:
            if np.abs(goal - path[-1]).max() > _JOINT_SPACING:
                raise InputError("the line ends in another configuration than `joints`. Remove `linear`.")
            path[-1] = goal
        return path

    def _solve_position(self, position: p.Vec, seed: Array) -> Array | None:
        """Return the joint positions near `seed` that put the tip at `position` in any orientation, or None."""
        kinematics = self._kinematics
        joints: Array = np.clip(seed, kinematics.lower, kinematics.upper)
        for _ in range(_POSITION_ITERATIONS):
            error = position - kinematics.compute_pose(joints)[:3]
            if np.abs(error).max() < 1e-6:
                return joints
            jacobian = kinematics.compute_jacobian(joints)[:3]
            step = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + 1e-8 * np.eye(3), error)
            joints = np.clip(joints + step, kinematics.lower, kinematics.upper)
        return None

    def _describe_line_failure(self, pose: PoseTuple, previous: Array) -> str:
        kinematics = self._kinematics
        location = f"at {_format_position(pose)}"
        joints = kinematics.solve_pose(pose, previous, _IK_ITERATIONS, is_bounded=False)
        if joints is None:
            return f"goes out of reach {location}."
        steps = np.abs(joints - previous)
        excess = np.maximum(kinematics.lower - joints, joints - kinematics.upper)
        if steps.max() <= _MAX_JOINT_STEP and excess.max() > 0:
            joint = self._model.chain.joints[excess.argmax()]
            return f"takes {joint.name} outside {joint.lower:.3f} to {joint.upper:.3f} {joint.unit} {location}."
        return (
            f"passes a singularity {location}, where {self._model.chain.joint_names[steps.argmax()]} would jump. "
            "Remove `linear`, or add a waypoint."
        )

    def _plan_joint_move(self, index: int, start: Array, goal: Array) -> Steps[Move]:
        point_count = max(ceil(np.abs(goal - start).max() / _JOINT_SPACING), 1) + 1
        return (yield from self._create_move(index, np.linspace(start, goal, point_count)))

    def _create_move(self, index: int, path: Array) -> Steps[Move]:
        """Check `path` against the tip's limits and for collisions, and give it a time profile if it needs one."""
        poses = np.empty((len(path), 7))
        poses[0] = self._kinematics.compute_pose(path[0])
        for first in range(0, len(path) - 1, _POINTS_PER_STEP):
            yield
            section = path[first : first + _POINTS_PER_STEP + 1]
            for row in range(first + 1, first + len(section)):
                poses[row] = self._kinematics.compute_pose(path[row])
                self._check_pose(poses[row])
            if self._checker is not None and (collision := self._checker.find_collision(section)):
                overlaps = self._checker.list_overlaps(path[-1])
                raise InputError(f"{overlaps[0]} there." if overlaps else f"{collision} on the way there.")
        waypoint = self._waypoints[index]
        speed = waypoint.speed or self._speed or (_DEFAULT_LINEAR_SPEED if waypoint.linear else None)
        if speed is not None:
            return Move.create_timed(path, poses, self._model.limits, speed)
        return Move(path)

    def _compute_reach(self) -> float:
        """Return an upper bound on the tip's distance from the base's origin, m."""
        chain = self._model.chain
        reach = p.norm(p.head(compose_poses(chain.flange, self._model.tool)))
        for segment in chain.segments:
            reach += p.norm(p.head(segment.origin))
            if segment.is_prismatic:
                joint = chain.joints[segment.joint_index]
                reach += max(abs(limit * segment.multiplier + segment.offset) for limit in (joint.lower, joint.upper))
        return reach

    def _check_position(self, position: Sequence[float] | Array) -> None:
        if p.norm(p.head(position)) > self._reach + 1e-6:
            raise InputError(f"{_format_position(position)} is out of reach: the links add up to {self._reach:.3f} m.")
        corners = self._model.limits.workspace or ((-inf,) * 3, (inf,) * 3)
        for axis, lowest, highest, value in zip("xyz", *corners, position[:3], strict=True):
            if not lowest <= value <= highest:
                raise InputError(
                    f"the tip would leave the `workspace` at {axis} = {value:.3f} m ({lowest:g} to {highest:g} m)."
                )

    def _check_pose(self, pose: Array) -> None:
        limits = self._model.limits
        self._check_position(pose.tolist())
        if self._initial_pose is not None and min(limits.travel, limits.turn) < inf:
            line = Line(self._initial_pose.tolist(), pose.tolist())
            if line.length > limits.travel:
                raise InputError(f"the tip would go further from its start than `max_travel`, {limits.travel:g} m.")
            if line.angle > limits.turn:
                raise InputError(f"the tool would turn further from its start than `max_turn`, {limits.turn:g} rad.")
