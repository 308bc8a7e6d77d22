"""`ur.io` through ur-rtde, alone and beside a `ur` arm."""

import json
import os
import signal
from pathlib import Path

import pytest

import rigkit
from actuator_support import RELAXED, create_rig, step_until
from emulation_support import needs_ur, start_emulators, wait_until
from runners import get_compile_errors, start_cli

PINS = {
    "digital_inputs": {"door": "standard_2", "part": "tool_1", "idle": "configurable_2"},
    "digital_outputs": {"vacuum": "tool_0", "lamp": "standard_7", "feeder": "configurable_1"},
    "safe_values": {"feeder": False},
}
# The RTDE guide: bits 0 to 7 are standard, 8 to 15 configurable, and 16 and 17 the tool's.
VACUUM = 1 << 16
LAMP = 1 << 7
FEEDER = 1 << 9
FOREIGN_OUTPUT = 1 << 6


def get_output_bits(robot):
    return robot.call(lambda emulator: emulator.digital_output_bits)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "it has no pins"),
        ({"digital_inputs": {"part": "tool_2"}}, "tool_0 to tool_1"),
        ({"digital_outputs": {"a": "tool_0", "b": "tool_0"}}, "2 names for the pin tool_0"),
        ({"digital_outputs": {"vacuum": "tool_0"}, "safe_values": {"vacum": False}}, 'Did you mean "vacuum"?'),
        ({"digital_outputs": {"a": "tool_0"}, "digital_inputs": {"measured_a": "tool_0"}}, "Rename that input"),
    ],
)
def test_bad_pins_are_refused(settings, message):
    assert message in get_compile_errors({"components": {"io": {"use": "ur.io", "host": "127.0.0.1", **settings}}})


@needs_ur
@pytest.mark.slow
def test_it_works_beside_the_arm_and_a_stop_sets_only_the_safe_values():
    class AllHigh(rigkit.Policy):
        outputs = {"level": rigkit.Output(rigkit.Flag)}

        def act(self):
            return True

    with start_emulators("ur", max_age=5) as robot:
        robot.call(lambda emulator: vars(emulator).update(digital_input_bits=4 | 1 << 17))
        robot.call(lambda emulator: vars(emulator).update(digital_output_bits=FOREIGN_OUTPUT))
        wiring = dict.fromkeys(PINS["digital_outputs"], "high.level")
        io = {"use": "ur.io", "host": robot.settings["host"], **PINS, **RELAXED, "inputs": wiring}
        with rigkit.Rig(robot.plan({"io": io, "high": {"use": AllHigh}}, duration=20), yes=True) as rig:
            step_until(rig, lambda: all(rig[f"io.measured_{name}"] for name in wiring))
            assert (rig["io.door"], rig["io.part"], rig["io.idle"]) == (True, True, False)
            assert get_output_bits(robot) == FOREIGN_OUTPUT | VACUUM | LAMP | FEEDER
            assert robot.call(lambda emulator: emulator.program.upload_count) == 1
        assert rig.summary.status == "completed", rig.summary.reason
        assert get_output_bits(robot) == FOREIGN_OUTPUT | VACUUM | LAMP


@pytest.fixture(scope="module")
def robot():
    with start_emulators("ur.io", **PINS, **RELAXED) as emulators:
        yield emulators


@needs_ur
@pytest.mark.slow
def test_the_safe_values_are_set_when_the_run_is_killed(robot):
    Path("high.py").write_text(
        "import rigkit\n"
        "class High(rigkit.Policy):\n"
        "    outputs = {'level': rigkit.Output(rigkit.Flag)}\n"
        "    def act(self): return True\n"
    )
    wiring = dict.fromkeys(PINS["digital_outputs"], "high.level")
    components = {"high": {"use": "high"}, "io": {"use": "ur.io", **robot.settings, "inputs": wiring}}
    Path("io.yaml").write_text(json.dumps({"duration": 60, "components": components}))
    with start_cli("run", "io.yaml", "--plugin", "high.py", "--yes", "--no-record") as process:
        try:
            wait_until(lambda: get_output_bits(robot) == VACUUM | LAMP | FEEDER)
        finally:
            os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: get_output_bits(robot) == VACUUM | LAMP, seconds=4)


@needs_ur
@pytest.mark.slow
def test_registers_that_a_fieldbus_holds_are_reported(robot):
    robot.call(lambda emulator: setattr(emulator, "is_fieldbus_enabled", True))
    summary = create_rig(robot, vacuum=True, lamp=True, feeder=True).run()
    robot.call(lambda emulator: setattr(emulator, "is_fieldbus_enabled", False))
    assert "Installation > Fieldbus" in summary.reason
