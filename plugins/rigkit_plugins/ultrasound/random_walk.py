"""Confidence maps (Karamalis, Wein, Klein and Navab, Medical Image Analysis 16, 2012).

A pixel's confidence is the probability that a random walk from it reaches the transducer, the top row, before the
bottom. A step to one of the eight neighbours is unlikely where the grey level changes, and more so if it is lateral.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from rigkit import Array, Pixels
from rigkit.kit.blas import limit_to_one_thread

_STEPS = ((0, 1), (1, -1), (1, 0), (1, 1))
"""The row and column offsets of half of a pixel's neighbours."""
_MIN_WEIGHT = 1e-5
_MAX_BANDED_WIDTH = 256
"""Up to this width, a banded factorisation is faster than a sparse one."""
_MAX_BAND_ENTRIES = 2**25
"""256 MB."""


def _compute_edge_weights(image: Pixels, alpha: float, beta: float, gamma: float) -> Array:
    """Return the weight of each of `_STEPS`, indexed by step and starting pixel. It is zero past the image's edge."""
    height, width = image.shape
    intensity = (image - float(image.min())) / max(float(np.ptp(image)), 1e-300)
    intensity *= 1 - np.exp(-alpha * np.linspace(0, 1, height))[:, None]
    padded = np.pad(intensity, 1, constant_values=np.nan)
    costs = np.abs([padded[1 + dy :, 1 + dx :][:height, :width] - intensity for dy, dx in _STEPS])
    costs /= max(np.nanmax(costs), 1e-300)
    costs[[0, 1, 3]] += gamma
    return np.asarray(np.nan_to_num(np.exp(-beta / max(np.nanmax(costs), 1e-300) * costs) + _MIN_WEIGHT))


def _order_by_dissection(indices: NDArray[np.int_]) -> list[NDArray[np.int_]]:
    """Order a grid of `indices` with each half before the line between them, which keeps the factors sparse."""
    if indices.size <= 24:
        return [indices.ravel()]
    if indices.shape[0] < indices.shape[1]:
        indices = indices.T
    middle = len(indices) // 2
    return [*_order_by_dissection(indices[:middle]), *_order_by_dissection(indices[middle + 1 :]), indices[middle]]


@limit_to_one_thread
def compute_confidence_map(image: Pixels, alpha: float = 2.0, beta: float = 90.0, gamma: float = 0.05) -> Array:
    """Return the confidence of each pixel, from 0 to 1, by a direct solve.

    `image` is greyscale and at least 4 x 4, with a column per scan line. `alpha` is the attenuation with depth, `beta`
    the strength with which an edge stops a walk, and `gamma` the cost of a lateral step.
    """
    width = image.shape[1]
    unknown_count = image.size - 2 * width
    offsets = [dy * width + dx for dy, dx in _STEPS]
    outgoing = _compute_edge_weights(image, alpha, beta, gamma).reshape(4, -1)
    incoming = np.array([np.roll(weights, offset) for weights, offset in zip(outgoing, offsets, strict=True)])
    diagonal = (outgoing + incoming).sum(axis=0)[width:-width]
    off_diagonals = -outgoing[:, width:-width]
    sources = np.zeros(unknown_count)
    sources[:width] = incoming[1:, width : 2 * width].sum(axis=0)
    if width <= _MAX_BANDED_WIDTH and width * unknown_count <= _MAX_BAND_ENTRIES:
        bands = np.zeros((width + 2, unknown_count), order="F")
        bands[0] = diagonal
        bands[offsets] = off_diagonals
        interior = linalg.solveh_banded(bands, sources, overwrite_ab=True, lower=True, check_finite=False)
    else:
        lower = sparse.dia_array((off_diagonals, np.negative(offsets)), (unknown_count, unknown_count)).tocsr()
        order = np.concatenate(_order_by_dissection(np.arange(unknown_count).reshape(-1, width)))
        laplacian = (lower + lower.T + sparse.diags_array(diagonal))[order].tocsc()[:, order]
        factors = splu(laplacian, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
        interior = np.empty(unknown_count)
        interior[order] = factors.solve(sources[order])
    return np.asarray(np.concatenate([np.ones(width), interior, np.zeros(width)]).reshape(image.shape))
