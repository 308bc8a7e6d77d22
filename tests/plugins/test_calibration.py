"""Calibration: real logs against their published answers, and unknown tools in simulation and through the emulators."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rigkit
from emulation_support import get_relaxed_settings, needs_ur
from plus_files import make_matrix, write_sequence
from rigkit_plugins.calibration.command import calibrate
from runners import get_compile_errors, run_cli, run_scan_scenario

TRUE_TOOL = {
    "arm.true_tool": [0.004, -0.003, 0.1935],
    "wrist.tip": [0.004, -0.003, 0.156],
    "wrist.mass": 0.8,
    "wrist.centre": [0.01, -0.005, 0.08],
}
CALIBRATION_SETTINGS = {"arm.calibration": "calibration.json", "contact.calibration": "calibration.json"}


def record_run(name, settings, **options):
    rig = rigkit.Rig(rigkit.load(f"calibrate-{name}", settings=settings, **options), out=name, realtime=bool(options))
    summary = rig.run()
    assert summary.status == "completed", summary.reason
    return name


def get_error_message(*arguments, **options):
    with pytest.raises(rigkit.InputError) as caught:
        calibrate(*arguments, **options)
    return str(caught.value)


def write_table(name, header, rows):
    np.savetxt(name, rows, delimiter=",", header=header, comments="")
    return name


@pytest.mark.slow
def test_real_poses_give_the_published_payload(data):
    result = json.loads(
        run_cli("calibrate", "payload", data / "ultrasound/ft/0-calibration_fts-accel.csv", "--json").stdout
    )
    assert result["mass"] == pytest.approx(0.932, abs=0.005)
    assert result["centre"] == pytest.approx([0.0003, 0.0001, 0.0439], abs=1e-4)
    assert result["bias"] == pytest.approx([9.077, -1.018, 9.985, 0.433, -0.692, -0.157], abs=0.002)
    assert result["residuals"] == pytest.approx({"force_n": 0.091, "torque_nm": 0.0032}, rel=0.02)


@pytest.mark.slow
def test_real_water_tank_gives_plus_time_offset_and_cannot_calibrate_the_image(data):
    video, poses = (
        data / f"ultrasound/plus/WaterTankBottomTranslation{name}Buffer.igs.mha" for name in ("Video", "Tracker")
    )
    assert calibrate("time", video, poses=poses).offset == pytest.approx(-0.0648, abs=0.005)
    assert "too alike" in get_error_message("image", video, poses=poses)
    assert "another file" in get_error_message("time", video)
    assert list(json.loads(Path("calibration.json").read_text())) == ["format", "time"]


@pytest.mark.slow
def test_trimmed_pose_only_file_gives_plus_time_offset(data):
    directory = data / "ultrasound/plus"
    video = directory / "WaterTankBottomTranslationVideoBuffer.igs.mha"
    poses = directory / "WaterTankBottomTranslationTrackerBuffer-trimmed.igs.mha"
    assert calibrate("time", video, poses=poses).offset == pytest.approx(-0.0648, abs=0.005)
    assert "--poses applies only" in get_error_message("tip", video, poses=poses)


def test_time_offset_excludes_frames_in_a_tracking_dropout():
    frame_times = np.arange(0, 8, 0.1)
    floor_rows = 60 + 30 * np.sin(3 * (frame_times - 0.07))
    images = 200 * np.exp(-(((np.arange(120)[:, None] - floor_rows[:, None, None]) / 2) ** 2)) * np.ones(32)
    video = write_sequence("video.mha", images, {}, times=frame_times)
    pose_times = np.arange(0, 8, 0.02)
    transforms = {"ProbeToTracker": [make_matrix((0, 0, 15 * np.sin(3 * time))) for time in pose_times]}
    statuses = {"ProbeToTracker": dict.fromkeys(range(120, 190), "OUT_OF_VIEW")}
    poses = write_sequence("poses.mha", len(pose_times), transforms, statuses, pose_times)
    assert calibrate("time", video, poses=poses).offset == pytest.approx(-0.07, abs=0.001)


@pytest.mark.slow
def test_unknown_tool_is_recovered_and_only_then_does_the_scan_meet_its_targets():
    payload = calibrate("payload", record_run("payload", TRUE_TOOL))
    assert payload.mass == pytest.approx(0.8, abs=0.005)
    assert payload.centre == pytest.approx((0.01, -0.005, 0.08), abs=0.001)
    assert "too alike" in get_error_message("tip", "payload")
    tip = calibrate("tip", record_run("tip", TRUE_TOOL | CALIBRATION_SETTINGS))
    assert [*tip.tool, *tip.tip] == pytest.approx(TRUE_TOOL["arm.true_tool"] + TRUE_TOOL["wrist.tip"], abs=0.0006)
    before, after = (
        run_scan_scenario(TRUE_TOOL | overrides, duration=20).metrics for overrides in ({}, CALIBRATION_SETTINGS)
    )
    assert after["force_mean_n"] == pytest.approx(10, abs=0.2)
    assert after["force_sd_n"] < 1
    assert after["tilt_mean_deg"] < 1.5
    assert before["tilt_mean_deg"] > 2.5


@pytest.mark.slow
def test_unknown_image_plane_delay_and_latency_are_recovered():
    offset = [0.002, 0.001, -0.003]
    rotation_vector = [0.05, -0.03, 0.08]
    true_probe = {
        "probe.delay": 0.06,
        "probe.offset": offset,
        "probe.rotation": rotation_vector,
        "arm.delay": 5,
        "arm.lag": 0.04,
    }
    assert calibrate("time", record_run("timing", true_probe)).offset == pytest.approx(-0.06, abs=0.002)
    latency = calibrate("latency", "timing")
    # A command reaches the joints a tick later, and the simulator's lag starts half a tick early.
    assert latency.delay + latency.lag == pytest.approx(5.5 * 0.008 + 0.04, abs=0.003)
    assert "too alike" in get_error_message("image", "timing")
    matrix = np.array(calibrate("image", record_run("image", true_probe | {"probe.rate": 8})).matrix)
    for column, row in ((0, 0), (199, 239)):
        expected = (
            Rotation.from_rotvec(rotation_vector).apply([(column - 99.5) * 0.00025, 0, (row + 0.5) * 0.00025]) + offset
        )
        assert (matrix @ (column, row, 0, 1))[:3] == pytest.approx(expected, abs=0.0005)


def test_tables_give_the_tip_and_latency_and_poses_about_one_axis_are_refused():
    rng = np.random.default_rng(0)
    tool = np.array([0.01, -0.02, 0.2])
    for axes, name in (((1, 1, 1), "good.csv"), ((0, 1, 0), "one.csv")):
        rotations = Rotation.from_rotvec(rng.uniform(-0.5, 0.5, (20, 3)) * axes)
        write_table(
            name,
            "X,Y,Z,qx,qy,qz,qw",
            np.hstack([0.3 - rotations.apply(tool) + rng.normal(0, 1e-4, (20, 3)), rotations.as_quat()]),
        )
    result = calibrate("tip", "good.csv")
    assert result.tool == pytest.approx(tool, abs=3e-4)
    assert result.residuals["position_m"] == pytest.approx(3**0.5 * 1e-4, rel=0.3)
    assert "too alike" in get_error_message("tip", "one.csv")
    times = np.arange(0, 6, 0.004)
    command, position = (0.01 * np.sin(3 * (times - delay).clip(0)) ** 2 for delay in (0, 0.07))
    result = calibrate(
        "latency", write_table("log.csv", "time,command,position", np.column_stack([times, command, position]))
    )
    assert result.delay + result.lag == pytest.approx(0.07, abs=0.002)


def test_invalid_calibration_file_is_reported_and_left_unchanged():
    Path("calibration.json").write_text('{"payload": {"mass": 350}}')
    assert "payload.mass" in get_compile_errors("ultrasound-scan", settings={"contact.calibration": "calibration.json"})
    assert "not a calibration" in get_error_message("tip", "absent.csv")
    assert "350" in Path("calibration.json").read_text()


@pytest.mark.slow
@needs_ur
@pytest.mark.extended
def test_unknown_tool_is_recovered_through_the_emulators():
    simulated_components = {
        "arm": {"true_tool": TRUE_TOOL["arm.true_tool"]},
        "patient": {"divot": [0.304, 0.003, 0.111]},
    }
    simulated_components["wrist"] = {name: TRUE_TOOL[f"wrist.{name}"] for name in ("tip", "mass", "centre")}
    rotations = [[0.3, 0, 0], [0, 0.3, 0], [-0.3, 0, 0], [0, -0.3, 0]]
    for calibration_type, overrides in (
        ("payload", {"tour.spin": 0.6, "tour.dwell": 0.6}),
        ("tip", {"tour.spin": 0.3} | CALIBRATION_SETTINGS),
    ):
        scenario = {
            "extends": f"calibrate-{calibration_type}",
            "components": simulated_components | ({} if calibration_type == "tip" else {"patient": {}}),
        }
        settings = (
            get_relaxed_settings() | overrides | {"tour.stops": [{}, *({"turn": rotation} for rotation in rotations)]}
        )
        summary = rigkit.run(
            scenario,
            profiles=["hardware"],
            settings=settings,
            emulate=True,
            out=calibration_type,
            duration=90,
            report=False,
        )
        assert summary.reason == "tour: visited every stop"
        calibrate(calibration_type, calibration_type)
    result = json.loads(Path("calibration.json").read_text())
    assert result["payload"]["mass"] == pytest.approx(0.8, abs=0.02)
    assert result["tip"]["tool"] == pytest.approx(TRUE_TOOL["arm.true_tool"], abs=0.002)
