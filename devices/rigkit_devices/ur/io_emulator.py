"""An emulated UR controller that serves only its digital I/O."""

import rigkit
from rigkit import Emulator
from rigkit_devices.ur.controller import ControllerEmulator


class DigitalIOEmulator(ControllerEmulator):
    """Its pins start low. Under the fault output_locked the outputs ignore commands, as a safety output does."""

    faults = (*Emulator.faults, "protective_stop", "output_locked")

    def __init__(self, settings: rigkit.Settings, device: rigkit.Component | None) -> None:
        super().__init__(settings, device, "ur3")

    def apply_inputs(self, now: float, values: dict[str, float]) -> None:
        if self.fault != "output_locked":
            super().apply_inputs(now, values)

    def step(self, now: float, sample: object) -> None:
        self.protective_stop |= self.fault == "protective_stop"
        self.serve_requests(now)
        self.send_outputs(now, {})
