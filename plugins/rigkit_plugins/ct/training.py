"""Trains the lesion detector, or the network that segments the liver."""

import functools
import hashlib
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import rigkit
from rigkit import InputError
from rigkit.kit.optional_dependencies import require_extra
from rigkit.lowlevel import compute_file_digest
from rigkit_devices.ct.cysts import CYST_LABELS
from rigkit_plugins.ct import scoring
from rigkit_plugins.ct.batches import ImageSampler
from rigkit_plugins.ct.card import ModelCard
from rigkit_plugins.ct.example import Example
from rigkit_plugins.ct.labels import list_classes, read_labelled_slices
from rigkit_plugins.ct.liver import LIVER_INPUT_SIDE, LiverFinder
from rigkit_plugins.ct.patients import UNKNOWN_PATIENT, split_by_patient
from rigkit_plugins.ct.training_config import PROFILES, CtTrainingConfig

if TYPE_CHECKING:
    from rigkit.kit.training import TrainingDirectory

type Directories = Iterable[str | os.PathLike[str]]


class CtTrainingResult(NamedTuple):
    model: Path
    measured: str
    """A sentence with the model's scores on slices that it was not trained on."""
    seconds: float


class _Datasets(NamedTuple):
    training: list[Example]
    held_out: list[Example]
    test: list[Example]

    @property
    def evaluation(self) -> list[Example]:
        """The slices on which the final model is scored."""
        return self.test or self.held_out


def _get_patients(examples: Sequence[Example]) -> set[str]:
    return {example.patient for example in examples}


def _format_dataset_size(examples: Sequence[Example]) -> str:
    patients = _get_patients(examples)
    return f"{len(examples):,} slices" + ("" if UNKNOWN_PATIENT in patients else f" of {len(patients)} patient(s)")


