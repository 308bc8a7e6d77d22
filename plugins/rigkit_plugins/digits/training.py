"""Trains the digit networks, on MNIST or on directories of images."""

import hashlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rigkit import InputError
from rigkit.kit.optional_dependencies import require_extra
from rigkit.lowlevel import format_suggestion
from rigkit_devices.nao import mnist
from rigkit_devices.nao.mnist import LabelledImages
from rigkit_devices.nao.samples import read_samples
from rigkit_plugins.digits import synthetic
from rigkit_plugins.digits.glyphs import SIDE, create_glyph

_DEFAULTS = {"cnn": (12, 1.0), "bp": (20, 0.6), "whole": (6, 0.5)}
"""Each network's number of epochs, and the strength of its glyphs' distortion."""
_SYNTHETIC_RATIO = 0.2
"""Synthetic digits for each real one."""
_HOLD_OUT_INTERVAL = 10
"""One in this many of the user's own images goes to the test set."""
_MIN_EPOCH_SIZE = 20_000
"""A small training set is repeated to about this many glyphs."""


class DigitTrainingResult(NamedTuple):
    model: Path
    accuracy: float
    tested: int
    """The size of the test set."""
    seconds: float


def _concatenate_datasets(datasets: list[LabelledImages]) -> LabelledImages:
    return np.concatenate([glyphs for glyphs, _ in datasets]), np.concatenate([labels for _, labels in datasets])


def _read_datasets(directories: list[Path]) -> tuple[LabelledImages, LabelledImages]:
    """Return the training set and the test set."""
    training_sets = []
    test_sets = []
    for directory in directories:
        if mnist.has_files(directory):
            training_sets.append(mnist.read_split(directory, "train"))
            test_sets.append(mnist.read_split(directory, "t10k"))
            continue
        inks, labels = read_samples(directory, lambda text: print(f"Warning: {text}", file=sys.stderr))
        if len(labels) < _HOLD_OUT_INTERVAL:
            raise InputError(
                f"{directory} holds {len(labels)} images of digits, and training needs {_HOLD_OUT_INTERVAL}."
            )
        glyphs = np.array([create_glyph(ink) for ink in inks])
        is_held_out = np.arange(len(labels)) % _HOLD_OUT_INTERVAL == 0
        training_sets.append((glyphs[~is_held_out], labels[~is_held_out]))
        test_sets.append((glyphs[is_held_out], labels[is_held_out]))
    return _concatenate_datasets(training_sets), _concatenate_datasets(test_sets)


def _prepare_datasets(
    network_name: str, training_set: LabelledImages, test_set: LabelledImages, use_paper_method: bool, seed: int
) -> tuple[LabelledImages, LabelledImages]:
    """Return the training set and the test set of one network, with their synthetic glyphs."""
    rng = np.random.default_rng(seed)
    if network_name == "whole":
        return (
            synthetic.generate_whole_dataset(training_set, 2 * len(training_set[1]), rng),
            synthetic.generate_whole_dataset(test_set, 2 * len(test_set[1]), rng),
        )
    if not use_paper_method:
        synthetic_set = synthetic.generate_digits(int(_SYNTHETIC_RATIO * len(training_set[1])) + 1, rng)
        training_set = _concatenate_datasets([training_set, synthetic_set])
    glyphs, labels = training_set
    repeat_count = max(_MIN_EPOCH_SIZE // len(labels), 1)
    return (np.repeat(glyphs, repeat_count, axis=0), np.repeat(labels, repeat_count)), test_set


def train(
    folders: Iterable[str | os.PathLike[str]],
    *,
    networks: Iterable[str] = ("cnn", "bp"),
    epochs: int | None = None,
    paper: bool = False,
    seed: int = 0,
    out: str | os.PathLike[str] = "runs/train-digits",
) -> dict[str, DigitTrainingResult]:
    """Train and export digit networks, as `rigkit train digits` does, and return their results by name.

    Args:
        folders: Directories that hold MNIST, or labelled images of single digits.
        networks: Any of cnn, bp and whole.
        epochs: Overrides each network's default.
        paper: Use gradient descent on squared error, with no distortion.
        seed: Seeds the initial weights, the synthetic glyphs and the distortion.
        out: The output directory. Each network has a subdirectory, whose checkpoint is resumed.

    Raises:
        InputError: If an argument or the data is invalid, or `out` holds another training.
    """
    names = list(dict.fromkeys(name.lower() for name in networks))
    data_directories = list(map(Path, folders))
    for name in names:
        if name not in _DEFAULTS:
            raise InputError(f'There is no network "{name}". {format_suggestion(name, _DEFAULTS)}')
    if not data_directories:
        raise InputError(
            "Give --data: MNIST's directory, or one with a directory of images for each digit. Or --download MNIST."
        )
    if (epochs is not None and epochs < 1) or not 0 <= seed < 2**32:
        raise InputError("--epochs must be at least 1, and --seed from 0 to 2^32.")
    source_sets = _read_datasets(data_directories)
    require_extra("train", "torch", "safetensors", "onnxscript")
    import torch

    from rigkit.kit.training import TrainingDirectory
    from rigkit.kit.training_loop import run_training
    from rigkit_plugins.digits.fitting import DigitTask, DigitTrainingConfig
    from rigkit_plugins.digits.networks import InferenceModel, build_network

    data_hash = hashlib.sha256(b"".join(array.tobytes() for array in source_sets[0])).hexdigest()[:12]
    results = {}
    for name in names:
        default_epochs, distortion = _DEFAULTS[name]
        config = DigitTrainingConfig(epochs or default_epochs, paper, distortion, seed)
        directory = TrainingDirectory(Path(out, name), {"data": data_hash, "--paper": paper, "--seed": seed})
        torch.manual_seed(seed)
        network = build_network(name)
        training_set, test_set = _prepare_datasets(name, *source_sets, paper, seed)
        seconds = run_training(DigitTask(network, training_set, test_set, config), directory, title=f"Training {name}")
        example_inputs = {"glyphs": torch.zeros(2, SIDE, SIDE, dtype=torch.uint8)}
        model_path = directory.finish(network, InferenceModel(network), example_inputs, ["probabilities"], batched=True)
        results[name] = DigitTrainingResult(
            model_path, directory.curves[-1]["test_accuracy"], len(test_set[1]), seconds
        )
    return results
