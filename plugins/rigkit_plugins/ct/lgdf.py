"""The local Gaussian distribution fitting level set (Wang, He, Mishra and Li, Signal Processing 89, 2009).

With H the smoothed step of phi, K a Gaussian window and * convolution, each side i of the contour has the local mean
u = K*(M I) / K*M and variance v = K*(M I^2) / K*M - u^2, where M is H inside and 1 - H outside. A pixel costs
e = K*(log(v)/2 + u^2/2v) - I K*(u/v) + I^2 K*(1/2v) on that side, and each step adds

    dt [ delta(phi) (alpha (e_outside - e_inside) + nu kappa + prior) + mu (laplacian(phi) - kappa) ]

to phi, where kappa is the curvature. phi > 0 is inside. Borders are mirrored.
"""

from math import atan, inf, log, pi, sqrt
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from rigkit.kit.kernels import inline_kernel, kernel
from rigkit_devices.ct.arrays import FloatArray

_FLOAT32 = np.float32
_DT = 0.1
_MU = 1.0  # The iteration is unstable if their product exceeds 0.25.


class LgdfParameters(NamedTuple):
    """The parameters of the level set. The defaults are the textbook's, for grey levels from 0 to 255."""

    window: float = 5.0
    """The standard deviation of K in pixels. K is truncated at twice that."""
    steps: int = 250
    nu: float = 65.0
    alpha: float = 30.0
    min_variance: float = 1.0
    """Prevents NaN in air, which has no variance."""
    refit_interval: int = 1
    """Steps between fits of u and v."""
    max_force: float = inf
    """Limits the data term, so that a vessel or a rib does not dominate."""


@inline_kernel
def _mirror_index(index: int, size: int) -> int:
    while not 0 <= index < size:
        index = -1 - index if index < 0 else 2 * size - 1 - index
    return index


@kernel
def _blur_layer(layer: FloatArray, taps: FloatArray, rows: FloatArray, line: FloatArray) -> None:
    """Blur `layer` in place. `rows` is a buffer of its shape, and `line` is one of its width plus len(taps)."""
    height, width = layer.shape
    radius = len(taps) // 2
    for y in range(height):
        for x in range(width + 2 * radius):
            line[x] = layer[y, _mirror_index(x - radius, width)]
        row = rows[y]
        row[:] = 0
        for k in range(len(taps)):
            weight = taps[k]
            shifted = line[k:]
            for x in range(width):
                row[x] += weight * shifted[x]
    for y in range(height):
        row = layer[y]
        row[:] = 0
        for k in range(len(taps)):
            weight = taps[k]
            other = rows[_mirror_index(y + k - radius, height)]
            for x in range(width):
                row[x] += weight * other[x]


@kernel
def _compute_data_force(
    phi: FloatArray,
    image: FloatArray,
    totals: FloatArray,
    force: FloatArray,
    work: FloatArray,
    taps: FloatArray,
    line: FloatArray,
    parameters: LgdfParameters,
) -> None:
    """Fill `force` using six blurs: the outside sums are `totals` minus the inside sums, and both costs share blurs."""
    height, width = phi.shape
    a = work[0]
    b = work[1]
    c = work[2]
    for y in range(height):
        for x in range(width):
            inside = 0.5 + atan(phi[y, x]) / pi
            a[y, x] = inside
            b[y, x] = inside * image[y, x]
            c[y, x] = inside * image[y, x] ** 2
    for n in range(3):
        _blur_layer(work[n], taps, work[3], line)
    for y in range(height):
        for x in range(width):
            inside = max(a[y, x], 1e-6)
            outside = max(1.0 - a[y, x], 1e-6)
            u1 = b[y, x] / inside
            u2 = (totals[0, y, x] - b[y, x]) / outside
            v1 = max(c[y, x] / inside - u1 * u1, parameters.min_variance)
            v2 = max((totals[1, y, x] - c[y, x]) / outside - u2 * u2, parameters.min_variance)
            a[y, x] = (log(_FLOAT32(v2 / v1)) + u2 * u2 / v2 - u1 * u1 / v1) / 2
            b[y, x] = u2 / v2 - u1 / v1
            c[y, x] = (1 / v2 - 1 / v1) / 2
    for n in range(3):
        _blur_layer(work[n], taps, work[3], line)
    for y in range(height):
        for x in range(width):
            gain = parameters.alpha * (a[y, x] + image[y, x] * (image[y, x] * c[y, x] - b[y, x]))
            force[y, x] = min(max(gain, -parameters.max_force), parameters.max_force)


