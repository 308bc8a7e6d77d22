"""Six-axis admittance: the difference between the measured and the desired wrench becomes motion."""

from math import hypot, inf
from typing import Annotated, Literal, get_args

import numpy as np
from pydantic import Field

import rigkit
from rigkit import Array, Input, InputError, Output, Policy, SafetyStop, Twist, Wrench
from rigkit.kit import pose as p
from rigkit.kit.kernels import Struct, compile_kernel, kernel, make_readonly_array, make_struct
from rigkit.kit.port_names import ACTIVE_INPUT
from rigkit.kit.quantities import PoseValue
from rigkit_devices.arm.gravity import get_gravity
from rigkit_plugins.control import force_law, force_monitor
from rigkit_plugins.control.force_law import (
    FollowSettings,
    compute_speed,
    detect_contact,
    limit_angular_speed,
    release_contact,
)
from rigkit_plugins.control.force_monitor import HEALTHY, check_force_control, reset_force_monitor
from rigkit_plugins.control.ports import CONTROLLED_CONTACT, POSE, get_force_limit, get_note
from rigkit_plugins.control.stiffness import create_stiffness_estimator
from rigkit_plugins.control.travel import Travel

Axis = Literal["x", "y", "z", "rx", "ry", "rz"]
_ZERO = make_readonly_array(0, 0, 0, 0, 0, 0)
_NOISE_LEVER = 0.6
"""The torque at the tip that noise can explain, for each newton of force noise, m."""
_ERROR_TOLERANCE = {"follow": 0.3, "fixed": 0.6}
"""The mean force error that stops a run, as a fraction of the set point. `fixed` lags a moving surface."""


@kernel
def _compute_twist(struct: Struct, wrench: Array, pose: Array, desired: Array, motion: Array, dt: float) -> int:
    """Fill `twist`, and return the result of `check_force_control`."""
    state = struct[0]
    setpoint = state.setpoint - desired[2]
    tool_axis = p.rotate(p.orientation(pose), p.Z)
    advance = p.dot(p.sub(p.head(pose), p.head(state.position)), tool_axis) * state.has_position
    state.has_position = 1.0
    for i in range(3):
        state.position[i] = pose[i]
    detect_contact(state.contact, wrench, setpoint)
    is_pressing = state.is_compliant[2] > 0 and setpoint > 0
    is_following = is_pressing and state.uses_follow_law > 0
    for i in range(6):
        if i == 2 and is_following:
            speed = compute_speed(state.law, state.contact, state.estimator, setpoint, state.twist[2], advance, dt)
            state.velocity[i] = speed if state.contact.is_touching else min(speed, setpoint / state.damping[2])
        elif state.is_compliant[i]:
            measured = wrench[i]
            if (
                i >= 3
                and is_following
                and not state.contact.is_touching
                and abs(measured) < _NOISE_LEVER * state.contact.noise
            ):
                measured = 0.0  # Over a long descent, the error of the sensor's zero would rotate the tool.
            # M a + B v + K x = measured - desired, by a backward Euler step, which is stable for any constants.
            net_force = measured - (-setpoint if i == 2 else desired[i]) - state.stiffness[i] * state.displacement[i]
            inertia = state.mass[i] + dt * (state.damping[i] + dt * state.stiffness[i])
            state.velocity[i] = (state.mass[i] * state.velocity[i] + net_force * dt) / inertia
    angular_velocity = p.clamp_length(p.tail(state.velocity), limit_angular_speed(state.law, state.max_spin))
    p.store(state.velocity, p.clamp_length(p.head(state.velocity), state.max_speed), angular_velocity)
    for i in range(6):
        state.displacement[i] += state.velocity[i] * dt
        state.twist[i] = state.velocity[i] + motion[i]
    if not is_following:
        release_contact(state.law, state.contact, state.estimator, state.twist[2], dt)
    # With a virtual spring, the force settles away from the set point by design.
    setpoint -= 0.0 if is_following else state.stiffness[2] * state.displacement[2]
    if not is_pressing or setpoint <= 0:
        reset_force_monitor(state.monitor)
        return HEALTHY
    return check_force_control(state.monitor, state.contact, wrench, setpoint, state.estimator, advance, dt)


