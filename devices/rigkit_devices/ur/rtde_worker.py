"""The worker process that isolates ur-rtde, which can crash or block for minutes. It backs off if the run dies.

It never reconnects: after a lost link it exits, and the robot's watchdog stops the program.
"""

import contextlib
import math
import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import rigkit
from rigkit.lowlevel import ScheduledService, set_realtime_priority
from rigkit_devices.arm.standstill import StandstillDetector
from rigkit_devices.ur import rtde, speed
from rigkit_devices.ur.exit_timer import ExitTimer
from rigkit_devices.ur.messages import (
    BackOffLimits,
    HaltResult,
    RobotState,
    RtdeError,
    ServoCommand,
    Takeover,
    WorkerFailure,
)

if TYPE_CHECKING:
    from rigkit_devices.arm.retreat import Retreat

_CONNECT_TIMEOUT = 6.0
_CALL_TIMEOUT = 1.5
"""Seconds that a call into the library may take once the program runs."""
_DATA_TIMEOUT = 2.0
"""Seconds without data before the link counts as lost. The library would begin to reconnect at 2.5 s."""
_EXIT_TIMEOUT = 0.3
"""Seconds in which the last notifications may be sent. The process must exit before the library reconnects."""
_KICK_PERIOD = 0.02
"""The maximum number of seconds between two writes that feed the robot's watchdog."""
_MAX_JOINT_SPEED = 10.0
"""rad/s. A faster change indicates a corrupt packet."""
_SCALING_TIMEOUT = 1.0
"""Seconds that `speed_scaling` may take to reach its full value after the program starts."""
_STANDSTILL_TIMEOUT = 2.0
_PROGRAM_END_TIMEOUT = 1.0
HALT_TIMEOUT = _STANDSTILL_TIMEOUT + _PROGRAM_END_TIMEOUT + 0.5
"""Seconds from `request_halt` to its HaltResult, at most."""
_PROGRAM_END_DELAY = 0.03
"""Seconds after the program's end in which a safety stop still counts as caused by the halt."""
MAX_DATA_AGE = 0.4
"""Seconds without data after which the arm's motion cannot be verified."""
_MAX_LEAD_TIME = 0.1
"""A slowed arm's command stays within this many seconds of travel at `back_off_speed` of its measured tip."""
_BACK_OFF_TOLERANCE = 0.002
"""m."""


class WorkerConfig(NamedTuple):
    """The settings of `UR` that its worker needs, under the same names."""

    host: str
    rate: float
    """The controller's cycle rate, Hz."""
    has_wrench: bool
    period: float
    """Seconds between commands."""
    lookahead: float
    gain: float
    watchdog: float
    command_timeout: float
    arm_notes: dict[str, object]
    """From `ArmModel.to_notes`, so that the worker imports its kernels only once it needs them."""
    back_off: float
    back_off_speed: float
    stop_deadline: float


def _convert_error(error: Exception) -> RtdeError:
    return error if isinstance(error, RtdeError) else RtdeError(f"ur-rtde failed: {error}")


