"""Setting up a first scan: teaching by hand, the push test, the travel to the start, and a descent without contact."""

import os
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rigkit
from emulation_support import format_set_options, needs_ur, wait_until
from hazards import run_scan
from rigkit_plugins.control.push_test import diagnose_mounting
from rigkit_plugins.control.teach import teach
from runners import create_scan_rig, run_cli, start_cli

HARDWARE_ARGUMENTS = ("ultrasound-scan", "--profile", "hardware")
TILTED_ORIENTATION = Rotation.from_rotvec([np.pi, 0, 0]) * Rotation.from_rotvec([0, 0.1, 0.3])


@pytest.fixture
def emulation():
    plan = rigkit.load("ultrasound-scan", profiles=["hardware"], settings={"patient.breathing": None}, emulate=True)
    with rigkit.Emulation(plan) as emulation:
        yield emulation


def read_until(process, text):
    """Return the output of `process` up to and including `text`."""
    output = b""
    while text.encode() not in output:
        chunk = os.read(process.stdout.fileno(), 1)
        assert chunk, output.decode() + process.stderr.read()
        output += chunk
    return output.decode()


def guide_arm(arm, pose):
    arm.send_joints(0.0, arm.model.create_kinematics().solve_pose(pose, arm.read_joints(0.0)))


@pytest.mark.slow
@needs_ur
def test_taught_scan_goes_to_its_start_and_sweeps_between_its_ends(emulation):
    def move_arm(*position):
        pose = np.array([*position, *TILTED_ORIENTATION.as_quat()])
        emulation.call("arm", lambda robot: guide_arm(robot.device, pose))
        wait_until(lambda: np.allclose(emulation.call("patient", lambda world: world.tool[:3]), position, atol=2e-5))

    def teach_position(*position):
        move_arm(*position)
        process.stdin.write("\n")
        process.stdin.flush()
        return read_until(process, "Enter. ")

    with start_cli("teach", *HARDWARE_ARGUMENTS, *format_set_options(emulation.settings), stdin=-1) as process:
        read_until(process, "Enter. ")
        teach_position(0.29, 0.01, 0.15)
        assert "not 1 cm below the start" in teach_position(0.29, 0.03, 0.15)
        teach_position(0.29, 0.03, 0.097)
        teach_position(0.32, -0.02, 0.098)
        teach_position(0.24, -0.08, 0.06)
        assert "does not contain" in teach_position(0.30, 0.08, 0.2)
        move_arm(0.37, 0.08, 0.2)
        output, _ = process.communicate("\n", timeout=60)
    assert "rigkit run taught.yaml --profile hardware" in output
    assert emulation.call("arm", lambda robot: (robot.program.upload_count, robot.program.registers)) == (0, {})
    with pytest.raises(rigkit.InputError, match="never overwritten"):
        teach("ultrasound-scan", "taught.yaml", profiles=["hardware"])

    taught = rigkit.load("taught.yaml", profiles=["hardware"], emulate=True).resolved["components"]
    assert np.allclose(taught["arm"]["workspace"], [[0.24, -0.08, 0.06], [0.37, 0.08, 0.24]], atol=2e-4)
    # The same settings on virtual time, which is faster.
    keys = ("arm.workspace", "control.start", "control.max_descent", "sweep.origin", "sweep.path")
    settings = {key: taught[key.split(".")[0]][key.split(".")[1]] for key in keys}
    summary = run_scan(settings, duration=20, out="run")
    assert summary.status == "completed"
    assert summary.metrics["force_mean_n"] == pytest.approx(10, abs=0.2)
    poses = rigkit.Recording("run")["arm.pose"].values
    start_poses = poses[np.linalg.norm(poses[:, :3] - (0.29, 0.01, 0.15), axis=1) < 0.0015]
    assert (Rotation.from_quat(start_poses[:, 3:]) * TILTED_ORIENTATION.inv()).magnitude().min() < 0.02
    for end in ((0.29, 0.03), (0.32, -0.02)):
        assert np.linalg.norm(poses[:, :2] - end, axis=1).min() < 0.002


@pytest.mark.slow
@needs_ur
def test_teaching_saves_nothing_if_the_input_ends_early():
    assert "Nothing was saved" in run_cli("teach", *HARDWARE_ARGUMENTS, "--emulate", code=2).stderr
    with pytest.raises(rigkit.InputError, match="no real device"):
        teach("ultrasound-scan", "taught.yaml")
    assert not list(Path().iterdir())


@pytest.mark.slow
@needs_ur
@pytest.mark.parametrize(
    ("rotation", "exit_code", "message"), [(0, 0, "are right"), (1.57, 3, "should be about [0.0, 0.0,")]
)
def test_push_test_checks_the_mounting_with_nothing_moving(emulation, rotation, exit_code, message):
    settings = emulation.settings | {"contact.rotation": [0, 0, rotation]}
    with start_cli("check-force", *HARDWARE_ARGUMENTS, *format_set_options(settings)) as process:
        # The tool's x is the base's, and its y and z are the base's reversed.
        for force in ([0, 0, -30], [-30, 0, 0], [0, -30, 0]):
            for prompt, wrench in (("and hold.", [*force, 0, 0, 0]), ("Let go.", [0] * 6)):
                read_until(process, prompt)
                emulation.call("patient", lambda world, wrench=wrench: world.push(wrench))
        assert message in "".join(process.communicate(timeout=60)).replace("-0.0", "0.0")
    assert process.returncode == exit_code
    assert emulation.call("arm", lambda robot: robot.program.upload_count) == 0


def test_push_test_diagnoses_a_flipped_sign_a_swapped_axis_and_a_wrong_tip():
    expected = np.array([[0, 0, -1.0], [-1, 0, 0], [0, -1, 0]])
    forces = 10 * Rotation.from_rotvec([[0.2, 0, 0], [0, 0.1, 0.2], [-0.2, 0, 0]]).apply(expected)

    def diagnose_forces(forces, lever=0.0):
        return diagnose_mounting(np.hstack([forces, np.cross([0, 0, lever], forces)]), expected, (0, 0, 0), "contact")

    assert diagnose_forces(forces, 0.01) is None
    assert "sign is flipped" in diagnose_forces(-forces)
    assert "swaps or negates" in diagnose_forces(forces[:, [1, 0, 2]])
    assert "0.07 m beyond the tip" in diagnose_forces(forces, 0.07)
    assert "[0.0, 0.0, 0.79]" in diagnose_forces(10 * Rotation.from_rotvec([0, 0, np.pi / 4]).apply(expected))


@pytest.mark.parametrize("noise", [0.1, 1.0])
def test_descent_ends_if_nothing_is_touched(noise):
    settings = {"patient.position": [-0.5, 0], "arm.start": [0.31, 0, 0.16], "arm.back_off": 0.03, "wrist.noise": noise}
    with create_scan_rig(settings | {"align.lever": 0}) as rig:
        min_height = min(rig["arm.pose"][2] for _ in iter(rig.step, False))
    assert "nothing was touched in a descent of 0.12 m" in rig.summary.reason
    assert min_height == pytest.approx(0.04, abs=0.004)
    assert rig.summary.metrics["force_peak_n"] == 0


def test_contact_on_the_way_to_the_start_stops_the_run():
    summary = run_scan({"control.start": [0.31, 0.01, 0.08, 1, 0, 0, 0], "patient.breathing": None}, duration=30)
    assert "touched something on its way" in summary.reason
    assert summary.metrics["force_peak_n"] < 8
    assert summary.metrics["force_final_n"] == 0
