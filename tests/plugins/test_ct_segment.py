"""The level set against its equations, and `ct.segment`."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import rigkit
from ct_scans import write_series
from rigkit_plugins.ct import evaluation
from rigkit_plugins.ct.labels import read_labelled_slices
from rigkit_plugins.ct.lgdf import LgdfParameters, evolve_level_set
from rigkit_plugins.ct.outline import segment_box
from rigkit_plugins.ct.preparation import apply_adaptive_median
from runners import run_cli


def generate_crescent(shape=(120, 160)):
    """Return a noisy image of a dark, concave lesion on a bright background, and its mask."""
    mask = cv2.circle(cv2.circle(np.zeros(shape, np.uint8), (60, 50), 24, 1, -1), (84, 50), 13, 0, -1) > 0
    return np.random.default_rng(0).normal(np.where(mask, 70, 170), 12).clip(0, 255).astype(np.uint8), mask


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def test_kernel_follows_the_published_equations():
    image = generate_crescent()[0][20:80, 30:100].astype(float)
    start = (
        np.random.default_rng(1).normal(0, 0.1, image.shape) + np.pad(np.full((30, 30), 4), ((15, 15), (20, 20))) - 2
    )

    def blur_image(values):
        return ndimage.gaussian_filter(values, 5, truncate=2)

    def compute_cost(side):
        u = blur_image(side * image) / blur_image(side)
        v = np.maximum(blur_image(side * image**2) / blur_image(side) - u**2, 1)
        return (
            blur_image(np.log(v) / 2 + u**2 / (2 * v)) - image * blur_image(u / v) + image**2 * blur_image(1 / (2 * v))
        )

    phi = start.copy()
    for _ in range(5):
        inside = 0.5 + np.arctan(phi) / np.pi
        dy, dx = np.gradient(np.pad(phi, 2, "symmetric"))
        length = np.hypot(dx, dy) + 1e-12
        kappa = (np.gradient(dx / length, axis=1) + np.gradient(dy / length, axis=0))[2:-2, 2:-2]
        drive = (-30 * (compute_cost(inside) - compute_cost(1 - inside)) + 65 * kappa) / (np.pi * (1 + phi**2))
        phi = phi + 0.1 * (drive + ndimage.laplace(phi) - kappa)
    assert np.abs(phi - start).mean() > 0.2
    assert np.abs(evolve_level_set(image, start, 0 * image, LgdfParameters(steps=5)) - phi).max() < 0.02


def test_adaptive_median_removes_impulses_and_leaves_the_rest():
    ramp = np.add.outer(np.arange(60), 2 * np.arange(60)).astype(np.uint8) + 30
    random_values = np.random.default_rng(0).random(ramp.shape)
    corrupted = np.where(random_values < 0.1, 0, np.where(random_values > 0.9, 255, ramp)).astype(np.uint8)
    assert np.abs(apply_adaptive_median(corrupted).astype(int) - ramp)[2:-2, 2:-2].max() <= 6
    assert (apply_adaptive_median(ramp) == ramp)[1:-1, 1:-1].all()


@pytest.mark.slow
def test_command_writes_the_mask_of_a_box():
    image, mask = generate_crescent()
    cv2.imwrite("slice.png", image)
    process = run_cli("analyze", "ct.segment", "slice.png", "--set", "boxes=[[34,28,80,77]]", "--out", "out", "--json")
    predicted = cv2.imread("out/slice_mask.png", 0) > 0
    assert compute_dice(predicted, mask) > 0.93
    assert json.loads(process.stdout)["lesions"][0]["area"] == predicted.sum()
    assert (
        "x0, y0, x1, y1"
        in run_cli("analyze", "ct.segment", "slice.png", "--set", "boxes=[[34,28,20,20]]", code=2).stderr
    )


def test_boxes_and_mask_are_in_the_pixels_of_a_file_that_is_stored_sideways():
    image, mask = generate_crescent()
    write_series("s", [image * 0.78 - 40] * 2, [0, 2], axes=(0, -1, 0, 1, 0, 0), spacing=(0.5, 0.5))
    settings = {"boxes": [[36, 26, 81, 75]], "method": "textbook"}
    assert "--set slice=N" in next(rigkit.analyze("ct.segment", "s", settings=settings))["error"]
    (result,) = rigkit.analyze("ct.segment", "s", settings=settings | {"slice": 1}, out="out")
    assert compute_dice(cv2.imread(result["mask"], 0) > 0, mask) > 0.95
    assert result["lesions"][0]["box"] == [36, 26, 81, 75]
    assert result["lesions"][0]["area_mm2"] == pytest.approx(mask.sum() / 4, rel=0.08)


def test_flat_regions_borders_and_lost_contours_are_flagged():
    image, _ = generate_crescent()
    assert segment_box(np.zeros((50, 50), np.uint8), (10, 10, 30, 30)).flags == ["flat"]
    assert "border" in segment_box(image, (140, 100, 160, 120)).flags
    lost = segment_box(image, (120, 80, 128, 88), "textbook")
    assert (lost.flags, lost.mask.sum()) == (["vanished"], 52)
    cv2.imwrite("slice.png", image)
    for settings, cause in (({"boxes": [[200, 0, 220, 9]]}, "outside the 160 x 120"), ({}, "needs boxes")):
        assert cause in next(rigkit.analyze("ct.segment", Path("slice.png"), settings=settings))["error"]


@pytest.mark.slow
@given(st.integers(0, 99), st.integers(1, 40), st.integers(1, 40), st.sampled_from(["guided", "textbook"]))
def test_any_box_on_any_image_gives_a_mask(seed, height, width, method):
    rng = np.random.default_rng(seed)
    image = (rng.integers(0, 256, (height, width)) * (rng.random((height, 1)) < rng.random())).astype(np.uint8)
    (x0, x1), (y0, y1) = np.sort(rng.random((2, 2))) * [[width], [height]]
    assert segment_box(image, (x0, y0, x1, y1), method).mask.any()
    assert np.isfinite(evolve_level_set(image, rng.normal(size=image.shape), 0 * image, LgdfParameters(steps=9))).all()


@pytest.mark.slow
@pytest.mark.extended
def test_real_tumours_are_outlined_better_than_by_the_baselines(data):
    methods = evaluation.create_methods(paper=False)
    scores = evaluation.evaluate_segmentation(read_labelled_slices([data / "ct/test"]), methods, seed=0)["lesion"]
    assert scores.pop("guided")["dice"] >= max(0.84, *(metrics["dice"] + 0.01 for metrics in scores.values()))
