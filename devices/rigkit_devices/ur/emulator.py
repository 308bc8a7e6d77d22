"""An emulated UR controller with its arm, which runs the control program of ur-rtde."""

from collections.abc import Iterable
from math import pi

import numpy as np

import rigkit
from rigkit import Array, Emulator, InputError
from rigkit.kit import pose as p
from rigkit.lowlevel import ComponentContext, ComponentHost, create_component
from rigkit_devices.arm.calibration import read_calibration
from rigkit_devices.robot import RobotSettings
from rigkit_devices.robot.universal_robots import UR_MODELS
from rigkit_devices.sim.arm import SimArm
from rigkit_devices.ur import rtde
from rigkit_devices.ur.controller import ControllerEmulator
from rigkit_devices.ur.driver import UR
from rigkit_devices.ur.motion import ServoMotion
from rigkit_devices.ur.program import Program

_RAW_BIAS = (24_800.0, 25_100.0, 23_900.0, 410.0, -260.0, 95.0)
"""An e-Series sensor's raw reading is far from zero."""
_SLIDER_FAULT_FRACTION = 0.25
_DEFAULT_FULL_SPEED = 0.1
"""The tip speed that the slider scales, m/s."""


class UREmulator(ControllerEmulator):
    """Servo dynamics are the simulated arm's. A protective stop, injected or from the watchdog, is permanent."""

    faults = (*Emulator.faults, "protective_stop", "speed_slider", "stuck", "saturate", "scale")
    device: SimArm
    _sensor_host: ComponentHost | None = None

    def __init__(self, settings: UR.Settings, device: rigkit.Component | None) -> None:
        if not isinstance(device, SimArm) or device.settings.model not in UR_MODELS:
            raise InputError("the simulated arm that it replaces must be a `sim.arm` with a UR's `model`")
        super().__init__(settings, device, device.settings.model)
        self.speed_slider = 1.0
        """The pendant's slider, reported as `target_speed_fraction`."""
        self.speed_scaling = 1.0
        """The factor by which the robot's safety limits slow a running program."""

    @classmethod
    def simulated(cls, settings: UR.Settings) -> dict[str, object]:
        names = {*RobotSettings.model_fields, "tool", "tool_rotation", "base_pose", "table"}
        shared_settings = settings.model_dump(mode="json", include=names, exclude_defaults=True)
        payload = read_calibration(settings.calibration).payload
        gravity = (payload and payload.gravity) or settings.gravity
        return {"use": "sim.arm", **shared_settings} | ({"gravity": gravity} if gravity else {})

    def open(self) -> dict[str, str]:
        full_speed = max(self.settings.max_speed or _DEFAULT_FULL_SPEED, self.settings.back_off_speed)
        self.motion = ServoMotion(self.device, full_speed)
        self.program = Program(self.motion, self._enter_protective_stop)
        if self.device.world is not None:
            self._open_sensor()
        return super().open()

    def _open_sensor(self) -> None:
        arm = self.device.settings
        mount = {"tip": arm.true_tool or arm.tool, "rotation": arm.tool_rotation, "bias": _RAW_BIAS}
        sensor = create_component("sim.force_torque", mount)
        sensor.world = self.device.world
        self._sensor_host = ComponentHost(sensor, ComponentContext(self.name, self.device.period, realtime=True))
        self._sensor_host.open()
        self._sensor_host.reset(int(self.rng.integers(2**63)))

    def step(self, now: float, sample: dict[str, Array] | None) -> None:
        self.serve_requests(now)
        if self.fault == "protective_stop" and not self.protective_stop:
            self._enter_protective_stop()
            self.motion.begin_stop(now)
        if sample is None:
            return
        # In a protective stop the program may still be reported as playing, and commands are accepted.
        if not self.protective_stop:
            self.program.run_cycle(now)
        self.motion.advance(now, sample["joints"], self._get_slider_fraction() * self.speed_scaling)
        self.is_under_control = self.motion.is_active and self.has_rtde_client
        self.send_outputs(now, self._get_outputs(now, sample))

    def start_program(self, now: float) -> None:
        self.program.stop(now, "replaced")
        self.program.start_script()

    def stop_program(self, now: float) -> None:
        self.program.stop(now, "dashboard")

    def apply_inputs(self, now: float, values: dict[str, float]) -> None:
        super().apply_inputs(now, values)
        # The watchdog observes this register alone, so a client that sets digital outputs does not feed it.
        if "input_int_register_0" in values:
            self.program.write_registers(now, values)

    def _enter_protective_stop(self) -> None:
        self.protective_stop = True

    def _get_slider_fraction(self) -> float:
        return _SLIDER_FAULT_FRACTION if self.fault == "speed_slider" else self.speed_slider

    def _get_outputs(self, now: float, sample: dict[str, Array]) -> dict[str, Iterable[float]]:
        pose = sample["pose"]
        is_playing = self.program.state == rtde.PLAYING
        rotation_vector = np.array(p.turn_between((0.0, 0.0, 0.0, 1.0), p.orientation(pose)))
        # Near an angle of pi, a robot reports either of the two rotation vectors.
        angle = p.norm(p.head(rotation_vector))
        if angle > 3 and int(now / self.device.period) % 2:
            rotation_vector *= 1 - 2 * pi / angle
        # Only a CB3, which has no sensor, runs without a world.
        wrench = self._sensor_host.call_role(rigkit.Sensor, now, "run", {}) if self._sensor_host else np.zeros(6)
        return {
            "actual_q": sample["joints"],
            "actual_TCP_pose": [*pose[:3], *rotation_vector],
            "ft_raw_wrench": self.distort_wrench(wrench),
            "speed_scaling": [self.speed_scaling if is_playing else 0.0],
            "target_speed_fraction": [self._get_slider_fraction()],
            "robot_status_bits": [self.is_powered | is_playing << 1],
            "runtime_state": [self.program.state],
            "output_int_register_0": [self.program.status_register],
        }

    def close(self) -> None:
        super().close()
        if self._sensor_host is not None:
            self._sensor_host.close()
