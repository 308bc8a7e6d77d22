"""The forward solvers, against stored references, closed forms, physical laws and each other."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import rigkit
from rigkit_devices.scattering import bessel, nystrom
from rigkit_devices.scattering.forward import sample_centres, scatter
from rigkit_devices.scattering.layout import Layout
from rigkit_devices.scattering.shapes import curve, disc, ellipse, kite

ANGLES = np.arange(24) * np.pi / 12
STAR = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]) * (0.3 + 0.06 * np.cos(3 * ANGLES))[:, None]
NEAR_FIELD_LAYOUT = Layout.arc(5, 12, (0, 3), (1, 2), source_distance=2.3, receiver_distance=2.2)


def compute_relative_error(actual, expected):
    return (np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "nystrom"])
@pytest.mark.parametrize("name", ["disc", "kite", "multi_disc", "multi_shape"])
def test_fields_match_reference_files_to_ten_digits(data, name, method):
    reference_file = json.loads((data / f"scattering/reference/{name}.json").read_text())
    for case in reference_file["cases"]:
        scene = [(disc(entry["radius"]), entry["centre"]) for entry in case.get("discs", [case] * ("radius" in case))]
        scene += [
            ({"kite": kite, "disc": disc}[entry["shape"]](entry["scale"]), entry["offset"])
            for entry in case.get("obstacles", ())
        ]
        layout = Layout(case["k"], reference_file["theta"], case["incident_angle"])
        field = scatter(layout, *zip(*scene or [(kite(), (0, 0))], strict=True), method=method)
        assert compute_relative_error(field, np.array(case["u_inf"]) @ (1, 1j)) < 1e-10


def test_kite_gives_the_value_in_colton_and_kress():
    assert scatter(Layout(1, [0], 0), [kite()], [(0, 0)])[0] == pytest.approx(-1.62745750 + 0.60222591j, abs=2e-8)


@given(st.floats(-2.5, 2.6), st.floats(0, 6.3))
def test_hankel_functions_match_scipy(exponent, angle):
    x = 10**exponent
    orders = np.arange(-20, 21)
    actual = np.empty(41, complex)
    bessel.compute_outgoing_waves(x * np.exp(1j * angle), 20, actual, np.empty(bessel.SCRATCH_LENGTH))
    assert actual == pytest.approx(special.hankel1(orders, x) * np.exp(1j * orders * angle), rel=2e-12)


@pytest.mark.parametrize("material", ["hard", "penetrable"])
def test_one_disc_follows_its_series(material):
    n = np.arange(-30, 31)
    x = 5 * 0.7
    m = 3**0.5
    layout = Layout.arc(5, 16, incidence=0.4)
    value, slope = (0, 1) if material == "hard" else (m * special.jvp(n, m * x), special.jv(n, m * x))
    t = -(value * special.jv(n, x) - slope * special.jvp(n, x)) / (
        value * special.hankel1(n, x) - slope * special.h1vp(n, x)
    )
    expected = np.sqrt(2 / (5 * np.pi)) * np.exp(-0.25j * np.pi) * np.exp(1j * np.outer(layout.angles - 0.4, n)) @ t
    assert compute_relative_error(scatter(layout, [disc(0.7, material, 3)], [(0, 0)]), expected) < 1e-10


def test_mixed_scene_conserves_energy_and_is_reciprocal():
    shapes = [disc(0.4, "hard"), disc(0.3, "penetrable", 5), kite(0.2, 1)]
    centres = [(0, 0), (0.8, 0.1), (-0.5, 1.2)]
    field = scatter(Layout.arc(4, 128), shapes, centres)
    assert 2 * np.pi * np.mean(np.abs(field) ** 2) == pytest.approx(
        -np.sqrt(2 * np.pi) * (1j**0.5 * field[0]).real, 1e-9
    )
    forward = scatter(Layout(4, [0.5], 2 + np.pi, 3, 4), shapes, centres)
    assert forward == pytest.approx(scatter(Layout(4, [2], 0.5 + np.pi, 4, 3), shapes, centres), 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("layout", [Layout.arc(1), Layout.arc(12), NEAR_FIELD_LAYOUT], ids=["k1", "k12", "near"])
@pytest.mark.parametrize(
    "shapes",
    [[disc(0.3), disc(0.1)], [kite(0.2)] * 2, [ellipse(0.5, 0.15, 1), curve(STAR), disc(0.2)]],
    ids=["discs", "kites", "mixed"],
)
def test_stated_accuracy_holds_for_close_and_distant_scenes(layout, shapes):
    centres = sample_centres(shapes, 400, np.random.default_rng(3), 1.4)
    centres = centres[np.linalg.norm(centres[:, 0] - centres[:, 1], axis=1).argsort()[[0, 5, 15, 40, 90, 200]]]
    reference = nystrom.compute_fields(layout, shapes, centres @ (1, 1j), [192] * len(shapes))
    assert compute_relative_error(scatter(layout, shapes, centres, 1e-8), reference) < 1e-8


def test_curve_accepts_either_direction_and_a_repeated_first_point():
    points = np.column_stack([0.5 * np.cos(ANGLES), 0.2 * np.sin(ANGLES)])
    for variant in (points, points[::-1], [*points, points[0]]):
        fields = (scatter(NEAR_FIELD_LAYOUT, [shape], [(0.1, 0.2)]) for shape in (curve(variant), ellipse(0.5, 0.2)))
        assert compute_relative_error(*fields) < 1e-9
    with pytest.raises(rigkit.InputError, match="crosses itself"):
        curve(np.column_stack([np.cos(ANGLES + 0.1), np.sin(2 * ANGLES + 0.2)]))


@pytest.mark.parametrize(
    ("shapes", "centres", "cause"),
    [
        ([disc(0.3)] * 2, [(0, 0), (0.59, 0)], "1 and 2 overlap"),
        ([kite(0.2)] * 2, [[(0, 0), (1, 0)], [(0, 0), (0.3, 0)]], "overlap or touch in scene 2"),
        ([ellipse(1, 0.8), kite(0.1)], [(0, 0), (0.1, 0)], "overlap"),
        ([kite(0.1), ellipse(1, 0.8)], [(0, 0), (0.1, 0)], "overlap"),
        ([disc(0.3)], [(2.2, 0)], "inside obstacle 1"),
        ([disc(300)], [(0, 0)], "units"),
        ([kite(0.2), disc(0.1, "hard")], [(0, 0), (-0.31, 0)], "too close"),
    ],
)
def test_impossible_scenes_are_refused(shapes, centres, cause):
    with pytest.raises(rigkit.InputError, match=cause):
        scatter(NEAR_FIELD_LAYOUT, shapes, centres)