@inline_kernel
def _mirror_border(padded: FloatArray, sign: np.float32) -> None:
    for y in range(padded.shape[0]):
        padded[y, 0] = sign * padded[y, 1]
        padded[y, -1] = sign * padded[y, -2]
    for x in range(padded.shape[1]):
        padded[0, x] = sign * padded[1, x]
        padded[-1, x] = sign * padded[-2, x]


@kernel
def _update_level_set(
    phi: FloatArray, force: FloatArray, prior: FloatArray, padded: FloatArray, nu: np.float32
) -> None:
    """Advance `phi` by one step. `padded` is a buffer of three layers with a one-pixel border."""
    height, width = phi.shape
    previous = padded[0]
    nx = padded[1]
    ny = padded[2]
    for y in range(height):
        for x in range(width):
            previous[y + 1, x + 1] = phi[y, x]
    _mirror_border(previous, _FLOAT32(1))
    for y in range(height):
        for x in range(width):
            dx = previous[y + 1, x + 2] - previous[y + 1, x]
            dy = previous[y + 2, x + 1] - previous[y, x + 1]
            scale = _FLOAT32(1) / sqrt(dx * dx + dy * dy + _FLOAT32(1e-10))
            nx[y + 1, x + 1] = dx * scale
            ny[y + 1, x + 1] = dy * scale
    _mirror_border(nx, _FLOAT32(-1))
    _mirror_border(ny, _FLOAT32(-1))
    for y in range(height):
        for x in range(width):
            value = previous[y + 1, x + 1]
            kappa = (nx[y + 1, x + 2] - nx[y + 1, x] + ny[y + 2, x + 1] - ny[y, x + 1]) * _FLOAT32(0.5)
            laplacian = (
                previous[y + 1, x + 2]
                + previous[y + 1, x]
                + previous[y + 2, x + 1]
                + previous[y, x + 1]
                - _FLOAT32(4) * value
            )
            speed = (force[y, x] + prior[y, x] + nu * kappa) / (_FLOAT32(pi) * (_FLOAT32(1) + value * value))
            phi[y, x] = value + _FLOAT32(_DT) * (speed + _FLOAT32(_MU) * (laplacian - kappa))


def evolve_level_set(
    source: NDArray[np.number], initial_phi: ArrayLike, prior: FloatArray, parameters: LgdfParameters
) -> FloatArray:
    """Return phi after `parameters.steps` steps on the image `source`, starting from `initial_phi`.

    `prior` is a force at each pixel, positive towards the inside. It is not in the paper.
    """
    # Subtracting the mean changes no cost, and preserves float32 precision.
    image = np.ascontiguousarray(source - source.mean(), _FLOAT32)
    phi = np.array(initial_phi, _FLOAT32, order="C")
    prior = np.ascontiguousarray(prior, _FLOAT32)
    force = np.empty_like(image)
    tap_count = 2 * round(2 * parameters.window) + 1
    taps = np.asarray(cv2.getGaussianKernel(tap_count, parameters.window, cv2.CV_32F), _FLOAT32).ravel()
    work = np.empty((4, *image.shape), _FLOAT32)
    line = np.empty(image.shape[1] + len(taps), _FLOAT32)
    totals = np.stack([image, image * image])
    padded = np.zeros((3, image.shape[0] + 2, image.shape[1] + 2), _FLOAT32)
    for layer in totals:
        _blur_layer(layer, taps, work[3], line)
    for step in range(parameters.steps):
        if step % parameters.refit_interval == 0:
            _compute_data_force(phi, image, totals, force, work, taps, line, parameters)
        _update_level_set(phi, force, prior, padded, _FLOAT32(parameters.nu))
    return phi
