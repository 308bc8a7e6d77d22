"""Scores detectors and segmentation methods on labelled slices and on synthetic cysts."""

import functools
import operator
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import rigkit
from rigkit import InputError, Pixels
from rigkit.kit.optional_dependencies import require_extra
from rigkit.kit.pool import map_jobs
from rigkit.kit.progress import Bar
from rigkit_devices.ct.cysts import CYST_LABELS
from rigkit_plugins.ct import implants, scoring
from rigkit_plugins.ct.example import Box, Detection, Example, rasterize_regions
from rigkit_plugins.ct.labels import list_classes, read_labelled_slices
from rigkit_plugins.ct.lesions import Lesions
from rigkit_plugins.ct.outline import Method as OutlineMethod
from rigkit_plugins.ct.outline import Outline, expand_box, merge_outlines, segment_box
from rigkit_plugins.ct.results import ClassMetrics, CtResults, DetectionMetrics, PatientMetrics, SegmentationMetrics

MAX_BOX_ERROR = 0.1
BOXES_PER_LESION = 3
type Method = Callable[[Pixels, Box], Outline]


def _score_patient(
    analyzer: Lesions, slices: list[tuple[Example, list[Detection]]], labels: Sequence[str]
) -> PatientMetrics:
    """Score detection and segmentation together. Dice is over all of the patient's slices and all lesion sizes."""
    rankings = [
        scoring.match_detections(((example.regions, detections) for example, detections in slices), label)
        for label in labels
    ]
    hit_count, false_count = np.sum(
        [(0, 0), *(ranking.count_detections(analyzer.min_score) for ranking in rankings)], axis=0
    ).tolist()
    is_outlined = all(region.mask is not None for example, _ in slices for region in example.regions)
    counts = np.zeros(3)
    for example, detections in slices if is_outlined else ():
        outlines = (
            segment_box(example.image, detection.box)
            for detection in detections
            if detection.score >= analyzer.min_score
        )
        predicted = merge_outlines(outlines, example.image.shape)
        expected = rasterize_regions(example.image.shape, example.regions)
        counts += (predicted & expected).sum(), predicted.sum(), expected.sum()
    return {
        "slices": len(slices),
        "lesions": sum(ranking.lesions for ranking in rankings),
        "found": hit_count,
        "false_boxes": false_count,
        "map": scoring.compute_mean_ap(rankings),
        "dice": scoring.compute_dice(*counts) if counts[2] else None,
    }


def _open_analyzer(settings: dict[str, str]) -> Lesions:
    analyzer: Lesions = rigkit.lowlevel.create_component(Lesions, settings)
    analyzer.open()
    return analyzer


def _evaluate_detection(settings: dict[str, str], examples: Sequence[Example], title: str) -> DetectionMetrics:
    analyzer = _open_analyzer(settings)
    slices = []
    start_time = perf_counter()
    with Bar(f"Detecting in {title}", len(examples), "slices") as bar:
        for example in examples:
            liver = analyzer.find_liver(example.image, example.spacing)
            detections = analyzer.detector.detect(example.image, example.spacing, liver, synthetic=example.synthetic)
            slices.append((example, detections))
            bar.update(len(slices))
    seconds = perf_counter() - start_time
    is_synthetic = examples[0].synthetic
    classes: dict[str, ClassMetrics] = {}
    detected_labels = {
        detection.label for _, detections in slices for detection in detections if detection.score >= analyzer.min_score
    }
    labels = CYST_LABELS if is_synthetic else sorted({*list_classes(examples), *detected_labels})
    rankings = [
        scoring.match_detections(((example.regions, detections) for example, detections in slices), label)
        for label in labels
    ]
    for label, ranking in zip(labels, rankings, strict=True):
        hit_count, false_count = ranking.count_detections(analyzer.min_score)
        recall, precision = ranking.compute_curve()
        classes[label] = {
            "lesions": ranking.lesions,
            "ap": ranking.compute_average_precision(),
            "recall": hit_count / ranking.lesions if ranking.lesions else None,
            "false_boxes_per_slice": false_count / len(examples),
            "curve": {"recall": recall[ranking.hits].round(4), "precision": precision[ranking.hits].round(4)},
        }
    patients = [] if is_synthetic else sorted({example.patient for example in examples})
    return {
        "slices": len(examples),
        "map": scoring.compute_mean_ap(rankings),
        "ms_per_slice": 1000 * seconds / len(examples),
        "classes": classes,
        "patients": {
            patient: _score_patient(analyzer, [pair for pair in slices if pair[0].patient == patient], labels)
            for patient in patients
        },
    }


def create_methods(paper: bool) -> dict[str, Method]:
    """Return the segmentation methods by name. `paper` adds the slow textbook variants."""
    from rigkit_plugins.ct.baselines import segment_chan_vese, segment_tuned_lgdf

    names: list[OutlineMethod] = ["guided", "ellipse", "textbook", "whole"] if paper else ["guided", "ellipse"]
    lgdf_methods: dict[str, Method] = {name: functools.partial(segment_box, method=name) for name in names}
    return lgdf_methods | {"chan_vese": segment_chan_vese, "tuned_lgdf": segment_tuned_lgdf}


