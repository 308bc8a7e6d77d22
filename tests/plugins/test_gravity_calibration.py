"""`calibrate payload` on tilted bases and on faulty logs, against wrenches that SciPy's rotations produce."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rigkit
from paths import FIXTURE_ROOT
from rigkit_devices.arm.calibration import read_calibration
from rigkit_plugins.calibration.command import calibrate
from runners import run_cli

CENTRE = (0.01, -0.005, 0.06)
BIAS = (0.5, -0.3, 1.0, 0.01, -0.02, 0.005)
LEVEL = (0, 0, -9.81)
WEDGE = (0, -4.905, -8.4957)
WALL = (9.81, 0, 0)
CEILING = (0, 0, 9.81)


def write_table(gravity, transform=lambda wrenches: wrenches, mass=0.8, tilt_range=(0.6, 0.6, 0.6)):
    rng = np.random.default_rng(0)
    pointing_down = Rotation.align_vectors([gravity], [[0, 0, 1]])[0]
    rotations = pointing_down * Rotation.from_rotvec(rng.uniform(-1, 1, (18, 3)) * tilt_range)
    forces = rotations.inv().apply(np.multiply(gravity, mass))
    noise = rng.normal(0, [0.02] * 3 + [0.001] * 3, (18, 6))
    wrenches = transform(np.hstack([forces, np.cross(CENTRE, forces)]) + BIAS + noise)
    rows = np.hstack([wrenches, rotations.as_quat()])
    np.savetxt("poses.csv", rows, delimiter=",", header="fx,fy,fz,tx,ty,tz,qx,qy,qz,qw", comments="")
    return "poses.csv"


def record_tour(settings):
    stops = [{}, *({"turn": turn} for turn in ([0.5, 0, 0], [0, 0.5, 0], [-0.5, 0, 0], [0, -0.35, 0]))]
    summary = rigkit.run(
        "calibrate-payload", settings=settings | {"tour.stops": stops, "tour.spin": 0.6}, out="run", report=False
    )
    assert summary.reason == "tour: visited every stop"
    return "run"


@pytest.mark.parametrize(("gravity", "hint"), [(LEVEL, None), (WEDGE, None), (WALL, (9, 0, -4)), (CEILING, CEILING)])
def test_table_gives_gravity_with_mass_centre_and_bias(gravity, hint):
    section = calibrate("payload", write_table(gravity), gravity=hint)
    assert section.gravity == pytest.approx(gravity, abs=0.06)
    assert section.mass == pytest.approx(0.8, abs=0.003)
    assert section.centre == pytest.approx(CENTRE, abs=5e-4)
    assert section.bias == pytest.approx(BIAS, abs=0.05)
    assert section.residuals == pytest.approx({"force_n": 0.02, "torque_nm": 0.001}, rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("gravity", [WEDGE, WALL, CEILING])
def test_tour_gives_a_hidden_gravity_that_the_arm_then_uses(gravity):
    section = calibrate("payload", record_tour({"arm.true_gravity": gravity, "wrist.mass": 0.8}))
    assert section.gravity == pytest.approx(gravity, abs=0.15)
    assert section.mass == pytest.approx(0.8, abs=0.005)
    plan = rigkit.load("ultrasound-scan", settings={"arm.calibration": "calibration.json"})
    assert plan.parts["control"].component.input_sources["wrench"].notes["gravity"] == section.gravity


@pytest.mark.slow
@pytest.mark.parametrize("gravity", [LEVEL, WALL, CEILING])
def test_tour_with_a_negated_sensor_is_refused(gravity):
    # A sensor that is mounted half a revolution about z negates the two forces that small tilts change.
    run = record_tour({"arm.true_gravity": gravity, "wrist.rotation": [0, 0, np.pi]})
    with pytest.raises(rigkit.InputError, match="check-force"):
        calibrate("payload", run)


@pytest.mark.parametrize(("gravity", "hint"), [(LEVEL, None), (WEDGE, None), (WALL, None), (CEILING, CEILING)])
def test_table_with_a_negated_sensor_is_refused(gravity, hint):
    with pytest.raises(rigkit.InputError, match="flipped sign"):
        calibrate("payload", write_table(gravity, np.negative), gravity=hint)
    assert not Path("calibration.json").exists()


@pytest.mark.slow
def test_ceiling_table_needs_the_gravity_option():
    table = write_table(CEILING)
    with pytest.raises(rigkit.InputError, match="confirm it with --gravity"):
        calibrate("payload", table)
    assert "180.0 degrees from level" in run_cli("calibrate", "payload", table, "--gravity", -0.0, 0, 9.81).stdout
    with pytest.raises(rigkit.InputError, match="--gravity: its length is 1 "):
        calibrate("payload", table, gravity=(0, 0, 1))


@pytest.mark.parametrize("column_order", [(4, 3, 5), (3, 5, 4), (5, 4, 3), (4, 5, 3)])
def test_swapped_torque_columns_are_refused(column_order):
    with pytest.raises(rigkit.InputError, match="torques do not fit"):
        calibrate("payload", write_table(LEVEL, lambda wrenches: wrenches[:, [0, 1, 2, *column_order]]))


@pytest.mark.parametrize("deviation", [0.0, 0.0003, 0.002, 0.01, 1.0])
def test_torque_columns_of_pure_noise_are_refused(deviation):
    noise = np.random.default_rng(1).normal(0, deviation, (18, 3))
    with pytest.raises(rigkit.InputError, match="torques do not fit"):
        calibrate("payload", write_table(LEVEL, lambda wrenches: np.hstack([wrenches[:, :3], noise])))


@pytest.mark.parametrize(
    ("factors", "cause"),
    [
        ((-1, -1, -1), "sign is probably flipped"),
        ((-1, 1, 1), "torques do not fit"),
        ((1, -1, 1), "torques do not fit"),
        ((1000,) * 3, "divide N mm by 1000"),
        ((0.001,) * 3, "do not follow its weight"),
    ],
)
def test_negated_or_wrongly_scaled_torques_are_refused(factors, cause):
    with pytest.raises(rigkit.InputError, match=cause):
        calibrate("payload", write_table(LEVEL, lambda wrenches: wrenches * (1, 1, 1, *factors)))


def test_tool_that_hangs_below_a_sensor_whose_z_axis_points_up_is_accepted():
    rows = np.loadtxt(write_table(LEVEL), delimiter=",", skiprows=1)
    rows[:, :6] *= (1, -1, -1, 1, -1, -1)
    rows[:, 6:] = (Rotation.from_quat(rows[:, 6:]) * Rotation.from_rotvec([np.pi, 0, 0])).as_quat()
    np.savetxt("inverted.csv", rows, delimiter=",", header="fx,fy,fz,tx,ty,tz,qx,qy,qz,qw", comments="")
    assert calibrate("payload", "inverted.csv").centre == pytest.approx(np.multiply(CENTRE, (1, -1, -1)), abs=5e-4)


def test_log_from_a_base_tilted_by_30_degrees_gives_the_true_payload():
    section = calibrate("payload", FIXTURE_ROOT / "tables/tilted_base_poses.csv")
    assert section.mass == pytest.approx(0.8, abs=0.002)
    assert section.centre == pytest.approx((0, 0, 0.06), abs=2e-4)
    assert section.bias == pytest.approx(BIAS, abs=0.02)


def test_poses_about_one_axis_give_the_payload_but_no_gravity():
    section = calibrate("payload", write_table(LEVEL, tilt_range=(2, 0, 0)))
    assert section.mass == pytest.approx(0.8, abs=0.003)
    assert section.gravity is None
    with pytest.raises(rigkit.InputError, match="larger tilts about two axes"):
        calibrate("payload", write_table(WEDGE, tilt_range=(2, 0, 0)))


def test_format_1_file_keeps_every_section_when_it_is_migrated():
    sections = {
        "payload": {"mass": 0.5, "centre": [0, 0, 0.05], "bias": [1] * 6},
        "tip": {"tool": [0, 0, 0.2], "tip": [0, 0, 0.16]},
        "time": {"offset": -0.06},
        "latency": {"delay": 0.03, "lag": 0.02},
    }
    path = Path("calibration.json")
    path.write_text(json.dumps({"format": 1, **sections}))
    assert read_calibration(path).model_dump(mode="json", exclude_defaults=True) == sections
    calibrate("payload", write_table(WEDGE))
    document = json.loads(path.read_text())
    assert document["format"] == 2
    assert all(sections[name].items() <= document[name].items() for name in ("tip", "time", "latency"))
