"""A position-controlled arm whose joints follow their commands with a delay, a first-order lag and speed limits."""

from collections.abc import Sequence
from functools import partial
from math import exp
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from rigkit import Array, InputError
from rigkit.kit import pose as p
from rigkit.kit.kernels import Struct, compile_kernel, kernel, make_struct
from rigkit.kit.quantities import Position, RotationVector, ToolPosition
from rigkit_devices.arm import CollisionChecker, JointArm
from rigkit_devices.arm.gravity import STANDARD_GRAVITY, Gravity
from rigkit_devices.robot.kinematics import solve_forward
from rigkit_devices.robot.model import IDENTITY, MAX_JOINTS, PoseTuple, compose_poses, invert_pose, transform_pose
from rigkit_devices.robot.universal_robots import UR_MODELS
from rigkit_devices.sim.mounting import compute_base_pose, find_ur_joints
from rigkit_devices.sim.patient import Patient

MAX_DELAY = 50
DOWN = (1.0, 0.0, 0.0, 0.0)
_DEFAULT_MODEL = "ur3"
_PROBE = (0.0, 0.0, 0.1875)
_DEFAULT_START = (0.31, 0.0, 0.145)


@kernel
def _advance_joints(state: Struct, command: Array, joints: Array, tool: Array, dt: float) -> None:
    """Advance one tick: apply the command from `delay` ticks ago through a first-order lag and the speed limits.

    `joints` is updated in place, and `tool` receives the true pose in the world frame.
    """
    servo = state[0]
    chain = servo.chain
    buffer_size = int(servo.delay) + 1
    write_index = int(servo.cursor)
    servo.cursor = read_index = (write_index + 1) % buffer_size
    lag_gain = 1 - exp(-dt / servo.lag) if servo.lag > 0 else 1.0
    for i in range(len(command)):
        servo.delay_line[write_index, i] = command[i]
        max_step = chain.speed[i] * dt
        joints[i] += min(max((servo.delay_line[read_index, i] - joints[i]) * lag_gain, -max_step), max_step)
    position, orientation = solve_forward(chain, joints)
    p.store(servo.reported_pose, position, orientation)
    origin = p.head(servo.base_pose)
    to_world = p.orientation(servo.base_pose)
    position = p.add(position, p.rotate(orientation, p.head(servo.tool_error)))
    p.store(tool, p.add(origin, p.rotate(to_world, position)), p.compose(to_world, orientation))
    segment_count = int(chain.segment_count)
    for i in range(segment_count + 1):
        position, orientation = transform_pose(origin, to_world, chain.frames[i])
        p.store(servo.frames[i], position, p.rotate(orientation, p.head(chain.axis[i]) if i < segment_count else p.Z))


