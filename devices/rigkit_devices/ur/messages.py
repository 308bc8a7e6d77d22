"""The messages between the UR driver and its worker process."""

from typing import NamedTuple

from rigkit import Fault


class RtdeError(Fault):
    """A failure that the worker has diagnosed, as opposed to a crash of its process."""


class ServoCommand(NamedTuple):
    """To the worker: the next joint angles."""

    joints: list[float]
    is_backing_off: bool
    needs_back_off: bool
    """The arm has moved and stops by retracting, so the worker has to back off if the commands cease."""
    is_path_trusted: bool
    """The worker, which reads no force, may back off: see `Arm.is_blind_back_off_safe`."""


class BackOffLimits(NamedTuple):
    """To the worker, before the first ServoCommand: what its own back-off must respect."""

    lowest: list[float]
    """The lowest corner of the box that the tip must stay in, m in the base frame."""
    highest: list[float]


class RobotState(NamedTuple):
    """From the worker: one data packet."""

    joints: list[float]
    wrench: list[float] | None
    acquisition_time: float
    """A `time.perf_counter` reading."""


class Slowdown(NamedTuple):
    """From the worker: the robot executes motion more slowly than at any earlier time in this run."""

    fraction: float
    """Of the commanded speed."""
    cause: str


class Takeover(NamedTuple):
    """From the worker: the commands have ceased, so it backs off by itself and ignores further ones."""


class HaltResult(NamedTuple):
    """From the worker: it has finished with the robot."""

    error: str | None
    """None if the arm stands still, the program has ended, and any back-off of the worker's own is complete."""


class WorkerFailure(NamedTuple):
    """From the worker: it is about to exit, and leaves any running program to the robot's watchdog."""

    error: RtdeError


type Notification = RobotState | Slowdown | Takeover | HaltResult | WorkerFailure