class Admittance(Policy):
    """Converts the error of the contact wrench to a twist of the tool.

    On each compliant axis, mass x acceleration + damping x velocity + stiffness x displacement = measured - desired.
    With `law: follow` the tool's own axis has an integrating law while it presses, which adapts to the surface's
    stiffness and tracks breathing. While `active` is false its twist is zero, and it restarts when that becomes true.
    """

    class Settings(rigkit.Settings):
        force: float = Field(10.0, ge=0, le=100)
        """The set point of the pressing force along the tool's axis, N."""
        max_descent: Annotated[float, rigkit.Restriction] = Field(0.12, gt=0, le=1)
        """The longest descent without contact, m. The run stops beyond it."""
        min_stiffness: float = Field(200.0, ge=0, le=100_000)
        """The softest surface that is plausible, N/m. A weaker response to displacement stops the run."""
        start: PoseValue | None = None
        """A pose to travel to first, at 2 cm/s and without contact. Give `sweep` its level x and y as `origin`."""
        law: Literal["follow", "fixed"] = "follow"
        """For the tool's axis. `fixed` is plain admittance, whose force error is damping x the surface's speed."""
        axes: list[Axis] = ["z", "rx", "ry"]
        """The tool's compliant axes. The others follow only the input `motion`."""
        mass: float = Field(5.0, ge=0, le=500)
        """The virtual mass, kg."""
        damping: float = Field(333.0, ge=10, le=10_000)
        """The linear damping, N s/m."""
        stiffness: float = Field(0.0, ge=0, le=20_000)
        """The stiffness of a virtual spring towards the initial position, N/m."""
        inertia: float = Field(0.02, ge=0, le=50)
        """The virtual moment of inertia, kg m^2."""
        rotary_damping: float = Field(1.0, ge=0.05, le=500)
        """The angular damping, N m s/rad."""
        rotary_stiffness: float = Field(0.0, ge=0, le=500)
        """The stiffness of a virtual spring towards the initial orientation, N m/rad."""
        max_speed: Annotated[float, rigkit.Restriction] = Field(0.1, gt=0, le=0.5)
        """The maximum linear speed, m/s."""
        max_spin: Annotated[float, rigkit.Restriction] = Field(0.5, gt=0, le=3.2)
        """The maximum angular speed, rad/s."""
        follow: FollowSettings = FollowSettings()
        """The tuning of `law: follow`."""

    settings: Settings
    inputs = {
        "wrench": CONTROLLED_CONTACT,
        "pose": POSE,
        "desired": Input(Wrench, "A wrench set point, added to `force`", frame="tool", optional=True),
        "motion": Input(Twist, "A motion to add, such as a path's", frame="tool", optional=True),
        "active": ACTIVE_INPUT,
    }
    outputs = {"twist": Output(Twist, "Commanded motion of the tip", frame="tool")}

    def check_wiring(self) -> None:
        settings = self.settings
        limit = get_force_limit(self)
        source = self.input_sources.get("desired")
        for desired in [_ZERO, *(source.notes.get("constant_wrenches", ()) if source else ())]:
            force = (desired[0], desired[1], desired[2] - settings.force)
            setpoint = hypot(*(value for value, axis in zip(force, "xyz", strict=True) if axis in settings.axes))
            if setpoint >= limit:
                cause = "" if desired is _ZERO else f" and desired={list(desired)}"
                raise InputError(
                    f"with force={settings.force:g}{cause}, the set point of {setpoint:g} N is not below the force "
                    f"limit of {limit:g} N on its input `wrench`. Lower the set point."
                )

    def reset(self, seed: int) -> None:
        settings = self.settings
        max_speed = min(settings.max_speed, get_note(self, "max_speed", inf))
        latency = get_note(self, "latency", 0.0)
        slowdown = force_law.compute_slowdown(latency)
        self._state = make_struct(
            **dict.fromkeys(("velocity", "displacement", "twist"), np.zeros(6)),
            position=np.zeros(3),
            has_position=False,
            setpoint=settings.force,
            uses_follow_law=settings.law == "follow",
            is_compliant=[axis in settings.axes for axis in get_args(Axis)],
            mass=np.repeat([settings.mass, settings.inertia], 3),
            damping=np.repeat([settings.damping, settings.rotary_damping], 3),
            stiffness=np.repeat([settings.stiffness, settings.rotary_stiffness], 3),
            max_speed=settings.max_speed,
            max_spin=settings.max_spin,
            contact=force_law.create_contact_detector(self.period),
            law=force_law.create_force_law(settings.follow, self.period, latency, max_speed),
            estimator=create_stiffness_estimator(settings.follow.dither * slowdown**0.75),
            monitor=force_monitor.create_force_monitor(
                settings.max_descent,
                settings.min_stiffness,
                get_force_limit(self),
                _ERROR_TOLERANCE[settings.law] * slowdown**0.3,
            ),
        )
        self._twist: Array = self._state.twist[0]
        self._compute_twist = compile_kernel(_compute_twist, self._state, *[_ZERO] * 4, 0.0)
        self._initial_state = self._state.copy()
        self._restart_control()

    def _restart_control(self) -> None:
        start = self.settings.start
        self._state[:] = self._initial_state
        self._travel = None if start is None else Travel(start, self.period, get_gravity(self))
        self._is_idle = False

    def act(
        self, wrench: Array, pose: Array, desired: Array | None, motion: Array | None, active: bool | None = None
    ) -> Array:
        if active is False:
            self._is_idle = True
            return _ZERO
        if self._is_idle:
            self._restart_control()
        if self._travel is not None:
            twist = self._travel.twist(wrench, pose)
            if twist is not None:
                return twist
            self._travel = None
        desired = _ZERO if desired is None else desired
        motion = _ZERO if motion is None else motion
        failure = self._compute_twist(self._state, wrench, pose, desired, motion, self.period)
        if failure != HEALTHY:
            source = self.input_sources.get("wrench")
            sensor = source.origin if source else "the sensor"
            raise SafetyStop(force_monitor.format_failure(failure, self._state.monitor, sensor))
        return self._twist