class RtdeWorker(ScheduledService):
    """Holds the RTDE connections to the robot in `config`, and sends the driver a `Notification` for each event.

    The driver calls `connect`, `check` and `engage` in that order. Each raises RtdeError, which also ends the worker.
    """

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._clock = rigkit.DeviceClock()
        self._exit_timer = ExitTimer()
        self._receive: Any = None
        self._control: Any = None
        self._request_error: RtdeError | None = None
        self._is_engaged = False
        self._command: list[float] | None = None
        self._stamp = -1.0
        self._joints = list[float]()
        self._last_packet_time = math.inf
        self._origin: list[float] | None = None
        self._retreat: Retreat | None = None
        self._sent_command: list[float] | None = None
        self._speed_monitor = speed.SpeedMonitor()
        self._standstill: StandstillDetector | None = None
        """Set from the start of the halt."""
        self._halt_deadline = math.inf
        self._back_off_error: str | None = None
        self._takeover_time = math.inf
        self._command_time = math.inf
        self._needs_back_off = False
        self._is_path_trusted = False
        self._limits: BackOffLimits | None = None
        self._is_first_packet = True

    @contextlib.contextmanager
    def _supervise_request(self) -> Iterator[None]:
        """Allow a request to block for _CONNECT_TIMEOUT, and end the worker if it fails."""
        self._exit_timer.start(_CONNECT_TIMEOUT)
        try:
            yield
        except Exception as error:
            self._request_error = _convert_error(error)
            raise self._request_error from None
        # No packet was read meanwhile, so the next one is not compared with the last.
        self._is_first_packet = True
        self._last_packet_time = time.perf_counter()

    def connect(self) -> None:
        """Connect to the robot's data stream, which sends it no command."""
        with self._supervise_request():
            self._open_data_stream()

    def check(self) -> None:
        """Verify that the robot can run the control program, and reserve its input registers."""
        with self._supervise_request():
            self._prepare_control()

    def engage(self) -> None:
        """Start the control program and its watchdog, and take real-time priority."""
        with self._supervise_request():
            self._start_program()

    def _open_data_stream(self) -> None:
        import rtde_receive

        config = self._config
        self._last_packet_time = time.perf_counter()
        # By name: the default list has fields that some controllers lack.
        field_names = ["timestamp", "actual_q", "runtime_state", "robot_mode", "safety_status_bits"]
        field_names += ["target_speed_fraction", "speed_scaling"]
        field_names += ["ft_raw_wrench"] * config.has_wrench
        self._receive = rtde_receive.RTDEReceiveInterface(config.host, config.rate, field_names, rt_priority=-1)
        if len(self._receive.getActualQ()) != 6:
            raise RtdeError("it accepts an RTDE connection, but sends no data")
        self._read_packet()

    def _get_blocking_state(self) -> str | None:
        if stop := rtde.describe_safety_stop(self._receive.getSafetyStatusBits()):
            return f"the robot is in {stop}, which only you can clear, on the pendant"
        if self._receive.getRobotMode() != rtde.RUNNING:
            return "the robot is not powered on with its brakes released"
        return None

    def _prepare_control(self) -> None:
        import rtde_control

        if blocking_state := self._get_blocking_state():
            raise RtdeError(blocking_state)
        if self._receive.getRuntimeState() != rtde.STOPPED:
            raise RtdeError("a program is running or paused on the robot. Stop it on the pendant first")
        # `speed_scaling` has a meaning only while a program runs, so `engage` checks it.
        if slowdown := speed.describe_slowdown(self._receive.getTargetSpeedFraction()):
            raise RtdeError(slowdown)
        if self._control is None:
            interface = rtde_control.RTDEControlInterface
            try:
                # With this flag alone it uploads no program, neither now nor after a dropped link.
                self._control = interface(self._config.host, self._config.rate, interface.FLAG_NO_WAIT, rt_priority=-1)
            except RuntimeError as error:
                # The library has no exception type for this, only its message.
                if "already in use" not in str(error):
                    raise
                raise RtdeError(
                    "its RTDE registers are in use. Disable EtherNet/IP, PROFINET and MODBUS under "
                    "Installation > Fieldbus, and close other programs that control it"
                ) from None

    def _start_program(self) -> None:
        # Importing Numba and compiling the kernels can outlast the exit timer. No program is running yet.
        self._exit_timer.cancel()
        from rigkit_devices.arm import ArmModel, CollisionChecker
        from rigkit_devices.arm.motion import JointMotion

        config = self._config
        model = ArmModel.from_notes(config.arm_notes)
        self._motion = JointMotion(model, config.period, CollisionChecker(model))
        self._kinematics = self._motion.kinematics
        self._exit_timer.start(_CONNECT_TIMEOUT + 1)
        self._prepare_control()
        control = self._control
        deadline = time.perf_counter() + _CONNECT_TIMEOUT
        control.reuploadScript()
        while not (control.isProgramRunning() and self._receive.getRuntimeState() == rtde.PLAYING):
            if time.perf_counter() > deadline:
                raise RtdeError("its control program did not start. See the pendant's log")
            time.sleep(0.005)
        self._check_speed_scaling()
        if not control.setWatchdog(1 / config.watchdog):
            raise RtdeError("its watchdog could not be set")
        # After a command that it waits for, the library spins, which at real-time priority could starve its reader.
        control.kickWatchdog()
        self._is_engaged = True
        self._last_send_time = 0.0
        self._restore_priority = set_realtime_priority()

    def _check_speed_scaling(self) -> None:
        """End the program that has just started, and raise RtdeError, if the robot runs it at a reduced speed."""
        receive = self._receive
        deadline = time.perf_counter() + _SCALING_TIMEOUT
        while slowdown := speed.describe_slowdown(receive.getTargetSpeedFraction(), receive.getSpeedScaling()):
            if time.perf_counter() > deadline:
                self._control.stopScript()
                raise RtdeError(slowdown)
            time.sleep(0.005)

    def _read_packet(self) -> None:
        receive = self._receive
        now = time.perf_counter()
        if not receive.isConnected() or (self._is_engaged and not self._control.isConnected()):
            raise RtdeError("the link to the robot was lost")
        if now - self._last_packet_time > _DATA_TIMEOUT:
            raise RtdeError("the robot has stopped sending data")
        stamp = receive.getTimestamp()
        if stamp == self._stamp:
            return
        joints = receive.getActualQ()
        wrench = receive.getFtRawWrench() if self._config.has_wrench else None
        blocking_state = self._get_blocking_state()
        is_playing = receive.getRuntimeState() == rtde.PLAYING
        slider = receive.getTargetSpeedFraction()
        scaling = receive.getSpeedScaling()
        # Each getter reads the newest packet, so they belong together only if none came in between.
        if receive.getTimestamp() != stamp or not self._is_plausible(stamp, joints, now):
            return
        self._stamp = stamp
        self._joints = joints
        self._last_packet_time = now
        self.notify(RobotState(joints, wrench, self._clock(stamp)), is_droppable=True)
        if self._is_engaged and (blocking_state or not is_playing):
            raise RtdeError(blocking_state or "its control program was stopped, on the pendant or by its watchdog")
        if self._is_engaged and (slowdown := self._speed_monitor.process_packet(stamp, slider, scaling)):
            self.notify(slowdown)

    def _is_plausible(self, stamp: float, joints: list[float], now: float) -> bool:
        """RTDE has no checksum. A corrupt packet is ignored, so that no back-off starts from it."""
        if self._is_first_packet:
            self._is_first_packet = False
            return True
        elapsed = stamp - self._stamp
        max_change = _MAX_JOINT_SPEED * elapsed + 0.01
        is_continuous = all(abs(new - old) < max_change for new, old in zip(joints, self._joints, strict=True))
        return is_continuous and 0 < elapsed < now - self._last_packet_time + _DATA_TIMEOUT

    def _send_command(self, now: float) -> None:
        config = self._config
        self._last_send_time = now
        # A kick straight after a servo command would overwrite it, so the command is repeated instead.
        if self._command is None:
            self._control.kickWatchdog()
        elif not math.isfinite(sum(self._command)):
            raise RtdeError("a command is not finite")
        else:
            self._sent_command = self._limit_lead(self._command)
            self._control.servoJ(
                self._sent_command, 0.0, 0.0, max(config.period, 1 / config.rate), config.lookahead, config.gain
            )

    def _limit_lead(self, command: list[float]) -> list[float]:
        """Keep a slowed arm's command near its measured pose, or it would jump if the slider were raised again."""
        if self._speed_monitor.lowest_fraction == 1:
            return command
        measured_position = self._kinematics.compute_pose(self._joints)[:3].tolist()
        lead = math.dist(self._kinematics.compute_pose(command)[:3], measured_position)
        max_lead = _MAX_LEAD_TIME * self._config.back_off_speed
        if lead <= max_lead:
            return command
        return [old + (new - old) * max_lead / lead for new, old in zip(command, self._joints, strict=True)]

    def _advance_back_off(self, now: float) -> bool:
        """Advance the back-off, continuing one that the run began, and return whether it is over."""
        from rigkit_devices.arm.retreat import Retreat

        assert self._command is not None
        assert self._origin is not None
        config = self._config
        motion = self._motion
        kinematics = self._kinematics
        if self._retreat is None:
            motion.start_from(self._command)
            origin = kinematics.compute_pose(self._origin)
            commanded = kinematics.compute_pose(self._command)
            self._retreat = Retreat(
                origin, commanded, config.back_off, config.back_off_speed, config.period, self._limits
            )
        if now - self._last_send_time >= min(config.period, _KICK_PERIOD):
            self._retreat.advance(now)
            motion.retreat_to(self._retreat.target)
            self._command = motion.command.tolist()
            self._send_command(now)
        extra_time = speed.compute_extra_time(
            config.back_off / config.back_off_speed, self._speed_monitor.lowest_fraction
        )
        is_overdue = now - self._takeover_time > config.stop_deadline + extra_time
        return is_overdue or bool(
            self._retreat.is_over(now, kinematics.compute_pose(self._joints), self._last_packet_time)
        )

    def _verify_back_off(self) -> str | None:
        """Return an error if the measured tip is short of `back_off` from where the back-off began."""
        from rigkit.kit import pose as p

        assert self._origin is not None
        origin = self._kinematics.compute_pose(self._origin)
        tool_axis = p.rotate(p.orientation(origin), p.Z)
        distance = float((origin - self._kinematics.compute_pose(self._joints))[:3] @ tool_axis)
        if distance >= self._config.back_off - _BACK_OFF_TOLERANCE:
            return None
        error = f"its driver backed off only {distance:.3f} m, and back_off is {self._config.back_off:g} m"
        return f"{error}: {self._motion.blockage}" if self._motion.blockage else error

    def _begin_halt(self, now: float) -> None:
        """Hold the last command until the arm stands still.

        `servoStop` is not used: it blocks while the robot decelerates and feeds no watchdog meanwhile, and a watchdog
        timeout is a protective stop. Repeating the command feeds it.
        """
        self._command = self._sent_command
        self._standstill = StandstillDetector(self._stamp, self._joints)
        self._halt_deadline = now + _STANDSTILL_TIMEOUT

    def _continue_halt(self, now: float, standstill: StandstillDetector) -> None:
        error: str | None
        if self._command is None or standstill.process_sample(self._stamp, self._joints):
            error = self._back_off_error
        elif now - self._last_packet_time > MAX_DATA_AGE:
            error = "it sends no data, so its halt is not verified"
        elif now > self._halt_deadline:
            error = f"it was still moving {_STANDSTILL_TIMEOUT:g} s after its last command"
        else:
            return
        program_error = self._end_program()
        self.notify(HaltResult(error or program_error))

    def _end_program(self) -> str | None:
        """End the control program, and with it the watchdog. Returns an error unless the robot reports a clean end."""
        self._is_engaged = False
        if self._restore_priority is not None:
            self._restore_priority()
        self._exit_timer.start(_CALL_TIMEOUT)
        self._control.stopScript()  # On a silent link this blocks until the timer ends the process.
        self._exit_timer.start(_CALL_TIMEOUT)
        start_stamp = self._receive.getTimestamp()
        deadline = time.perf_counter() + _PROGRAM_END_TIMEOUT
        while time.perf_counter() < deadline:
            self._read_packet()
            if blocking_state := self._get_blocking_state():
                return f"its halt failed: {blocking_state}"
            if self._stamp > start_stamp + _PROGRAM_END_DELAY and self._receive.getRuntimeState() == rtde.STOPPED:
                return None
            time.sleep(0.002)
        return f"its control program did not end within {_PROGRAM_END_TIMEOUT:g} s. Stop it on the pendant"

    @property
    def _is_accepting_commands(self) -> bool:
        """False once the halt or the takeover has begun, so that nothing from the run can move the robot again."""
        return self._is_engaged and self._standstill is None and self._takeover_time == math.inf

    def set_back_off_limits(self, limits: BackOffLimits) -> None:
        """Keep the worker's own back-off within `limits`."""
        if self._is_accepting_commands:
            self._limits = limits

    def set_command(self, command: ServoCommand) -> None:
        """Send `command` to the robot in this cycle, and restart the `command_timeout`."""
        if self._is_accepting_commands:
            self._command = command.joints
            self._is_path_trusted = command.is_path_trusted
            self._needs_back_off = command.needs_back_off
            self._command_time = time.perf_counter()
            self._last_send_time = 0.0
            self._origin = (self._origin or self._joints) if command.is_backing_off else None

    def request_halt(self) -> None:
        """Bring the arm to a standstill and end the control program. A HaltResult reports the outcome."""
        if self._is_accepting_commands:
            self._begin_halt(time.perf_counter())

    def _update_control(self, now: float) -> None:
        if self._standstill is not None:
            self._continue_halt(now, self._standstill)
        elif self.is_parent_closed or now - self._command_time > self._config.command_timeout:
            if self._takeover_time == math.inf:
                self._takeover_time = now
                self._origin = self._origin or self._joints
                self.notify(Takeover())
            if not self._needs_back_off:
                self._begin_halt(now)
            elif not self._is_path_trusted:
                self._back_off_error = (
                    "its driver halted: a back-off with no force signal could meet an obstacle or another arm"
                )
                self._begin_halt(now)
            elif self._advance_back_off(now):
                self._back_off_error = self._verify_back_off()
                self._begin_halt(now)
        if self._is_engaged and now - self._last_send_time > _KICK_PERIOD:
            self._send_command(now)

    def _run_cycle(self) -> None:
        self.answer_requests(0.001 if self._is_engaged else 0.5 / self._config.rate)
        if self._request_error is not None:
            raise self._request_error
        now = time.perf_counter()
        self._exit_timer.refresh(_CALL_TIMEOUT)
        if self._receive is not None:
            self._read_packet()
        if self._is_engaged:
            self._update_control(now)

    def run(self) -> None:
        """Run until a failure, or until the driver is gone and the control program has ended."""
        try:
            while self._is_engaged or not self.is_parent_closed:
                self._run_cycle()
        except Exception as error:
            # A notification, because `close` ends the process before an exception from `run` would be sent.
            self.notify(WorkerFailure(_convert_error(error)))
        self._exit_timer.start(_EXIT_TIMEOUT)

    def close(self) -> None:
        """Exit at once, without the library's destructors, which take a second or crash."""
        os._exit(0)
