"""The emulator contract: the peer that a driver connects to under `--emulate`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from rigkit._core.contract.signal_types import Array


class Emulator(ABC):
    """Serves one simulated device over the real device's protocol. It runs in the world's process, on loopback."""

    address: ClassVar[dict[str, Any]] = {}
    """Each setting that locates the real device, with any valid value. These replace the user's values."""
    faults: ClassVar[tuple[str, ...]] = ("freeze", "disconnect", "garbage")
    """The fault names that `--fault` accepts. `rigkit.kit.wire` implements these three."""
    rate: float | None = None
    """The rate at which the device is read, in Hz. None means the simulated device's own rate."""
    is_under_control: bool = False
    """A driver is commanding the device. While any is, the emulators outlive a killed run."""

    # The rig sets these before `open`.
    name: str
    rng: np.random.Generator

    def __init__(self, settings: Any, device: Any) -> None:
        """Store the driver's `settings` and the simulated component `device`, which is attached to the shared world."""
        self.settings = settings
        self.device = device
        self.fault: str | None = None
        """The name of the active injected fault."""
        self.distortions: list[tuple[Callable[[Array, bool], Array], bool]] = []
        """Each injected fault of a force reading, and whether it is active."""

    def distort_wrench(self, wrench: Array) -> Array:
        """Return `wrench` (N, N m) with the faults stuck, saturate and scale. A device's sample already has them."""
        for distort, is_active in self.distortions:
            wrench = distort(wrench, is_active)
        return wrench

    @classmethod
    def simulated(cls, settings: Any) -> dict[str, Any] | None:
        """Return the `use` and settings of a device for the driver's `settings`. One that a profile replaced wins."""
        return None

    @abstractmethod
    def open(self) -> dict[str, Any]:
        """Start listening, and return the settings that connect the driver to this emulator."""

    @abstractmethod
    def step(self, now: float, sample: dict[str, Any] | None) -> None:
        """Serve the driver at `now` seconds, without blocking. `sample` is the device's outputs if it was just read."""

    def close(self) -> None:  # noqa: B027
        """Release all resources. Also called after `open` has raised."""
