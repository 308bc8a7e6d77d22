"""The scenario `arm-waypoints` does the same job on every arm, with only a profile changed."""

import numpy as np
import pytest

import rigkit
from arm_support import record_signals
from emulation_support import AGE, PATIENT_ARM
from runners import run_cli_scenario

DESCRIPTIONS = {
    "fr3": ("FR3_URDF", "franka_fr3/fr3.urdf"),
    "iiwa14": ("IIWA14_MJCF", "kuka_iiwa_14/iiwa14.xml"),
}
REASON = "move: reached its last waypoint"


def assert_job_is_done(plan, joints, poses, grip_position, *, joint_tolerance, position_tolerance):
    """Assert that the gripper closed 6 cm aside from home and 5 cm below it, and that the arm ended at home."""
    home = plan.parts["move"].component.settings.named_joints["home"]
    assert np.abs(joints[0] - home).max() >= 0.09
    assert joints[-1] == pytest.approx(home, abs=joint_tolerance)
    assert grip_position - poses[-1, :3] == pytest.approx([0, 0.06, -0.05], abs=position_tolerance)


@pytest.mark.parametrize("profile", [None, "fr3", "iiwa14", "so101"])
def test_simulated_arm_picks_up_the_object(profile, request, monkeypatch):
    if profile in DESCRIPTIONS:
        variable, path = DESCRIPTIONS[profile]
        monkeypatch.setenv(variable, str(request.getfixturevalue("data") / "robots" / path))
    plan = rigkit.load("arm-waypoints", profiles=[profile] if profile else [])
    summary, joints, poses, holding = record_signals(plan, "arm.joints", "arm.pose", "gripper.holding")
    assert (summary.status, summary.reason, summary.warnings) == ("completed", REASON, [])
    assert holding[holding.argmax() :].all()
    grip_position = poses[holding.argmax(), :3]
    assert_job_is_done(plan, joints, poses, grip_position, joint_tolerance=0.002, position_tolerance=0.0005)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("profiles", "gripper", "joint_tolerance", "position_tolerance"),
    [(["ur-hardware"], "gripper", 0.002, 0.001), (["so101", "so101-hardware"], "arm", 0.05, 0.005)],
    ids=["ur", "so101"],
)
@pytest.mark.extended
def test_emulated_arm_does_the_same_and_replays(profiles, gripper, joint_tolerance, position_tolerance):
    # A busy machine must not trip a timeout, and a quick gripper shortens the run.
    settings = {"arm.max_age": AGE, "arm.max_lead": 0.2}
    if gripper == "gripper":
        settings |= {"gripper.max_age": AGE, "gripper.max_speed": 0.15}
        settings |= {f"arm.{name}": value for name, value in PATIENT_ARM.items()}
    else:
        settings |= {"arm.grip_torque": 0.5}
    options = [f"--profile={profile}" for profile in profiles]
    options += [f"--set={name}={value}" for name, value in settings.items()]
    summary = run_cli_scenario("arm-waypoints", *options, "--emulate", "--no-report", "--out", "run")
    assert (summary["status"], summary["reason"]) == ("completed", REASON)
    assert {"arm", gripper} == set(summary["emulated"])
    recording = rigkit.Recording("run")
    openings = recording[f"{gripper}.opening"]
    poses = recording["arm.pose"]
    assert max(openings.values) > 0.95
    assert openings.values[-1] < 0.6
    closing_time = openings.stamps[np.flatnonzero(np.array(openings.values) > 0.7)[-1]]
    assert_job_is_done(
        rigkit.load("arm-waypoints", profiles=profiles, emulate=True),
        np.array(recording["arm.joints"].values),
        np.array(poses.values),
        np.array(poses.values)[np.searchsorted(poses.stamps, closing_time), :3],
        joint_tolerance=joint_tolerance,
        position_tolerance=position_tolerance,
    )
    assert rigkit.replay("run").identical
