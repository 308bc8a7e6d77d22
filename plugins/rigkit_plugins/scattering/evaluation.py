"""The paper's experiments, with every method on the same scenes. The fields are from Nystrom's method."""

import functools
import operator
import os
from collections.abc import Callable
from math import pi
from pathlib import Path
from time import process_time
from typing import Any, NotRequired, TypedDict

import numpy as np

from rigkit import Array, InputError, find_file
from rigkit.kit.pool import map_jobs
from rigkit.kit.progress import Bar
from rigkit_devices.scattering.arrays import ComplexArray
from rigkit_devices.scattering.forward import sample_centres, scatter
from rigkit_devices.scattering.layout import add_noise
from rigkit_devices.scattering.shapes import disc
from rigkit_plugins.scattering import training
from rigkit_plugins.scattering.matching import compute_position_error
from rigkit_plugins.scattering.network import LocationNetwork
from rigkit_plugins.scattering.problem import Problem
from rigkit_plugins.scattering.search import SearchResources
from rigkit_plugins.scattering.solution import Method, locate_discs
from rigkit_plugins.scattering.training_config import Setup

MISS_THRESHOLD = 0.1
NOISE_LEVEL = 0.05
BASE = "k = 5, 25 points"
SETUPS = {
    "k = 5, 5 points": Setup(points=5),
    "k = 5, 10 points": Setup(points=10),
    BASE: Setup(),
    "k = 1, 25 points": Setup(k=1),
    "k = 10, 25 points": Setup(k=10),
    "a half circle": Setup(aperture=(0, pi)),
    "a quarter circle": Setup(aperture=(0, pi / 2)),
    "k = 10, 5 points": Setup(k=10, points=5),
}
GAPS = {"under 0.4": (0, 0.4), "0.4 to 1": (0.4, 1), "1 to 2": (1, 2), "over 2": (2, np.inf)}
_MLP_EPOCH_FACTOR = 5
"""MLP epochs per epoch of the attention network, which gives both about the same training time."""


class ErrorMetrics(TypedDict):
    """Statistics of the centre error. `misses` is the fraction of errors above `MISS_THRESHOLD`."""

    mean: float
    median: float
    misses: float
    ms: NotRequired[float]
    reliable: NotRequired[float]
    misses_flagged: NotRequired[float | None]
    count_right: NotRequired[float]
    radius_error: NotRequired[float | None]


class SetupResults(TypedDict):
    """The metrics of one set-up by method, over all scenes and for each range of gaps."""

    methods: dict[str, ErrorMetrics]
    by_gap: dict[str, dict[str, ErrorMetrics]]


class LocationResults(TypedDict):
    """The result of `evaluate`. `unknown` is indexed by the true number of discs."""

    trials: int
    epochs: int
    setups: dict[str, SetupResults]
    unknown: dict[int, ErrorMetrics]


def generate_scenes(setup: Setup, count: int, seed: int) -> tuple[Array, ComplexArray, ComplexArray]:
    """Return centres, clean fields and noisy fields. As in the paper, the discs lie entirely within the circle."""
    rng = np.random.default_rng([seed, 0, 1])  # Training never uses this seed.
    centres = sample_centres(setup.shapes, count, rng, setup.extent - setup.radius)
    fields = scatter(setup.layout, setup.shapes, centres, 1e-6, "nystrom")
    return centres, fields, add_noise(fields, NOISE_LEVEL, rng)


def _summarize_errors(errors: Array | list[float]) -> ErrorMetrics:
    return {
        "mean": float(np.mean(errors)),
        "median": float(np.median(errors)),
        "misses": float(np.mean(np.greater(errors, MISS_THRESHOLD))),
    }