def _hash_examples(examples: Sequence[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        digest.update(example.image.tobytes() + repr([region[:2] for region in example.regions]).encode())
    return digest.hexdigest()[:12]


def _train_liver_network(
    config: CtTrainingConfig, datasets: _Datasets, seed: int, directory: TrainingDirectory
) -> CtTrainingResult:
    import torch

    from rigkit.kit.training_loop import run_training
    from rigkit_plugins.ct import fitting, networks

    network = networks.LiverNetwork(config.pretrained)
    sampler = ImageSampler(datasets.training, config, whole=True)
    seconds = run_training(fitting.CtTask(network, fitting.compute_liver_loss, sampler, config, seed), directory)
    model_path = directory.finish(
        network, network, {"slices": torch.zeros(1, LIVER_INPUT_SIDE, LIVER_INPUT_SIDE, dtype=torch.uint8)}, ["odds"]
    )
    find_liver = LiverFinder(model_path)
    pixel_counts = np.zeros(3)
    for example in datasets.evaluation:
        predicted = find_liver(example.image, example.spacing)
        assert example.liver is not None
        pixel_counts += (predicted & example.liver).sum(), predicted.sum(), example.liver.sum()
    dice = scoring.compute_dice(*pixel_counts)
    summary = (
        "" if dice is None else f"On {_format_dataset_size(datasets.evaluation)} held out, its Dice is {dice:.3f}."
    )
    return CtTrainingResult(model_path, summary, seconds)


def _train_detector(
    card: ModelCard, datasets: _Datasets, seed: int, directory: TrainingDirectory, initial_model: str | None
) -> CtTrainingResult:
    from rigkit.kit.training_loop import run_training
    from rigkit_plugins.ct import fitting, networks
    from rigkit_plugins.ct.detector import Detector

    config = card.recipe
    find_liver = LiverFinder()
    detector = Detector(
        networks.build_faster_rcnn(config, len(card.classes), config.pretrained and not initial_model), card
    )
    if initial_model:
        detector.copy_weights(Detector.load(None if initial_model == "shipped" else Path(initial_model)))

    def rank_detections(examples: list[Example]) -> list[scoring.Ranking]:
        slices = []
        for example in examples:
            liver_mask = find_liver(example.image, example.spacing)
            slices.append((example.regions, detector.detect(example.image, example.spacing, liver_mask)))
        return [scoring.match_detections(slices, label) for label in card.classes]

    def validate_detector() -> dict[str, float | None]:
        if not datasets.held_out:
            return {}
        return {"held_out_map": scoring.compute_mean_ap(rank_detections(datasets.held_out))}

    training_examples = [
        example if example.liver is not None else example._replace(liver=find_liver(example.image, example.spacing))
        for example in datasets.training
    ]
    loss_function = functools.partial(fitting.compute_detector_loss, classes=card.classes)
    sampler = ImageSampler(training_examples, config)
    task = fitting.CtTask(detector.network, loss_function, sampler, config, seed, validate_detector)
    seconds = run_training(task, directory)
    rankings = rank_detections(datasets.evaluation)
    lesion_count = sum(ranking.lesions for ranking in rankings)
    if lesion_count:
        true_positives, false_positives = np.sum(
            [ranking.count_detections(config.min_score) for ranking in rankings], axis=0
        )
        card.measured = (
            f"On {_format_dataset_size(datasets.evaluation)} that it was not trained on, at a score of "
            f"{config.min_score:g}, its recall was {true_positives / lesion_count:.0%} of {lesion_count:,} lesions of "
            f"{scoring.MIN_SCORED_AREA} pixels or more, "
            f"with {false_positives / len(datasets.evaluation):.2f} false boxes a "
            f"slice (mAP {scoring.compute_mean_ap(rankings):.2f})."
        )
    return CtTrainingResult(detector.save(directory), card.measured, seconds)


def _hash_initial_model(initial_model: str | None) -> str:
    """Return what identifies the model that `--from` names: its SHA-256, "shipped", or "" for none."""
    from rigkit.kit.training import WEIGHTS

    path = Path(initial_model or "")
    path = path / WEIGHTS if path.is_dir() else path
    has_file = initial_model not in (None, "shipped") and path.is_file()
    return compute_file_digest(path) if has_file else initial_model or ""


def train(
    folders: Directories,
    *,
    profile: str | None = None,
    settings: Mapping[str, object] | Iterable[str] = (),
    backbone: str | None = None,
    classes: Sequence[str] = (),
    hold_out: str = "0.2",
    test: Directories = (),
    about: str = "",
    seed: int = 0,
    start: str | None = None,
    out: str | os.PathLike[str] = "runs/train-ct",
) -> CtTrainingResult:
    """Train a detector or, with the profile "liver", the liver network, as `rigkit train ct` does.

    Args:
        folders: Directories of labelled slices.
        profile: A preset of the settings: shipped, paper or liver.
        settings: Values by name, or NAME=VALUE strings as for `--set`. They override the profile.
        backbone: Overrides the setting of that name.
        classes: The names of the values in a mask, from 1 on. By default liver and lesion.
        hold_out: The patients to validate on instead of training on: a fraction, or comma-separated names.
        test: Directories on which to score the final model, instead of on the held-out patients.
        about: A description of the data, for the model card.
        seed: Seeds the split, the initial weights and the augmentation.
        start: The model whose weights to start from: a path, or "shipped".
        out: The output directory. A checkpoint in it is resumed.

    Raises:
        InputError: If an argument or the data is invalid, or `out` holds another training.
        Fault: If the loss is not finite.
    """
    if profile is not None and profile not in PROFILES:
        raise InputError(f'There is no profile "{profile}". {rigkit.lowlevel.format_suggestion(profile, PROFILES)}')
    if not 0 <= seed < 2**32:
        raise InputError("--seed must be from 0 to 2^32.")
    overrides = {"backbone": backbone} if backbone else {}
    config = rigkit.parse_settings(CtTrainingConfig, PROFILES.get(profile or "", {}), settings, overrides)
    training_set, held_out_set = split_by_patient(read_labelled_slices(map(Path, folders), classes), hold_out, seed)
    test_set = read_labelled_slices(map(Path, test), classes)
    leaked_patients = _get_patients(training_set) & _get_patients(test_set) - {UNKNOWN_PATIENT}
    if leaked_patients:
        raise InputError(f"The patient {min(leaked_patients)} is both in --test and in the training data.")
    is_liver = profile == "liver"
    if is_liver and (start or any(example.liver is None for example in training_set + held_out_set + test_set)):
        raise InputError("--profile liver needs masks in which the liver is labelled, and takes no --from.")
    if not is_liver and not list_classes(training_set):
        raise InputError("The slices to train on hold no lesion.")
    require_extra("ct", "torch", "torchvision", "timm", "safetensors")
    if is_liver:
        require_extra("train", "onnxscript")
    import torch

    from rigkit.kit.training import TrainingDirectory

    resume_key = {
        "data": _hash_examples(training_set),
        "--profile": profile,
        "--seed": seed,
        "settings": config.model_dump(),
    }
    directory = TrainingDirectory(Path(out), resume_key, {"--from": _hash_initial_model(start)})
    held_out_names = ", ".join(sorted(_get_patients(held_out_set))) or "nobody"
    print(f"Training on {_format_dataset_size(training_set)}. Held out: {held_out_names}.", file=sys.stderr)
    torch.manual_seed(seed)
    datasets = _Datasets(training_set, held_out_set, test_set)
    if is_liver:
        return _train_liver_network(config, datasets, seed, directory)
    trained_on = _format_dataset_size(training_set) + (f" ({about})" if about else "")
    trained_on += ", with synthetic lesions added" if config.implants or config.cysts else ""
    trained_on += ", starting from an earlier model" if start else ""
    labels = sorted({*list_classes(training_set), *(CYST_LABELS if config.cysts else ())})
    card = ModelCard(recipe=config, classes=labels, trained_on=trained_on)
    return _train_detector(card, datasets, seed, directory, start)
