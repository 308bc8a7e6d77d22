"""Arms on a wedge, a wall and a ceiling, against SciPy's rotations and the same run on a level base."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rigkit
from emulation_support import get_relaxed_settings, needs_ur
from rigkit.kit.kernels import make_readonly_array
from rigkit_devices.arm.gravity import compute_level_rotation
from rigkit_plugins.control import teach
from rigkit_plugins.control.push_test import compute_push_directions
from rigkit_plugins.control.travel import Travel
from runners import create_scan_rig, get_compile_errors

MOUNTS = {
    "wedge": Rotation.from_euler("x", 30, degrees=True),
    "wall": Rotation.from_euler("y", 90, degrees=True),
    "ceiling": Rotation.from_euler("x", 180, degrees=True),
}
"""From the base frame to the world frame."""
BASE_POSITIONS = {"wedge": (0.3, 0.3, 0.3), "wall": (0.1, 0.0, 0.68), "ceiling": (0.03, 0.0, 0.65)}
DOWN = Rotation.from_euler("x", 180, degrees=True)
for_each_mount = pytest.mark.parametrize("mount", MOUNTS)


def compute_gravity(mount):
    return MOUNTS[mount].inv().apply([0, 0, -9.81]).round(9).tolist()


def make_settings(mount):
    return {"arm.base_pose": [*BASE_POSITIONS[mount], *MOUNTS[mount].as_quat().tolist()]} if mount else {}


def transform_to_base(mount, position, orientation=DOWN):
    if mount is None:
        return np.array([*position, *orientation.as_quat()])
    to_base = MOUNTS[mount].inv()
    return np.array([*to_base.apply(np.subtract(position, BASE_POSITIONS[mount])), *(to_base * orientation).as_quat()])


@cache
def run_scan(mount):
    """Return the summary and the tip's world positions, computed from the arm's own poses."""
    settings = {"patient.friction": 0, "sweep.path": [[0.02, 0.02]], "sweep.repeat": False, "sweep.dwell": 1}
    with create_scan_rig(make_settings(mount) | settings) as rig:
        positions = np.array([rig["arm.pose"][:3] for _ in iter(rig.step, False)])
    return rig.summary, MOUNTS[mount].apply(positions) + BASE_POSITIONS[mount] if mount else positions


@pytest.mark.slow
@for_each_mount
def test_scan_matches_the_level_scan(mount):
    summary, positions = run_scan(mount)
    level_summary, level_positions = run_scan(None)
    assert (summary.status, summary.reason) == ("completed", "sweep: reached the end of its path")
    for name, tolerance in (("force_mean_n", 0.05), ("force_sd_n", 0.05), ("force_peak_n", 0.2)):
        assert summary.metrics[name] == pytest.approx(level_summary.metrics[name], abs=tolerance)
    assert positions[-1] == pytest.approx(level_positions[-1], abs=0.005)
    assert np.linalg.norm(positions[:, :2] - (0.33, 0.02), axis=1).min() < 0.002


@for_each_mount
def test_travel_rises_before_it_crosses(mount):
    goal = transform_to_base(mount, (0.33, 0.03, 0.17))
    pose = transform_to_base(mount, (0.31, 0.0, 0.14))
    travel = Travel(tuple(goal), 0.008, tuple(compute_gravity(mount)))
    positions = []
    while (twist := travel.twist(np.zeros(6), pose)) is not None:
        pose[:3] += Rotation.from_quat(pose[3:]).apply(twist[:3]) * 0.008
        positions.append(MOUNTS[mount].apply(pose[:3]) + BASE_POSITIONS[mount])
    positions = np.array(positions)
    is_crossing = np.linalg.norm(positions[:, :2] - (0.31, 0.0), axis=1) > 0.001
    assert positions[is_crossing, 2].min() > 0.168
    assert positions[-1] == pytest.approx((0.33, 0.03, 0.17), abs=0.0011)


@for_each_mount
def test_scan_rises_above_the_body_on_its_way_to_the_start(mount):
    start = transform_to_base(mount, (0.31, 0.02, 0.16)).tolist()
    with create_scan_rig(make_settings(mount) | {"control.start": start}) as rig:
        positions = []
        while rig.step():
            positions.append(MOUNTS[mount].apply(np.array(rig["arm.pose"][:3])) + BASE_POSITIONS[mount])
            if positions[-1][1] > 0.018:
                break
    positions = np.array(positions)
    assert positions[-1] == pytest.approx((0.31, 0.018, 0.16), abs=0.001)
    assert positions[positions[:, 1] > 0.001, 2].min() > 0.158


@for_each_mount
def test_payload_gives_zero_in_free_air(mount):
    stops = [{"turn": [0.35, 0, 0]}, {"turn": [0, 0.35, 0]}]
    settings = {"wrist.mass": 0.8, "contact.mass": 0.8, "wrist.noise": 0, "wrist.drift": 0, "tour.stops": stops}
    with rigkit.Rig(rigkit.load("calibrate-payload", settings=make_settings(mount) | settings)) as rig:
        wrenches = [rig["contact.wrench"] for _ in iter(rig.step, False) if rig.now > 1]
    assert rig.summary.reason == "tour: visited every stop"
    assert np.linalg.norm(np.array(wrenches)[:, :3], axis=1).max() < 0.05


@for_each_mount
def test_payload_takes_gravity_from_its_own_setting(mount):
    payload = rigkit.lowlevel.create_component(
        "payload", {"mass": 0.8, "bias": [0] * 6, "gravity": compute_gravity(mount)}
    )
    payload.reset(0)
    orientation = DOWN * Rotation.from_euler("y", 20, degrees=True)
    force = orientation.inv().apply([0, 0, -9.81 * 0.8])
    pose = transform_to_base(mount, (0.3, 0, 0.2), orientation)
    contact = payload.analyze(
        0.0, make_readonly_array(*force, *np.cross([0, 0, 0.06], force)), make_readonly_array(*pose)
    )
    assert contact == pytest.approx(np.zeros(6), abs=1e-6)


@for_each_mount
def test_upright_and_planner_command_the_same_as_on_a_level_base(mount):
    components = {
        "stereo": {"use": "sim.stereo", "occluders": 0, "clutter": 0},
        "planner": {"use": "ultrasound.planner", "inputs": {"heights": "stereo.heights", "pose": "arm.pose"}},
        "upright": {"use": "upright", "inputs": {"pose": "arm.pose"}},
        "arm.start": [0.29, 0.03, 0.16],
        "arm.start_rotation": [0.05, 0.0, 0.0],
    }
    outputs = []
    for settings in ({}, make_settings(mount)):
        with create_scan_rig(components | settings) as rig:
            while rig.now < 0.2:
                rig.step()
            outputs.append({name: np.array(rig[name]) for name in ("planner.wrench", "upright.wrench", "upright.tilt")})
    level, tilted = outputs
    assert tilted["upright.tilt"] == pytest.approx(0.05, abs=1e-4)
    assert tilted["upright.wrench"] == pytest.approx(level["upright.wrench"], abs=1e-3)
    # The arm hides another part of the body from the camera.
    assert tilted["planner.wrench"] == pytest.approx(level["planner.wrench"], abs=1.5)


@for_each_mount
def test_push_directions_are_level(mount):
    to_base = MOUNTS[mount].inv()
    pose = np.array([*to_base.apply([0, 0.3, -0.2]), *(to_base * DOWN).as_quat()])
    directions = DOWN.apply(compute_push_directions(pose, tuple(compute_gravity(mount))))
    assert directions == pytest.approx(np.array([[0, 0, 1], [0, -1, 0], [-1, 0, 0]]), abs=1e-6)


@pytest.mark.slow
@needs_ur
@for_each_mount
def test_teach_measures_heights_and_paths_in_the_level_frame(mount, monkeypatch):
    start, too_high, *ends = (0.3, 0, 0.15), (0.3, 0.03, 0.16), (0.3, 0.03, 0.1), (0.32, -0.02, 0.11)
    poses = (transform_to_base(mount, position) for position in (start, start, too_high, *ends))
    monkeypatch.setattr(teach.by_hand, "listen", lambda *_: next(poses)[None])
    prompts = []

    def answer_prompt(prompt):
        prompts.append(prompt)
        return "s"

    settings = {"arm.gravity": compute_gravity(mount)}
    teach.teach(
        "ultrasound-scan", "taught.yaml", profiles=["hardware"], settings=settings, emulate=True, ask=answer_prompt
    )
    assert "not 1 cm below the start" in prompts[2]
    taught = rigkit.load("taught.yaml", profiles=["hardware"], emulate=True).resolved["components"]
    assert taught["arm"]["gravity"] == pytest.approx(compute_gravity(mount), abs=1e-4)
    assert taught["sweep"]["origin"] == pytest.approx(np.subtract(start, BASE_POSITIONS[mount])[:2], abs=1e-4)
    assert np.array(taught["sweep"]["path"]) == pytest.approx(np.array([[0, 0.03], [0.02, -0.02]]), abs=1e-4)
    assert taught["control"]["max_descent"] == pytest.approx(0.09, abs=1e-4)
    lowest, highest = taught["arm"]["workspace"]
    for position, is_expected_inside in (((0.3, 0, 0.23), True), ((0.3, 0.03, 0.07), True), ((0.3, 0, 0), False)):
        point = transform_to_base(mount, position)[:3]
        assert ((lowest < point) & (point < highest)).all() == is_expected_inside


@pytest.mark.slow
@needs_ur
def test_emulated_arm_is_mounted_as_the_driver_is_configured():
    settings = get_relaxed_settings() | {"arm.gravity": compute_gravity("ceiling"), "contact.mass": 0.35}
    settings |= {"tour.stops": [{"turn": [0.3, 0, 0]}], "tour.spin": 0.6, "tour.dwell": 0.5}
    summary = rigkit.run("calibrate-payload", profiles=["hardware"], settings=settings, emulate=True, out="run")
    assert summary.reason == "tour: visited every stop"
    recording = rigkit.Recording("run")
    assert Rotation.from_quat(recording["arm.pose"].values[0, 3:]).apply([0, 0, 1])[2] == pytest.approx(1, abs=1e-3)
    assert np.linalg.norm(recording["contact.wrench"].values[-50:, :3].mean(axis=0)) < 0.3


def test_camera_draws_the_arm_at_its_base_position():
    def render_image(settings):
        view = {"camera.position": [0.03, -0.8, 0.6], "camera.target": [0.03, 0, 0.6], "camera.occluders": 0}
        with create_scan_rig(settings | view | {"camera.noise": 0}, profiles=()) as rig:
            while rig.now < 0.3:
                rig.step()
            return rig["camera.image"].astype(int)

    difference = np.abs(render_image(make_settings("ceiling")) - render_image({})).max(axis=2)
    assert difference[125:150, 155:165].min() > 0
    assert difference[:60].max() == 0


def test_level_axes_are_stable_near_a_ceiling_mount():
    for gravity in ((0.1, 0, 9.81), (0, -0.1, 9.81), (-0.07, 0.07, 9.81)):
        rotation = Rotation.from_quat(compute_level_rotation(gravity))
        assert (rotation * MOUNTS["ceiling"].inv()).magnitude() < 0.011


@pytest.mark.parametrize("gravity", [[0, 0, -1], [0, 0, 0], [0, 0, -981]])
def test_gravity_in_another_unit_does_not_compile(gravity):
    assert "must be about 9.81 m/s^2" in get_compile_errors("ultrasound-scan", settings={"arm.gravity": gravity})


def test_gravity_survives_a_change_of_the_arm():
    scenario = {"extends": "calibrate-payload", "components": {"arm": {"gravity": [0, 0, 9.81]}}}
    plan = rigkit.load(scenario, profiles=["hardware"], settings={"arm.host": "127.0.0.1"})
    assert plan.parts["arm"].component.notes["gravity"] == (0, 0, 9.81)


def test_conflicting_gravity_vectors_do_not_compile():
    settings = {"arm.gravity": compute_gravity("wedge"), "contact.gravity": [0, 0, -9.81]}
    assert "30 degrees from" in get_compile_errors("ultrasound-scan", settings=settings)
    section = {"mass": 0.35, "centre": [0, 0, 0.06], "bias": [0] * 6, "gravity": [0, 0, -9.81]}
    Path("level.json").write_text(json.dumps({"format": 2, "payload": section}))
    settings = {"arm.gravity": [0, 0, 9.81], "arm.calibration": "level.json"}
    assert "If the base was remounted" in get_compile_errors("ultrasound-scan", settings=settings)
