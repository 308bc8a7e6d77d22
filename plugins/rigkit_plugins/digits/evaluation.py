"""The paper's comparison of its two networks, and their scores on labelled images."""

import functools
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

import rigkit
from rigkit import Array, InputError
from rigkit.kit.pool import map_jobs
from rigkit.kit.progress import Bar
from rigkit_devices.nao import mnist
from rigkit_devices.nao.room import Room
from rigkit_devices.nao.simulated import SimNao
from rigkit_plugins.digits.analyzer import Digits
from rigkit_plugins.digits.labels import Label, read_labels

type Models = Mapping[str, str | os.PathLike[str]]
"""Values of the analyzer's `model` setting, by name."""

MAX_TRIALS = 10_000
_TRIALS_PER_JOB = 5
_MAX_AIM_ERROR = 0.06
"""How far from the card the head may point, rad, which is the default tolerance of `digits.look`."""


class _PoolOptions(TypedDict):
    workers: int | None
    scheduler: str | None


def _create_analyzers(models: Models) -> dict[str, Digits]:
    return {name: rigkit.lowlevel.create_component("digits", {"model": model}) for name, model in models.items()}


def _load_empty_room(seed: int, mnist_directory: Path | None) -> rigkit.Plan:
    return rigkit.load("nao-digits", settings={"room.writing": mnist_directory, "room.cards": 0}, seed=seed)


def _count_correct_cards(models: Models, seed: int, mnist_directory: Path | None, trials: range) -> Array:
    """Return the number of cards read correctly, by model and digit. Each trial shows ten cards in a new room."""
    analyzers = _create_analyzers(models)
    correct_counts = np.zeros((len(models), 10))
    with rigkit.Rig(_load_empty_room(seed, mnist_directory)) as rig:
        for trial in trials:
            rig.reset(seed * MAX_TRIALS + trial)
            room = rig.components["room"]
            nao = rig.components["nao"]
            assert isinstance(room, Room)
            assert isinstance(nao, SimNao)
            for digit in range(10):
                card = room.show_card(str(digit))
                image = nao.render_view(card.direction + nao.rng.uniform(-_MAX_AIM_ERROR, _MAX_AIM_ERROR, 2))
                texts = [analyzer.analyze(image)["text"] for analyzer in analyzers.values()]
                correct_counts[:, digit] += [text == str(digit) for text in texts]
    return correct_counts


def _score_camera_trials(
    models: Models, trial_count: int, seed: int, mnist_directory: Path | None, pool_options: _PoolOptions
) -> dict[str, dict[str, object]]:
    with rigkit.lowlevel.PathMapping() as path_mapping:  # Collects the files that remote workers need.
        _load_empty_room(seed, mnist_directory)
        _create_analyzers(models)
    jobs = [range(trial_count)[start : start + _TRIALS_PER_JOB] for start in range(0, trial_count, _TRIALS_PER_JOB)]
    run_job = functools.partial(_count_correct_cards, models, seed, mnist_directory)
    job_results = map_jobs(run_job, jobs, files=path_mapping.input_paths, **pool_options)
    correct_counts = np.zeros((len(models), 10))
    with Bar("Showing cards", 10 * trial_count, "cards") as bar:
        for trials, job_counts in zip(jobs, job_results, strict=True):
            correct_counts += job_counts
            bar.update(10 * trials.stop)
    return {
        name: {"accuracy": accuracies.mean(), "by_digit": accuracies}
        for name, accuracies in zip(models, correct_counts / trial_count, strict=True)
    }


def _count_common_subsequence(expected: str, actual: str) -> int:
    """Return the length of their longest common subsequence."""
    expected_codes = np.frombuffer(expected.encode(), np.uint8)
    lengths = np.zeros(len(expected) + 1, int)
    for code in actual.encode():
        lengths[1:] = np.maximum.accumulate(np.maximum(lengths[1:], lengths[:-1] + (expected_codes == code)))
    return int(lengths[-1])


