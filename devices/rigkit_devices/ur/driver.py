"""A Universal Robots arm. It is commanded in joint angles, so the controller's own tool setting plays no part."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np
from pydantic import Field

import rigkit
from rigkit import Array, Fault, InputError, Output, SafetyStop, Sample, Wrench
from rigkit.kit import network
from rigkit.kit.optional_dependencies import require_extra
from rigkit.lowlevel import ServiceClient
from rigkit_devices.arm import JointArm
from rigkit_devices.robot.universal_robots import JOINT_NAMES, UR_MODELS, UrModel, is_cb3, is_g_series
from rigkit_devices.ur import dashboard, speed
from rigkit_devices.ur.messages import (
    BackOffLimits,
    HaltResult,
    Notification,
    RobotState,
    RtdeError,
    ServoCommand,
    Slowdown,
    Takeover,
    WorkerFailure,
)
from rigkit_devices.ur.rtde_worker import HALT_TIMEOUT, MAX_DATA_AGE, RtdeWorker, WorkerConfig

_REQUEST_TIMEOUT = 120.0
"""Seconds. The worker has shorter timeouts of its own. This one allows for a first run, which compiles the kernels."""
_UNVERIFIED_STOP_HINT = "Check where the tool is"


class UR(JointArm):
    """CB3 at 125 Hz, or e-Series at 500 Hz with the output `wrench` from its own sensor.

    Its pose comes from the joint angles. Without `kinematics` it is nominal, and 1 to 2 mm from the pendant's.
    """

    class Settings(JointArm.Settings):
        host: network.Host
        """The robot's address."""
        model: UrModel
        """The arm's model. A robot of another model is refused."""
        lookahead: float = Field(0.03, ge=0.03, le=0.2)
        """The lookahead time of the robot's servo, s. A longer one is smoother, and tracks breathing less well."""
        gain: float = Field(1000.0, ge=100, le=2000)
        """The proportional gain of the robot's servo. Lower it if the arm vibrates."""
        command_timeout: float = Field(0.1, ge=0.02, le=2)
        """Seconds without a command after which the driver backs off by itself. At least three periods."""
        watchdog: float = Field(0.1, ge=0.05, le=1)
        """Seconds without a message from the driver after which the robot stops by itself."""

    settings: Settings
    _client: ServiceClient[RtdeWorker] | None = None
    _failure: Fault | None = None

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if is_g_series(settings.model):
            raise InputError(
                f"the {settings.model} runs PolyScope X, which this driver does not support. `sim.arm` can simulate it."
            )
        if len(self.model.chain.joints) != len(JOINT_NAMES):
            raise InputError(f"a UR has 6 joints, and its description has {', '.join(self.model.chain.joint_names)}.")
        self._nominal_stop_deadline = self.stop_deadline
        self._back_off_duration = settings.back_off / settings.back_off_speed
        self._has_wrench = not is_cb3(settings.model)
        self.default_rate = self._rate = 500.0 if self._has_wrench else 125.0
        if self._has_wrench:
            self.outputs = self.outputs | {"wrench": Output(Wrench, "Raw reading at the flange", frame="sensor")}

    def open(self) -> None:
        wheels = "x86-64 Linux and Windows, and Apple silicon; elsewhere `pip install ur-rtde` builds it"
        require_extra("hardware", "rtde_control", wheels=wheels)
        settings = self.settings
        self._identity = identity = dashboard.read_identity(settings.host)
        if (
            is_cb3(identity.model) != is_cb3(settings.model)
            or UR_MODELS.get(identity.model) != UR_MODELS[settings.model]
        ):
            raise Fault(f"the robot is a {identity.model[:20]}, and `model` is {settings.model}")
        self._latest = rigkit.Latest()
        self._failure = None
        self._slowdown: Slowdown | None = None
        self._halt_result: HaltResult | None = None
        self._has_worker_taken_over = False
        self._has_sent_command = False
        self._is_stopping = False
        self._is_back_off_over = False
        self._is_failure_reported = False
        self._is_unreachable = False
        fields = {name: getattr(settings, name) for name in WorkerConfig._fields if name in type(settings).model_fields}
        fields |= {
            "arm_notes": self.model.to_notes(),
            "command_timeout": max(settings.command_timeout, 3 * self.period),
            "stop_deadline": self.stop_deadline,
        }
        config = WorkerConfig(**fields, rate=self._rate, has_wrench=self._has_wrench, period=self.period)
        self._client = ServiceClient(
            partial(RtdeWorker, config),
            on_event=self._handle_event,
            on_failure=self._handle_worker_exit,
            is_realtime=True,
            orphan_timeout=self._compute_stop_timeout(speed.MIN_FRACTION),
        )
        self._call_worker(RtdeWorker.connect)

    def _get_speed_fraction(self) -> float:
        return 1.0 if self._slowdown is None else self._slowdown.fraction

    def _compute_stop_timeout(self, speed_fraction: float) -> float:
        """Return the seconds that a back-off and the halt after it may take at `speed_fraction`."""
        extra_time = speed.compute_extra_time(self._back_off_duration, speed_fraction)
        return self._nominal_stop_deadline + extra_time + HALT_TIMEOUT

    def _handle_event(self, event: Notification) -> None:
        match event:
            case RobotState():
                self._latest.put((event.joints, event.wrench), event.acquisition_time)
            case Slowdown():
                self._slowdown = event
            case Takeover():
                self._has_worker_taken_over = True
            case HaltResult():
                self._halt_result = event
            case WorkerFailure():
                self._failure = self._failure or event.error

    def _handle_worker_exit(self, error: Exception) -> None:
        """Record a crash or an expired exit timer, unless the worker has already reported the cause of its exit."""
        self._failure = self._failure or Fault(f"ur-rtde crashed, or got no answer from the robot ({error})")

    def _call_worker(self, method: Callable[[RtdeWorker], None]) -> None:
        """Call `method` in the worker and wait for it. Raises the worker's first failure, as a Fault."""
        assert self._client is not None
        try:
            self._client.call(_REQUEST_TIMEOUT, method)
        except RtdeError as error:
            self._failure = error
            raise
        except Fault as error:
            raise self._failure or error from None

    def check(self) -> None:
        if not self._identity.is_remote_control:
            raise Fault("remote control is off. Choose Remote Control at the top right of the pendant")
        self._call_worker(RtdeWorker.check)

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self.stop_deadline = self._nominal_stop_deadline
        self._added_time = 0.0

    def engage(self) -> None:
        self._call_worker(RtdeWorker.engage)

    def read_joints(self, now: float) -> Sample | None:
        if self._failure is not None:
            self._is_failure_reported = True
            raise self._failure
        sample = self._latest.take(now)
        if sample is None:
            return None
        joints, self._wrench = sample.value
        self._last_sample_time = now
        return Sample(joints, sample.stamp)

    def read(self, now: float) -> Sample | None:
        sample = super().read(now)
        assert not isinstance(sample, dict)
        if sample is not None and self._has_wrench:
            sample.value["wrench"] = np.array(self._wrench)
        return sample

    def send_joints(self, now: float, joints: Array) -> None:
        assert self._client is not None
        if self._has_worker_taken_over and not self._is_stopping:
            outcome = "backed off" if self.will_retract else "halted"
            raise Fault(f"its commands ceased for longer than `command_timeout`, so its driver {outcome}")
        if self._slowdown is not None and not self._is_stopping:
            raise SafetyStop(self._slowdown.cause)
        if not self._has_sent_command:
            lowest, highest = self.get_pose_bounds()
            self._client.post(RtdeWorker.set_back_off_limits, BackOffLimits(lowest.tolist(), highest.tolist()))
            self._has_sent_command = True
        needs_back_off = self.has_moved and self.will_retract
        command = ServoCommand(joints.tolist(), self.is_backing_off, needs_back_off, self.is_blind_back_off_safe(now))
        self._client.post(RtdeWorker.set_command, command)

    def halt(self) -> None:
        assert self._client is not None
        self._client.post(RtdeWorker.request_halt)

    def stop(self, now: float) -> Any:
        """Back off or brake, and return True only once the worker has verified the halt."""
        self._is_stopping = True
        self._extend_stop_deadline()
        is_waiting = self._has_worker_taken_over or self._is_back_off_over
        if is_waiting and self._halt_result is not None:
            if self._halt_result.error is not None:
                self._fail_stop(self._halt_result.error)
            return True
        if self._failure is not None:
            if not self.has_moved and self._is_failure_reported:
                return True
            self._is_unreachable = True
            is_back_off_pending = self.has_moved and self.will_retract and not self._is_back_off_over
            self._fail_stop("it could not back off" if is_back_off_pending else f"its halt failed: {self._failure}")
        if is_waiting:
            return False
        result = super().stop(now)
        if result is not True:
            return result
        self._is_back_off_over = True
        self._extend_stop_deadline()
        if self.has_moved and now - self._last_sample_time > MAX_DATA_AGE:
            self._is_unreachable = True
            self._fail_stop(f"it sends no data, so it may not have {'backed off' if self.will_retract else 'stopped'}")
        return False

    def _extend_stop_deadline(self) -> None:
        """Allow for the lowest speed so far and, once only the worker is left to act, for the halt."""
        added_time = speed.compute_extra_time(self._back_off_duration, self._get_speed_fraction())
        if self._has_worker_taken_over or self._is_back_off_over:
            added_time += HALT_TIMEOUT
        self.stop_deadline += added_time - self._added_time
        self._added_time = added_time

    def _fail_stop(self, cause: str) -> NoReturn:
        """End the stop on this tick, as not verified."""
        self.stop_deadline = 0.0
        raise Fault(f"{cause}. {_UNVERIFIED_STOP_HINT}")

    def close(self) -> None:
        client = self._client
        self._client = None
        if client is not None:
            # A worker that is still backing off or halting is left to finish. Killing it would trip the watchdog.
            timeout = 0.5 if self._is_unreachable else self._compute_stop_timeout(self._get_speed_fraction())
            client.close(timeout)
