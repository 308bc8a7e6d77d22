"""The contact model and breathing, against closed forms and an independent elastic solver."""

from pathlib import Path

import numpy as np
import pytest
from scipy.interpolate import CubicHermiteSpline
from scipy.spatial.transform import Rotation

import rigkit
from patient_support import DOWN, TOP, create_patient
from rigkit_devices.sim.contact import compute_face_points

LENGTH = 0.05
WIDTH = 0.012


def measure_contact(world, position, orientation=DOWN, velocity=(0, 0, 0)):
    """Return the true state with the tip at `position`, arriving at `velocity`."""
    for now in (0.0, 0.001):
        world.tool[:] = [*(position + (now - 0.001) * np.array(velocity)), *orientation.as_quat()]
        truth = world.advance(now)
    return {name: np.copy(value) for name, value in truth.items()}


def test_force_is_stiffness_times_depth_and_zero_in_free_space():
    assert measure_contact(create_patient(), TOP - [0, 0, 0.005])["wrench"] == pytest.approx(
        [0, 0, -10, 0, 0, 0], abs=1e-6
    )
    above = measure_contact(create_patient(), TOP + [0, 0, 0.002])  # noqa: RUF005
    assert not above["wrench"].any()
    assert above["clearance"] == pytest.approx(0.002)


def test_damping_adds_to_the_force_and_never_pulls():
    assert measure_contact(create_patient(damping=50), TOP - [0, 0, 0.005], velocity=[0, 0, -0.02])["wrench"][
        2
    ] == pytest.approx(-11)
    assert measure_contact(create_patient(damping=500), TOP - [0, 0, 0.005], velocity=[0, 0, 0.1])["wrench"][2] == 0


def test_friction_opposes_sliding_by_its_coefficient():
    wrench = measure_contact(create_patient(friction=0.3), TOP - [0, 0, 0.005], velocity=[0.03, 0.04, 0])["wrench"]
    assert DOWN.apply(wrench[:3]) == pytest.approx([-3 * 0.6, -3 * 0.8, 10], rel=1e-3)


@pytest.mark.parametrize(("axis", "side", "factor"), [(1, LENGTH, 1.9), (0, WIDTH, 3.9)])
def test_tilt_gives_a_lateral_force_and_a_restoring_torque(axis, side, factor):
    angle = 0.03
    truth = measure_contact(create_patient(), TOP - [0, 0, 0.005], DOWN * Rotation.from_rotvec(angle * np.eye(3)[axis]))
    wrench = truth["wrench"]
    assert truth["tilt"] == pytest.approx(angle)
    assert abs(wrench[1 - axis] / wrench[2]) == pytest.approx(np.tan(angle))
    assert wrench[3 + axis] == pytest.approx(-factor * 2000 * side**2 / 12 * angle, rel=2e-3)


def test_default_tilt_factors_are_those_of_an_elastic_half_space():
    # Boundary elements: Love's settlement under each uniformly loaded rectangle, graded towards the edges.
    xs, ys = (-side / 2 * np.cos(np.linspace(0, np.pi, count)) for side, count in ((LENGTH, 41), (WIDTH, 17)))
    x, y = (grid.ravel() for grid in np.meshgrid((xs[1:] + xs[:-1]) / 2, (ys[1:] + ys[:-1]) / 2, indexing="ij"))
    u = xs[None, :, None] - x[:, None, None]
    v = ys[None, None, :] - y[:, None, None]
    corners = u * np.arcsinh(v / abs(u)) + v * np.arcsinh(u / abs(v))
    settlement = np.diff(np.diff(corners, axis=1), axis=2).reshape(len(x), -1)
    area = np.outer(np.diff(xs), np.diff(ys)).ravel()
    normal, along, across = (area * shape @ np.linalg.solve(settlement, shape) for shape in (np.ones_like(x), x, y))
    factors = along / normal / (LENGTH**2 / 12), across / normal / (WIDTH**2 / 12)
    assert create_patient().settings.tilt_factor == pytest.approx(factors, rel=0.05)


def test_centre_of_pressure_stays_on_the_face():
    wrench = measure_contact(create_patient(), TOP + [0, 0, 0.005], DOWN * Rotation.from_euler("y", 0.4))["wrench"]  # noqa: RUF005
    assert 0.8 * LENGTH / 2 < abs(wrench[4] / wrench[2]) <= LENGTH / 2 + 1e-12


