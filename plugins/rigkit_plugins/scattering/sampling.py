"""Direct sampling: correlates the measured field with that of a point source. It finds a disc's illuminated edge."""

import numpy as np
from scipy import ndimage, special

from rigkit import Array
from rigkit_devices.scattering.arrays import ComplexArray
from rigkit_plugins.scattering.problem import Problem

_MAX_GRID_SIDE = 401
_BLOCK_SIZE = 2_000_000


def compute_indicator(problem: Problem, values: ComplexArray) -> tuple[ComplexArray, Array]:
    """Return a square grid of complex points, and the indicator function on it, normalized to a peak of 1."""
    layout = problem.layout
    max_distance = problem.extent + problem.radii[1]
    axis = np.linspace(-max_distance, max_distance, int(np.clip(8 * layout.k * max_distance, 81, _MAX_GRID_SIDE)))
    grid = axis + 1j * axis[:, None]
    directions, receiver_indices = layout.receivers
    sources, source_indices = layout.sources
    table = np.zeros((len(directions), len(sources)), complex)
    np.add.at(table, (receiver_indices, source_indices), values)
    blocks = []
    for points in np.array_split(grid.reshape(-1, 1), grid.size * len(directions) // _BLOCK_SIZE + 1):
        if layout.receiver_distance < np.inf:
            x = layout.k * np.abs(layout.receiver_distance * directions - points).clip(1e-9)
            backpropagator = special.j0(x) - 1j * special.y0(x)
        else:
            backpropagator = np.exp(1j * layout.k * (points * directions.conj()).real)
        blocks.append(np.linalg.norm(backpropagator @ table, axis=1) / np.linalg.norm(backpropagator, axis=1))
    intensities = np.concatenate(blocks).reshape(grid.shape) * (np.abs(grid) <= max_distance)
    return grid, intensities / intensities.max()


def find_peaks(problem: Problem, values: ComplexArray, count: int) -> Array:
    """Return (x, y) of the `count` highest peaks that are a diameter apart. Other points replace missing peaks."""
    grid, intensities = compute_indicator(problem, values)
    priorities = intensities + (intensities == ndimage.maximum_filter(intensities, 3)) * (intensities > 0)
    positions = []
    for _ in range(count):
        best = grid.flat[priorities.argmax()]
        positions.append(best)
        priorities[np.abs(grid - best) < 2 * problem.radii[0]] = -1
    return np.column_stack([np.real(positions), np.imag(positions)])
