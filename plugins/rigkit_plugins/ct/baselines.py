"""Baseline segmentation methods, which `rigkit evaluate ct` compares with the default."""

import cv2
import numpy as np
from skimage.segmentation import chan_vese

from rigkit import Pixels
from rigkit_devices.ct.arrays import Mask, Roi
from rigkit_plugins.ct.example import Box
from rigkit_plugins.ct.lgdf import LgdfParameters, evolve_level_set
from rigkit_plugins.ct.outline import Outline, clean_mask, compute_elliptic_radius, expand_box, resample_crop


def _prepare_crop(image: Pixels, box: Box) -> tuple[Roi, Pixels, Mask]:
    roi = expand_box(image.shape, box)
    return roi, np.asarray(cv2.medianBlur(image[roi], 3)), compute_elliptic_radius(roi, box) <= 1


def segment_chan_vese(image: Pixels, box: Box) -> Outline:
    """Segment `box` by scikit-image's Chan-Vese, for 50 steps from the signed distance to the box's ellipse."""
    roi, crop, ellipse = _prepare_crop(image, box)
    inside, outside = (cv2.distanceTransform(mask.view("uint8"), cv2.DIST_L2, 3) for mask in (ellipse, ~ellipse))
    initial_phi = (inside - outside).clip(-1e3, 1e3).astype(float)
    mask = chan_vese(crop, mu=0.25, tol=0, max_num_iter=50, init_level_set=initial_phi)
    return Outline(roi, clean_mask(mask, ellipse), [])


def segment_tuned_lgdf(image: Pixels, box: Box) -> Outline:
    """Segment `box` by textbook LGDF at 40 pixels a side, with a variance floor and a force towards the ellipse."""
    roi, crop, ellipse = _prepare_crop(image, box)
    resized = resample_crop(crop, box, 40)
    radius = compute_elliptic_radius(roi, box, resized.shape)
    phi = evolve_level_set(
        resized, 4 * (radius <= 1) - 2, 100 * (1 - radius), LgdfParameters(6.0, 60, 120.0, min_variance=25.0)
    )
    return Outline(roi, clean_mask(cv2.resize(phi, crop.shape[::-1]) > 0, ellipse), [])
