"""The public plan: what the engine executes, and which of its drivers talk to an emulator."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rigkit._core.compiler.plan import ComponentSpec, ExecutionPlan
from rigkit._core.contract.component import World
from rigkit._core.contract.emulator import Emulator
from rigkit._core.faults.distortion import DISTORTIONS
from rigkit._core.faults.fault_injection import InjectedFault, find_wrench_outputs


class EmulatedDriver(NamedTuple):
    emulator: type[Emulator]
    device: ComponentSpec | None
    """The simulated device behind the emulator."""

    def list_fault_kinds(self) -> list[str]:
        """Return the kinds of fault that the emulator can inject."""
        has_wrench = self.device is not None and find_wrench_outputs(self.device.component.outputs)
        return list(dict.fromkeys([*self.emulator.faults, *(DISTORTIONS if has_wrench else ())]))


def is_simulated(spec: ComponentSpec) -> bool:
    """Return whether `spec` is a world or a device attached to one. Both run in the emulation server."""
    return isinstance(spec.component, World) or spec.world_name is not None


@dataclass(frozen=True)
class Plan(ExecutionPlan):
    """A compiled scenario, from `rigkit.load`. It cannot be changed, and any number of rigs can run it."""

    emulated: Mapping[str, EmulatedDriver] = field(default_factory=dict)
    """The drivers that talk to an emulator, by name."""

    @property
    def live(self) -> bool:
        """It has a real or emulated device, so it runs on wall time and cannot be reset."""
        return bool(self.real or self.emulated)

    def parse_fault(self, text: str, *, realtime: bool) -> InjectedFault:
        """Return the fault that `text` describes, as in "sensor:freeze@8". Raises InputError."""
        external_kinds = {name: driver.list_fault_kinds() for name, driver in self.emulated.items()}
        return InjectedFault.parse(text, self, realtime, external_kinds)