class SimArm(JointArm):
    """A rigid arm, which contact does not deflect. By default a UR3. In a `sim.patient` world it holds the probe."""

    class Settings(JointArm.Settings):
        tool: ToolPosition | None = None
        """The tool's tip in the flange's frame, m. By default a probe on an FT300 for a UR or `dh`, or else zero."""
        true_tool: ToolPosition | None = None
        """The tip's true position, if not `tool`. The reported pose ignores it, and calibration should find it."""
        true_gravity: Gravity | None = None
        """The true gravity in the base frame, if not `gravity`. It tilts the base without the arm's knowledge."""
        start: Position | None = None
        """Where the tip starts, m in the world frame. For a UR's `model`, by default 0.31 m along x and 0.145 m up."""
        start_rotation: RotationVector = (0.0, 0.0, 0.0)
        """The tool's initial orientation, as a rotation vector in rad about its own axes from straight down."""
        joints: list[Annotated[float, Field(ge=-20, le=20)]] | None = None
        """The joint positions to start at, rad or m, in place of `start`. By default the description's, or zeros."""
        delay: int = Field(3, ge=0, le=MAX_DELAY)
        """Ticks before a command reaches the joints."""
        lag: float = Field(0.02, ge=0, le=0.5)
        """The servo's time constant, s."""

        @model_validator(mode="after")
        def _validate_start(self) -> Self:
            if self.joints is not None and (self.start is not None or any(self.start_rotation)):
                raise ValueError("give either `joints` or `start`, not both")
            return self

    settings: Settings
    real = False
    world_type = Patient
    requires_world = False
    world: Patient | None

    def __init__(self, settings: Settings) -> None:
        has_file = settings.urdf is not None or settings.mjcf is not None
        model = settings.model or (None if has_file or settings.dh else _DEFAULT_MODEL)
        self._is_ur = model in UR_MODELS and not (has_file or settings.dh)
        tool = settings.tool or (_PROBE if self._is_ur or settings.dh else (0.0, 0.0, 0.0))
        super().__init__(settings.model_copy(update={"model": model, "tool": tool}))
        self.stop_deadline += 5 * settings.lag
        if self.model.base_pose is not None and self.model.base_pose != IDENTITY:
            self.notes = self.notes | {"base_position": self.model.base_pose[:3]}
        if self.model.start is not None:
            self._check_start_joints(self.model.start)

    def get_base_pose(self) -> PoseTuple | None:
        settings = self.settings
        if settings.base_pose is not None and settings.true_gravity is None:
            return super().get_base_pose()
        position = None if settings.base_pose is None else p.head(settings.base_pose)
        return compute_base_pose(settings.true_gravity or settings.gravity or STANDARD_GRAVITY, position)

    def get_start_joints(self) -> Sequence[float] | None:
        if self.settings.joints is None and (self._is_ur or self.settings.start is not None):
            return None
        return self.settings.joints if self.settings.joints is not None else self._get_home_joints()

    def _get_home_joints(self) -> Sequence[float]:
        joints = self.robot.chain.joints
        zeros = [0.0 if joint.lower <= 0 <= joint.upper else (joint.lower + joint.upper) / 2 for joint in joints]
        return self.robot.home or zeros

    def _check_start_joints(self, positions: Sequence[float]) -> None:
        chain = self.model.chain
        if len(positions) != len(chain.joints):
            names = ", ".join(chain.joint_names)
            raise InputError(f"`joints` has {len(positions)} values, and needs {len(chain.joints)}: {names}.")
        for joint, position in zip(chain.joints, positions, strict=True):
            if not joint.lower <= position <= joint.upper:
                limits = f"{joint.lower:.3f} to {joint.upper:.3f} {joint.unit}"
                raise InputError(f"{joint.name} would start at {position:.3f} {joint.unit}, outside {limits}.")

    def open(self) -> None:
        self._start = np.array(self.model.start or self._solve_start())

    def _solve_start(self) -> list[float]:
        position = self.settings.start or _DEFAULT_START
        pose = (*position, *p.compose(DOWN, p.from_rotation_vector(self.settings.start_rotation)))
        base_pose = self.model.base_pose or IDENTITY
        kinematics = self.model.create_kinematics()
        if self._is_ur:
            joints = find_ur_joints(kinematics, base_pose, pose)
        else:
            pose_in_base = compose_poses(invert_pose(base_pose), pose)
            joints = next(iter(kinematics.list_solutions(pose_in_base, self._get_home_joints())), None)
        if joints is None:
            hint = "" if base_pose == IDENTITY else " Change `start` or `base_pose`."
            raise InputError(
                f"the {self.robot.name} cannot reach its `start`, {list(position)} m, with that rotation.{hint}"
            )
        self._check_start_joints(joints.tolist())
        return list(joints.tolist())

    def reset(self, seed: int) -> None:
        super().reset(seed)
        settings = self.settings
        assert settings.tool is not None
        self._servo_state = state = make_struct(
            chain=self.motion.kinematics.struct,
            delay_line=np.zeros((MAX_DELAY + 1, MAX_JOINTS)),
            frames=np.zeros((MAX_JOINTS + 1, 6)),
            delay=settings.delay,
            lag=settings.lag,
            cursor=0,
            base_pose=self.model.base_pose or IDENTITY,
            reported_pose=np.zeros(7),
            tool_error=p.rotate(
                p.inverse(p.from_rotation_vector(settings.tool_rotation)),
                p.sub(settings.true_tool or settings.tool, settings.tool),
            ),
        )
        self._reported_pose: Array = state.reported_pose[0]
        self._joints = joints = self.motion.measured_joints
        self._delay_line = state.delay_line[0, :, : len(joints)]
        joints[:] = self._delay_line[:] = self._start
        self._command = command = self._start.copy()
        self._time = 0.0
        self.true_pose = tool = np.zeros(7) if self.world is None else self.world.tool
        """The tool's pose in the world frame, for emulators and tests."""
        advance_joints = compile_kernel(_advance_joints, state, command, joints, tool, 0.0)
        self._advance = partial(advance_joints, state, command, joints, tool)
        if self.world is not None:
            self._enter_world(self.world)
        # Other arms may not have been reset yet, so they are left out.
        checker = CollisionChecker(self.model) if self.peers else self.motion.checker
        if overlaps := checker.list_overlaps(self._start):
            raise InputError(f"at the start, {overlaps[0]}. Change `joints` or `start`, or the `table`.")

    def _enter_world(self, world: Patient) -> None:
        if world.movers:
            raise InputError(f"{world.name} has one probe, and another arm already holds it.")
        world.links = self._servo_state.frames[0, : len(self.model.chain.segments) + 1]
        world.movers.append(self._advance)
        clearance = world.advance(0.0)["clearance"]
        if clearance < 0:
            raise InputError(
                f"the probe would start {-clearance * 1000:.0f} mm inside {world.name}, where a force sensor cannot be "
                "zeroed. Raise its `start`."
            )

    def read_joints(self, now: float) -> Array:
        if self.world is None:
            self._advance(now - self._time)
            self._time = now
        return self._joints

    def state(self, now: float) -> tuple[Array, Array]:
        # The servo's kernel has already stored the measured joints and computed the pose.
        return self._reported_pose, self.read_joints(now)

    def send_joints(self, now: float, joints: Sequence[float] | Array) -> None:
        self._command[:] = joints

    def halt(self) -> None:
        self._command[:] = self._delay_line[:] = self._joints