def evaluate_segmentation(
    examples: Sequence[Example], methods: dict[str, Method], seed: int, boxes_per_lesion: int = 1
) -> SegmentationMetrics:
    """Score `methods` by class. All get the same boxes, with each edge moved by up to a tenth of the box size."""
    rng = np.random.default_rng(seed)
    rows: dict[str, dict[str, list[tuple[float, float, float]]]] = {}
    outlined = [(example, region) for example in examples for region in example.regions if region.mask is not None]
    lesions = [(example, region) for example, region in outlined if region.area >= scoring.MIN_SCORED_AREA]
    with Bar("Outlining", boxes_per_lesion * len(lesions), "boxes") as bar:
        for index, (example, region) in enumerate(lesions * boxes_per_lesion):
            x0, y0, x1, y1 = region.box
            shape = example.image.shape
            box = tuple(
                (region.box + rng.uniform(-MAX_BOX_ERROR, MAX_BOX_ERROR, 4) * ((x1 - x0, y1 - y0) * 2)).tolist()
            )
            expected = rasterize_regions(shape, [region])
            roi = expand_box(shape, region.box)
            for name, method in methods.items():
                if not index:
                    method(example.image, box)  # Warm-up, so that compilation is not timed.
                start_time = perf_counter()
                prediction = method(example.image, box)
                seconds = perf_counter() - start_time
                mask = merge_outlines([prediction], shape)
                dice = scoring.compute_dice(int((mask & expected).sum()), int(mask.sum()), region.area)
                row = dice or 0.0, (mask[roi] == expected[roi]).mean(), 1000 * seconds
                rows.setdefault(region.label, {}).setdefault(name, []).append(row)
            bar.update(index + 1)
    keys = "dice", "pixel_accuracy", "ms"
    return {
        label: {
            name: dict(zip(keys, np.mean(measurements, axis=0).tolist(), strict=True))
            for name, measurements in group.items()
        }
        for label, group in sorted(rows.items())
    }


def _generate_synthetic_sets(labelled: Sequence[Example], count: int, seed: int) -> dict[str, list[Example]]:
    # Training draws from the seeds [seed, step], so these cysts are new to a model.
    rng = np.random.default_rng([seed, 0, 1])
    hosts = [example for example in labelled if example.liver is not None]
    implanted = (implants.add_cyst(hosts[index % len(hosts)], rng) for index in range(count if hosts else 0))
    sets = {
        "synthetic cysts in generated abdomens": [implants.generate_example(rng) for _ in range(count)],
        "synthetic cysts in real livers": [example for example in implanted if example.synthetic],
    }
    return {
        title: [
            example._replace(regions=[region for region in example.regions if region.label in CYST_LABELS])
            for example in group
        ]
        for title, group in sets.items()
    }


def evaluate(
    directories: Iterable[str | os.PathLike[str]] = (),
    *,
    models: Sequence[str | os.PathLike[str]] = (),
    classes: Sequence[str] = (),
    synthetic: int = 200,
    paper: bool = False,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
) -> CtResults:
    """Run `rigkit evaluate ct` on the labelled `directories`, for `models` or by default the shipped detector.

    `classes` names the mask values from 1. `synthetic` is the number of slices in each synthetic set, which only a
    model with the cyst classes is scored on. `paper` adds the textbook level set. Jobs run in `workers` processes, or
    on the Dask `scheduler`. Raises InputError if an input is invalid or there is nothing to score.
    """
    require_extra("ct", "torch", "torchvision", "skimage")
    labelled = read_labelled_slices(map(Path, directories), classes)
    settings_by_model = {str(model_path): {"model": str(model_path)} for model_path in models} or {"shipped": {}}
    with rigkit.lowlevel.PathMapping() as path_mapping:
        analyzers = {name: _open_analyzer(settings) for name, settings in settings_by_model.items()}
    has_cyst_classes = {
        name: set(CYST_LABELS) <= set(analyzer.detector.card.classes) for name, analyzer in analyzers.items()
    }
    sets = {"labelled slices": labelled} | _generate_synthetic_sets(
        labelled, synthetic * any(has_cyst_classes.values()), seed
    )
    sets = {title: group for title, group in sets.items() if group}
    if not sets:
        raise InputError("There is nothing to score. Give a DIRECTORY of labelled slices.")
    results: CtResults = {
        "notices": {name: analyzer.detector.card.notice for name, analyzer in analyzers.items()},
        "min_score": {name: analyzer.min_score for name, analyzer in analyzers.items()},
        "sets": {},
    }
    jobs: dict[tuple[str, str | None], Callable[[], Any]] = {}
    for title, group in sets.items():
        results["sets"][title] = {"detection": {}, "segmentation": {}}
        for name in (name for name in settings_by_model if has_cyst_classes[name] or group is labelled):
            jobs[title, name] = functools.partial(_evaluate_detection, settings_by_model[name], group, title)
        jobs[title, None] = functools.partial(
            evaluate_segmentation, group, create_methods(paper), seed, BOXES_PER_LESION if group is labelled else 1
        )
    job_results = map_jobs(operator.call, list(jobs.values()), workers, scheduler, files=path_mapping.input_paths)
    with Bar("Evaluating", len(jobs), "parts", animated=False) as bar:
        for done_count, ((title, model), scores) in enumerate(zip(jobs, job_results, strict=True), 1):
            if model is None:
                results["sets"][title]["segmentation"] = scores
            else:
                results["sets"][title]["detection"][model] = scores
            bar.update(done_count)
    return results
