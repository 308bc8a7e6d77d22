"""`scattering.locate`, its files, its networks and its scenario. Sound-soft fields are from Nystrom's method."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import rigkit
from plugin_commands import invoke_command
from rigkit_devices.scattering.files import WaveReader
from rigkit_devices.scattering.forward import scatter
from rigkit_devices.scattering.layout import Layout, add_noise
from rigkit_devices.scattering.shapes import disc, kite
from rigkit_devices.scattering.waves import make_waves
from rigkit_plugins import scattering
from rigkit_plugins.scattering import evaluation, tables, training
from rigkit_plugins.scattering.matching import compute_position_error
from runners import run_cli

CENTRES = [(-0.8, 0.5), (0.9, -0.4)]
DISCS = [disc(0.3)] * 2
KNOWN_SETTINGS = {"k": 5, "radius": 0.3, "count": 2}
RING = Layout.arc(5)


def simulate_field(layout=RING, shapes=DISCS, centres=CENTRES, noise=0.0, seed=0):
    method = "nystrom" if shapes[0].material == "soft" else "auto"
    return add_noise(scatter(layout, shapes, centres, 1e-8, method), noise, np.random.default_rng(seed))


def write_field_table(name="field.csv", layout=RING, **scene):
    field = simulate_field(layout, **scene)
    np.savetxt(
        name, np.column_stack([layout.angles, field.real, field.imag]), "%.9g", ",", header="angle,re,im", comments=""
    )
    return name


def locate_file(file, **settings):
    return next(rigkit.analyze("scattering.locate", file, settings=settings))


def create_locator(**settings):
    analyzer = rigkit.lowlevel.create_component("scattering.locate", settings)
    analyzer.reset(0)
    return analyzer


@pytest.mark.slow
def test_command_gives_the_centres_and_draws_the_fit():
    settings = [word for name, value in KNOWN_SETTINGS.items() for word in ("--set", f"{name}={value}")]
    result = json.loads(
        run_cli("analyze", "scattering.locate", write_field_table(), *settings, "--json", "--out", "out").stdout
    )
    assert np.array(result["centres"]) == pytest.approx(np.array(CENTRES), abs=1e-6)
    assert (result["reliable"], result["residual"] < 1e-6) == (True, True)
    assert Path(result["fit"]).read_bytes().startswith(b"\x89PNG")


def test_every_file_format_gives_the_same_scene():
    field = simulate_field()
    np.savez("a.npz", angle=RING.angles, re=field.real, im=field.imag, k=5)
    scipy.io.savemat("b.MAT", {"theta": RING.angles[:, None], "u_inf": field})
    rows = [
        f"{z.imag:.9f};{(a + 180) % 360 - 180:.1f};{z.real:.9f}"
        for a, z in zip(np.degrees(RING.angles), field, strict=True)
    ]
    text = "\r\n".join(["Run 7", "", "Im;Angle (°);Re", *rows[::-1], ";;"]).replace(".", ",")
    Path("c.csv").write_text(text, encoding="utf-8-sig")
    results = list(rigkit.analyze("scattering.locate", ".", settings=KNOWN_SETTINGS | {"method": "network"}))
    assert len(results) == 3
    assert [compute_position_error(result["centres"], results[0]["centres"]) < 1e-4 for result in results] == [True] * 3
    assert compute_position_error(results[0]["centres"], CENTRES) < 0.05


def test_bad_files_and_settings_are_refused_with_the_cause():
    for text, cause in (
        ("angle,re,im\n0,1,1\n90,1,1\n180,1,1", "call it angle_deg"),
        ("angle,re\n0,1\n1,1", "it has no im"),
        ("angle,re,im\n0,1,1\n1,,1", "field.csv:3"),
        ("angle,re,im\n0,0,0\n1,0,0\n2,0,0", "zero"),
        ("angle,re,im\n0,1,1\n1,1,1", "too few"),
        ("angle,re,im,k\n0,1,1,2\n1,1,1,3", "no k = 5, only: 2, 3"),
    ):
        Path("field.csv").write_text(text)
        assert cause in locate_file("field.csv", **KNOWN_SETTINGS)["error"]
    np.savez("pickled.npz", angle=np.array([{}]))
    assert "cannot be read" in locate_file("pickled.npz", **KNOWN_SETTINGS)["error"]
    assert "--set k=" in locate_file(write_field_table())["error"]
    assert "units" in locate_file(write_field_table(), k=5000)["error"]


@pytest.mark.slow
def test_network_is_never_used_outside_its_set_up():
    for layout, overrides, cause in (
        (Layout.arc(4), {"k": 4}, "k = 5"),
        (Layout.arc(5, 20), {}, "25 receivers"),
        (Layout.arc(5, incidence=1), {"incidence": 1}, "25 receivers"),
        (Layout.arc(5, receiver_distance=6), {"receiver_distance": 6}, "far field"),
    ):
        file = write_field_table(layout=layout)
        assert cause in locate_file(file, **KNOWN_SETTINGS | overrides, method="network")["error"]
        assert compute_position_error(locate_file(file, **KNOWN_SETTINGS | overrides)["centres"], CENTRES) < 1e-5


@pytest.mark.slow
def test_wrong_models_are_not_reliable():
    kites = locate_file(write_field_table(shapes=[kite(0.2)] * 2, noise=0.05), **KNOWN_SETTINGS)
    small = locate_file(write_field_table(noise=0.05), **KNOWN_SETTINGS | {"radius": 0.26})
    assert ["residual" in result["doubt"] and not result["reliable"] for result in (kites, small)] == [True, True]
    assert locate_file(write_field_table(noise=0.05), **KNOWN_SETTINGS)["reliable"]


@pytest.mark.slow
def test_uncertainty_matches_the_deviation_over_repeated_noise():
    analyzer = create_locator(count=2)
    layout = Layout.arc(5, incidence=1)
    fields = add_noise(np.tile(simulate_field(layout), (100, 1)), 0.05, np.random.default_rng(0))
    results = [analyzer.analyze(0, make_waves(layout, field)) for field in fields]
    for name, uncertainty_key in (("centres", "uncertainty"), ("radii", "radius_uncertainty")):
        reported = np.mean([result[uncertainty_key] for result in results], axis=0)
        assert np.std([result[name] for result in results], axis=0) == pytest.approx(reported, rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("material", ["hard", "penetrable"])
def test_uncalibrated_near_fields_of_other_materials_give_count_and_radii(material):
    layout = Layout.arc(3, 20, incidence=(0.5, 2.5), source_distance=5, receiver_distance=4)
    field = (3 - 40j) * simulate_field(layout, [disc(0.25, material), disc(0.4, material)], noise=0.02)
    result = create_locator(material=material, gain=True).analyze(0, make_waves(layout, field))
    assert compute_position_error(result["centres"], CENTRES) < 0.02
    assert (result["radii"], result["reliable"]) == (pytest.approx([0.25, 0.4], abs=0.02), True)


@pytest.mark.slow
def test_damaged_or_unwritable_cache_changes_nothing(monkeypatch):
    monkeypatch.setitem(os.environ, "RIGKIT_CACHE", "cache")
    first = locate_file(write_field_table(noise=0.05), **KNOWN_SETTINGS)
    (file,) = Path("cache").rglob("*.npz")
    file.write_bytes(file.read_bytes()[:-99])
    assert locate_file("field.csv", **KNOWN_SETTINGS) == first
    monkeypatch.setitem(os.environ, "RIGKIT_CACHE", "field.csv")
    assert locate_file("field.csv", **KNOWN_SETTINGS) == first


@pytest.mark.slow
@pytest.mark.extended
def test_experiments_meet_their_targets_and_report_unsupported_claims():
    results = evaluation.evaluate(trials=36, epochs=0, seed=1, workers=1)
    *well_sampled, aliased = (result["methods"] for result in results["setups"].values())
    for methods in well_sampled:
        assert methods["default"]["median"] <= 1.1 * methods["noise floor"]["median"]
        assert methods["default"]["misses"] <= methods["noise floor"]["misses"] + 0.03
    assert aliased["default"]["misses"] > 0.05
    assert aliased["default"]["misses_flagged"] >= 0.9
    assert [results["unknown"][count]["count_right"] >= 0.9 for count in (1, 2, 3)] == [True] * 3
    verdicts = {tuple(row[:2]): row[3] for row in tables.build_sections(results)[-1].rows}
    assert verdicts["a higher wavenumber is better", "noise floor"] == "holds"
    assert verdicts["a higher wavenumber is better", "direct sampling"] == "does not hold"


@pytest.mark.slow
@pytest.mark.extended
def test_shipped_network_alone_meets_its_targets():
    centres, *fields = evaluation.generate_scenes(evaluation.SETUPS[evaluation.BASE], 400, seed=2)
    analyzer = create_locator(**KNOWN_SETTINGS, method="network")
    for group, max_error in zip(fields, (0.02, 0.03), strict=True):
        estimated = (analyzer.analyze(0, make_waves(RING, field))["centres"] for field in group)
        assert np.mean(list(map(compute_position_error, estimated, centres, strict=True))) <= max_error


@pytest.mark.slow
def test_muon_steps_match_torchs_within_its_bfloat16_precision():
    import torch

    from rigkit_plugins.scattering.optimizer import MuonAndAdam

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(32, 80), torch.nn.Linear(80, 40))
    weights = [layer.weight for layer in network]
    initial_weights = [weight.detach().clone() for weight in weights]
    expected_weights = [weight.clone() for weight in initial_weights]
    optimizer = MuonAndAdam(network)
    reference = torch.optim.Muon(expected_weights, lr=0.1, weight_decay=0.02, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for weight, expected in zip(weights, expected_weights, strict=True):
            weight.grad = expected.grad = torch.randn_like(weight)
        optimizer.step_at(0.1)
        reference.step()
    for weight, expected, initial in zip(weights, expected_weights, initial_weights, strict=True):
        assert (weight - expected).norm() < 0.02 * (expected - initial).norm()


@pytest.mark.slow
@pytest.mark.extended
def test_trained_network_serves_its_own_set_up_and_training_resumes(monkeypatch):
    settings = {"k": 1, "points": 8, "aperture": [0, 3], "samples": 6000, "test_share": 0.2, "epochs": 4}
    shifted = training._shift_scenes
    calls = iter(range(2))
    monkeypatch.setattr(training, "_shift_scenes", lambda *arguments: (next(calls), shifted(*arguments))[1])
    with pytest.raises(StopIteration):
        training.train(settings)
    monkeypatch.setattr(training, "_shift_scenes", shifted)
    options = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
    stdout = invoke_command(scattering, "train scattering", *options)
    curves = np.loadtxt("runs/train-scattering/curves.csv", delimiter=",", skiprows=1)
    assert curves[:, 0].tolist() == [1, 2, 3, 4]
    assert curves[-1, 2] < min(curves[1, 2], 0.5)
    assert f"{curves[-1, 2]:.4f}" in stdout
    own = KNOWN_SETTINGS | {"k": 1, "method": "network", "network": "runs/train-scattering/model.onnx"}
    assert (
        compute_position_error(
            locate_file(write_field_table(layout=Layout.arc(1, 8, (0, 3))), **own)["centres"], CENTRES
        )
        < 0.6
    )


@pytest.mark.slow
def test_scenario_tracks_each_obstacle_and_replays():
    summary = rigkit.run("obstacle-location", duration=12, settings={"scene.speed": 1}, out="run")
    assert summary.metrics["position_error"] < 0.006
    recording = rigkit.Recording("run")
    estimated, expected = (np.array(recording[name].values) for name in ("locate.centres", "scene.centres"))
    assert np.ptp(expected, axis=0).min() > 0.5
    assert min(np.abs(estimated - centres[: len(estimated)]).max() for centres in (expected, expected[:, ::-1])) < 0.06
    assert rigkit.replay("run").identical


@pytest.mark.slow
def test_scenario_plays_every_measured_file():
    Path("files").mkdir()
    for number in (1, 2):
        write_field_table(f"files/{number}.csv", centres=np.multiply(CENTRES, number / 1.5))
    options = {"profiles": ["files"], "settings": {"array.path": "files", "locate.k": 5}}
    assert rigkit.load("obstacle-location", **options).duration is None
    rigkit.run("obstacle-location", **options, out="run", report=False)
    assert (
        compute_position_error(rigkit.Recording("run")["locate.centres"].values[1], np.multiply(CENTRES, 2 / 1.5))
        < 1e-4
    )


@pytest.mark.slow
def test_real_twin_rods_from_all_views_and_from_each_alone(data):
    file = data / "scattering/fresnel/twodielTM_8f.txt"
    rods = {"frequency": 4, "material": "penetrable"}
    assert "several of frequency: 1, 2, 3" in locate_file(file)["error"]
    all_views = locate_file(file, **rods, count=2)
    assert np.linalg.norm(np.subtract(*all_views["centres"])) == pytest.approx(90, abs=2)
    assert compute_position_error(all_views["centres"], [(-12.3, -43.0), (-2.5, 45.6)]) < 1.5
    assert (all_views["radii"], all_views["reliable"]) == (pytest.approx([15, 15], abs=1.5), True)
    waves = WaveReader().load(file)
    errors = []
    for view in range(1, 37):
        analyzer = create_locator(**rods, count=2, radius=15, view=view)
        errors.append(compute_position_error(analyzer.analyze(0, waves)["centres"], all_views["centres"]))
    assert np.mean(errors) <= 4