def _evaluate_setup(name: str, count: int, seed: int, epochs: int, directory: Path) -> SetupResults:
    setup = SETUPS[name]
    shipped = LocationNetwork()
    centres, clean_fields, noisy_fields = generate_scenes(setup, count, seed)
    resources = SearchResources(Problem(setup.layout, setup.radius))
    methods: dict[str, tuple[Method, LocationNetwork | None, ComplexArray]] = {
        "default": ("refine", shipped, noisy_fields),
        "direct sampling": ("sampling", None, noisy_fields),
    }
    for architecture, label, epoch_count in (
        ("attention", "attention network", epochs),
        ("mlp", "MLP", epochs * _MLP_EPOCH_FACTOR),
    ):
        if epochs:
            output_directory = (
                find_file(directory)
                / f"{architecture}-{epoch_count}-k{setup.k:g}-{setup.points}-{np.degrees(setup.aperture[1]):.0f}"
            )
            result = training.train(
                setup.model_dump() | {"network": architecture, "epochs": epoch_count}, out=output_directory, quiet=True
            )
            methods[label] = "network", LocationNetwork(result.model), noisy_fields
    if name == BASE:
        methods |= {
            "shipped network": ("network", shipped, noisy_fields),
            "shipped network, no noise": ("network", shipped, clean_fields),
        }
    errors = {}
    metrics = {}
    for label, (method, network, fields) in methods.items():
        locate_discs(resources, fields[0], setup.count, method, network)  # Warm-up: builds the library and compiles.
        start_time = process_time()
        solutions = [locate_discs(resources, field, setup.count, method, network) for field in fields]
        mean_ms = 1000 * (process_time() - start_time) / count
        errors[label] = np.array(
            [
                compute_position_error(solution.scene, true_centres)
                for solution, true_centres in zip(solutions, centres, strict=True)
            ]
        )
        metrics[label] = _summarize_errors(errors[label])
        metrics[label]["ms"] = mean_ms
        if method == "refine":
            is_unreliable = np.array([bool(solution.doubt) for solution in solutions])
            is_miss = errors[label] > MISS_THRESHOLD
            metrics[label]["reliable"] = 1 - is_unreliable.mean()
            metrics[label]["misses_flagged"] = is_unreliable[is_miss].mean() if is_miss.any() else None
    fitter = resources.get_fitter(setup.count, is_fine=True)
    starts = np.insert(centres, 2, setup.radius, axis=2)
    floor_scenes = (
        fitter.fit_scenes(start[None], field).scenes[0] for start, field in zip(starts, noisy_fields, strict=True)
    )
    errors["noise floor"] = np.array(
        [compute_position_error(scene, true_centres) for scene, true_centres in zip(floor_scenes, centres, strict=True)]
    )
    metrics["noise floor"] = _summarize_errors(errors["noise floor"])
    gaps = np.linalg.norm(centres[:, 0] - centres[:, 1], axis=1) - 2 * setup.radius
    groups = {label: (low <= gaps) & (gaps < high) for label, (low, high) in GAPS.items()}
    by_gap = {
        gap_label: {label: _summarize_errors(values[is_in_group]) for label, values in errors.items()}
        for gap_label, is_in_group in groups.items()
        if is_in_group.any()
    }
    return {"methods": metrics, "by_gap": by_gap}


def evaluate_unknown_count(count: int, trials: int, seed: int) -> ErrorMetrics:
    """Score `trials` scenes of `count` discs, given neither the count nor the radii, which are from 0.15 to 0.45."""
    rng = np.random.default_rng([seed, count, 2])
    layout = Setup().layout
    resources = SearchResources(Problem(layout))
    correct_count = 0
    errors = []
    radius_errors = []
    for _ in range(trials):
        true_radii = rng.uniform(0.15, 0.45, count)
        shapes = [disc(radius) for radius in true_radii]
        centres = sample_centres(shapes, 1, rng, 2 - true_radii.max())[0]
        field = add_noise(scatter(layout, shapes, centres, 1e-5, "nystrom"), NOISE_LEVEL, rng)
        scene = locate_discs(resources, field, None, "refine", None).scene
        errors.append(compute_position_error(scene, centres))
        if len(scene) == count:
            correct_count += 1
            radius_errors.append(np.abs(np.sort(scene[:, 2]) - np.sort(true_radii)).mean())
    metrics = _summarize_errors(errors)
    metrics["count_right"] = correct_count / trials
    metrics["radius_error"] = float(np.mean(radius_errors)) if radius_errors else None
    return metrics


def evaluate(
    *,
    trials: int = 300,
    epochs: int = 5,
    seed: int = 0,
    networks: str | os.PathLike[str] = "runs/scattering-networks",
    workers: int | None = None,
    scheduler: str | None = None,
) -> LocationResults:
    """Run the experiments of `rigkit evaluate scattering`, with `trials` scenes for each set-up.

    Each set-up's networks train for `epochs` (0 skips them), and are stored in the directory `networks`. Jobs run in
    `workers` processes, or on the Dask `scheduler`. Raises InputError if a number is out of range.
    """
    if not (1 <= trials <= 100_000 and epochs >= 0 and seed >= 0):
        raise InputError("--trials is from 1 to 100,000, and --epochs and --seed are not negative.")
    jobs: list[Callable[[], Any]] = [
        functools.partial(_evaluate_setup, name, trials, seed, epochs, Path(networks)) for name in SETUPS
    ]
    jobs += [functools.partial(evaluate_unknown_count, count, max(trials // 3, 1), seed) for count in (1, 2, 3, 4)]
    results = []
    with Bar("Evaluating", len(jobs), "set-ups") as bar:
        for result in map_jobs(
            operator.call, jobs, workers, scheduler, out=Path(networks), warm=lambda: evaluate_unknown_count(2, 1, 0)
        ):
            results.append(result)
            bar.update(len(results))
    setups = dict(zip(SETUPS, results, strict=False))
    counts = dict(enumerate(results[len(SETUPS) :], 1))
    return {"trials": trials, "epochs": epochs, "setups": setups, "unknown": counts}