def _score_readings(readings: Iterable[tuple[Label, str]]) -> dict[str, object]:
    """Return the counts of correct images and digits, and under `wrong` each text that differs from its label."""
    keys = ("pictures", "exact", "empty_pictures", "empty_right", "digits", "digits_found", "digits_extra")
    counts = dict.fromkeys(keys, 0)
    mismatches = {}
    for label, text in readings:
        expected = label.text
        actual = text
        if not label.is_ordered:
            expected = "".join(sorted(expected.replace("/", "")))
            actual = "".join(sorted(actual.replace("/", "")))
        counts["pictures" if expected else "empty_pictures"] += 1
        counts["exact" if expected else "empty_right"] += expected == actual
        if expected != actual:
            mismatches[str(label.path)] = {"label": label.text, "read": text}
        expected = expected.replace("/", "")
        actual = actual.replace("/", "")
        common_count = _count_common_subsequence(expected, actual)
        counts["digits"] += len(expected)
        counts["digits_found"] += common_count
        counts["digits_extra"] += len(actual) - common_count
    return {**counts, "wrong": mismatches}


def _score_directory(models: Models, directory: Path, pool_options: _PoolOptions) -> dict[str, object]:
    labels = read_labels(directory)
    paths = [label.path for label in labels]
    scores = {}
    read_errors = {}
    for name, model in models.items():
        results = rigkit.analyze("digits", paths, settings={"model": model}, **pool_options)
        readings = []
        with Bar(f"Reading {directory.name} with {name}", len(labels), "images") as bar:
            for done_count, (label, result) in enumerate(zip(labels, results, strict=True), 1):
                bar.update(done_count)
                if "error" in result:
                    read_errors[str(label.path)] = result["error"]
                else:
                    readings.append((label, result["text"]))
        scores[name] = _score_readings(readings)
    for message in read_errors.values():
        print(message, file=sys.stderr)
    return {**scores, "unreadable": list(read_errors)}


def _score_mnist(analyzers: Mapping[str, Digits], directory: Path) -> dict[str, float]:
    images, labels = mnist.read_split(directory, "t10k")
    accuracies = {}
    for name, analyzer in analyzers.items():
        predictions = [analyzer.classifier.classify_glyphs(batch).argmax(1) for batch in np.split(images, 100)]
        accuracies[name] = float(np.mean(np.concatenate(predictions) == labels))
    return accuracies


def evaluate(
    folders: Iterable[str | os.PathLike[str]] = (),
    *,
    mnist_folder: str | os.PathLike[str] | None = None,
    trials: int = 20,
    seed: int = 0,
    models: Models | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Score digit networks, and return what `rigkit evaluate digits --json` prints.

    Args:
        folders: Directories of labelled images.
        mnist_folder: MNIST's directory. Its test set is scored, and supplies the digits on the cards.
        trials: The number of cards of each digit to show the simulated robot.
        seed: Seeds the rooms and cards.
        models: Values of the analyzer's `model` setting, by name. By default bp and cnn.
        workers: The number of worker processes.
        scheduler: The address of a Dask cluster to use instead.

    Raises:
        InputError: If an argument, a model or a label is invalid.
    """
    if not (0 <= trials <= MAX_TRIALS and seed >= 0):
        raise InputError(f"--trials must be from 0 to {MAX_TRIALS:,}, and --seed at least 0.")
    models = dict(models or {"bp": "bp", "cnn": "cnn"})
    analyzers = _create_analyzers(models)
    pool_options = _PoolOptions(workers=workers, scheduler=scheduler)
    mnist_directory = None if mnist_folder is None else Path(mnist_folder)
    results: dict[str, object] = {"networks": list(models)}
    if mnist_directory is not None:
        results["mnist"] = _score_mnist(analyzers, mnist_directory)
    results["folders"] = {str(path): _score_directory(models, Path(path), pool_options) for path in folders}
    if trials:
        results["trials"] = 10 * trials
        results["writing"] = "made-up strokes" if mnist_directory is None else "MNIST test digits"
        results["camera"] = _score_camera_trials(models, trials, seed, mnist_directory, pool_options)
    return dict(rigkit.lowlevel.to_json_value(results))