@pytest.mark.parametrize("direction", [(0, 0), (0.3, 0), (-0.2, 0.35)])
def test_probe_along_a_domes_radius_is_normal_and_its_force_follows_the_mean_depth(direction):
    radius = 0.15
    depth = 0.012
    orientation = Rotation.from_rotvec([*direction, 0])
    truth = measure_contact(
        create_patient(shape="dome"),
        TOP - [0, 0, radius] + orientation.apply([0, 0, radius - depth]),
        orientation * DOWN,
    )
    sag = (LENGTH**2 + WIDTH**2) / 12 / (2 * (radius - depth))
    assert np.degrees(truth["tilt"]) < 0.05
    assert truth["wrench"][2] == pytest.approx(-2000 * (depth - sag), rel=0.01)
    assert np.abs(truth["wrench"][:2]).max() < 0.1


def test_wrench_converges_with_more_points():
    pose = TOP - [0.01, 0.02, 0.003], DOWN * Rotation.from_rotvec([0.1, 0.2, 0.3])
    coarse = create_patient(shape="waves")
    fine = create_patient(shape="waves")
    fine._points = compute_face_points(LENGTH, WIDTH, 80, 30)
    assert measure_contact(coarse, *pose)["wrench"] == pytest.approx(
        measure_contact(fine, *pose)["wrench"], rel=0.03, abs=0.01
    )


def test_table_is_hard():
    assert measure_contact(create_patient(), np.array([0.31, 0.3, -0.001]))["wrench"][2] == pytest.approx(-50)


def test_body_that_is_translated_and_rotated_gives_the_same_wrench():
    offset = np.array([0.03, 0.05, -0.015])
    rotation = Rotation.from_euler("z", np.pi / 2)
    expected = measure_contact(create_patient(shape="torso"), TOP + offset)["wrench"]
    moved = create_patient(shape="torso", position=[0.4, 0.1], heading=np.pi / 2)
    assert expected[2] < -5
    assert measure_contact(moved, np.array([0.4, 0.1, 0.1]) + rotation.apply(offset), rotation * DOWN)[
        "wrench"
    ] == pytest.approx(expected)


def test_sine_breathing_and_drift_move_the_skin():
    world = create_patient(breathing={"depth": 0.02, "per_minute": 12}, drift=[0.001, 0, 0.0005])
    world.tool[:] = [*TOP + np.array([0, 0, 0.05]), *DOWN.as_quat()]
    for now in np.arange(0, 12, 0.37):
        lift = -0.01 * np.cos(2 * np.pi * now / 5) + 0.0005 * now
        assert world.advance(now)["clearance"] == pytest.approx(0.05 - lift, abs=1e-7)
    assert world.body.x[0] == pytest.approx(0.31 + 0.001 * now)


def test_real_trace_moves_the_skin_by_its_whole_amplitude(data):
    (file,) = (data / "ultrasound/breathing").glob("*-O-*.csv")
    times, z = np.loadtxt(file.read_text().replace(",", ".").splitlines()[1:], delimiter=";", usecols=(1, 4)).T / 1000
    world = create_patient(breathing={"file": str(file), "time": "timestamp", "time_unit": "ms", "unit": "mm"})
    expected = CubicHermiteSpline(times, z - np.median(z), np.gradient(z, times))
    for now in np.arange(0, times[-1], 0.23):
        assert world.advance(now)["lift"] == pytest.approx(expected(now), abs=1e-12)
        assert world.advance(2 * times[-1] - now)["lift"] == pytest.approx(expected(now), abs=1e-12)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"time_unit": "ms"}, "Is unit m right"),
        ({"unit": "mm"}, "Is time_unit s right"),
        ({"column": "y"}, 'no column "y"'),
        ({"depth": 0.01}, "not both"),
    ],
)
def test_trace_in_the_wrong_unit_is_refused(settings, cause):
    Path("trace.csv").write_text("time,z\n0,60\n100,65\n200,61\n")
    with pytest.raises(rigkit.InputError, match=cause):
        create_patient(breathing={"file": "trace.csv"} | settings)
