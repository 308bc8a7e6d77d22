"""A simulated parallel gripper."""

from typing import Self

from pydantic import Field, model_validator

from rigkit_devices.grippers.base import Gripper


class SimGripper(Gripper):
    """Its fingers move at `max_speed`, and stall on a rigid object. It needs no world, so `max_force` has no effect."""

    class Settings(Gripper.Settings):
        stroke: float = Field(0.085, ge=0.001, le=0.5)
        """The distance between the open fingers, m."""
        object_width: float | None = Field(None, gt=0, le=0.5)
        """The width of an object between the fingers, m. It is there whenever they are at least this far apart."""
        opening: float = Field(1.0, ge=0, le=1)
        """The initial opening: 0 is closed, and 1 is open."""

        @model_validator(mode="after")
        def check_object_fits(self) -> Self:
            if self.object_width is not None and self.object_width > self.stroke:
                raise ValueError(f"object_width={self.object_width:g} m exceeds stroke={self.stroke:g} m")
            return self

    settings: Settings
    real = False

    def reset(self, seed: int) -> None:
        self.opening = self.settings.opening
        self.target = self.opening
        self.speed = self.settings.max_speed
        """In m/s. An emulator sets it to what its driver requests."""
        self.is_holding = False
        self._previous_time = 0.0

    @property
    def is_moving(self) -> bool:
        """Whether the fingers have neither reached the target nor stalled."""
        return self.opening != self.target and not self.is_holding

    def read(self, now: float) -> dict[str, float | bool]:
        max_step = self.speed / self.settings.stroke * (now - self._previous_time)
        self._previous_time = now
        opening = min(max(self.target, self.opening - max_step), self.opening + max_step)
        if self.settings.object_width is not None:
            contact_opening = self.settings.object_width / self.settings.stroke
            self.is_holding = self.target < contact_opening <= self.opening and opening <= contact_opening
            if self.is_holding:
                opening = contact_opening
        self.opening = opening
        return {"opening": opening, "moving": self.is_moving, "holding": self.is_holding}

    def move_fingers(self, opening: float) -> None:
        self.target = opening
        self.is_holding = self.is_holding and opening < self.opening

    def stop(self, now: float) -> bool:
        if not self.is_holding:
            self.target = self.opening
        return True
