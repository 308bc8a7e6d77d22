"""Generates scenes, and trains a network to locate their obstacles."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import rigkit
from rigkit import Array
from rigkit.kit.optional_dependencies import require_extra
from rigkit_devices.scattering.forward import sample_centres, scatter
from rigkit_devices.scattering.layout import add_noise
from rigkit_plugins.scattering.network import METADATA_KEY
from rigkit_plugins.scattering.training_config import ScatteringTrainingConfig, Setup

_TEST_NOISE_LEVELS = {"test_error": 0, "at_5%_noise": 0.05}
"""The relative noise of each test set, by its column in the curves."""


class ScatteringTrainingResult(NamedTuple):
    model: Path
    error: float
    """The mean position error on the test samples."""
    noisy_error: float
    """The same at 5% noise."""
    seconds: float


def _shift_scenes(
    config: ScatteringTrainingConfig, centres: Array, fields: NDArray[np.complex128], rng: np.random.Generator
) -> tuple[Array, NDArray[np.complex128]]:
    """Translate each scene by a random walk, and return the new centres and far fields.

    Steps that leave `config.extent` are rejected, which keeps the scenes uniformly distributed.
    """
    offsets = np.zeros((len(centres), 2))
    for step in config.extent * rng.uniform(-0.5, 0.5, (8, len(centres), 2)):
        is_inside = (np.linalg.norm(centres + (offsets + step)[:, None], axis=-1) <= config.extent).all(axis=-1)
        offsets += step * is_inside[:, None]
    angles = config.layout.angles
    return centres + offsets[:, None], fields * np.exp(1j * config.k * offsets @ [1 - np.cos(angles), -np.sin(angles)])


def train(
    settings: Mapping[str, object] | Iterable[str] = (),
    *,
    seed: int = 0,
    out: str | os.PathLike[str] = "runs/train-scattering",
    quiet: bool = False,
) -> ScatteringTrainingResult:
    """Train a network on generated scenes and export it as ONNX, as `rigkit train scattering` does.

    Args:
        settings: Values by name, or NAME=VALUE strings as for `--set`.
        seed: Seeds the scenes, the initial weights and the augmentation.
        out: The output directory. A checkpoint in it is resumed.
        quiet: Show no progress.

    Raises:
        InputError: If an argument is invalid, or `out` holds another training.
    """
    config = rigkit.parse_settings(ScatteringTrainingConfig, settings)
    test_count = round(config.test_share * config.samples)
    if not (0 <= seed < 2**32 and 0 < test_count < config.samples - 1 and config.samples * config.points <= 10**8):
        raise rigkit.InputError(
            "--seed is from 0 to 2^32, test_share must leave samples on both sides, and samples times points is at "
            "most 10^8."
        )
    require_extra("train", "torch", "safetensors", "onnxscript")
    import torch

    from rigkit.kit.training import TrainingDirectory
    from rigkit.kit.training_loop import run_training
    from rigkit_plugins.scattering.fitting import ScatteringTask, SceneTensors, convert_to_tensors
    from rigkit_plugins.scattering.networks import StandardizedNetwork

    scene_rng = np.random.default_rng([seed, 0])
    all_centres = sample_centres(config.shapes, config.samples, scene_rng, config.extent)
    all_fields = scatter(config.layout, config.shapes, all_centres, 1e-8)
    test_sets = {
        name: convert_to_tensors(all_centres[:test_count], add_noise(all_fields[:test_count], level, scene_rng))
        for name, level in _TEST_NOISE_LEVELS.items()
    }
    training_scenes = all_centres[test_count:], all_fields[test_count:]

    def augment_scenes(rng: np.random.Generator) -> SceneTensors:
        centres, fields = _shift_scenes(config, *training_scenes, rng) if config.shift else training_scenes
        return convert_to_tensors(centres, add_noise(fields, rng.uniform(0, config.noise, (len(fields), 1)), rng))

    directory = TrainingDirectory(Path(out), {"settings": config.model_dump(), "--seed": seed})
    torch.manual_seed(seed)
    network = StandardizedNetwork(config, convert_to_tensors(*training_scenes).fields)
    task = ScatteringTask(network, augment_scenes, config.samples - test_count, test_sets, config.epochs, seed)
    seconds = run_training(task, directory, show_progress=not quiet)
    example_inputs = {"fields": test_sets["test_error"].fields[:1].cpu()}
    metadata = {METADATA_KEY: config.model_dump_json(include=set(Setup.model_fields))}
    model_path = directory.finish(network, network, example_inputs, ["centres"], metadata=metadata)
    metrics = directory.curves[-1]
    return ScatteringTrainingResult(model_path, metrics["test_error"], metrics["at_5%_noise"], seconds)
