"""Builds rigs around an emulated gripper or digital I/O."""

import rigkit
from rigkit_devices.grippers.robotiq_protocol import Activation, Command

# The machine may be busy, so these runs allow more time than the defaults do.
RELAXED = {"max_age": 5, "timeout": 5, "command_timeout": 5}


def create_rig(emulated, settings=None, **commands):
    """Return a rig in which the device `it` gets `commands`: by input name, a constant or a function of the time."""

    def get_commands(self, now):
        return {name: value(now) if callable(value) else value for name, value in commands.items()}

    signal_type = rigkit.Flag if emulated.use == "ur.io" else rigkit.Scalar
    members = {"outputs": dict.fromkeys(commands, rigkit.Output(signal_type)), "act": get_commands}
    wiring = {name: f"commands.{name}" for name in commands}
    device = {"use": emulated.use, **emulated.settings, **(settings or {}), "inputs": wiring}
    components = {"commands": {"use": type("Commands", (rigkit.Policy,), members)}, "it": device}
    return rigkit.Rig({"rate": 50, "duration": 20, "components": components}, yes=True)


def step_until(rig, condition):
    while True:
        assert rig.step(), rig.summary.reason
        if condition():
            return


def set_fault(emulated, fault_type):
    emulated.call(lambda emulator: setattr(emulator, "fault", fault_type))


def hold_object(emulator):
    """Make an emulated Robotiq active and free of faults, with an object of half its stroke in its grip."""
    gripper = emulator.device
    gripper.settings = gripper.settings.model_copy(update={"object_width": 0.085 / 2})
    gripper.opening = 0.5
    gripper.target = 0.0
    gripper.is_holding = True
    emulator.command = Command(activate=True, go_to=True, position=255)
    emulator.activation = Activation.COMPLETE
    emulator.fault = None
    emulator.major_fault_code = emulator.activation_count = emulator.write_count = 0
    emulator.terminal.poll()
