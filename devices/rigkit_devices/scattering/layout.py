"""Where the waves come from and where they are measured.

Time goes as exp(-i w t). Angles are radians, anticlockwise from +x. A plane wave is exp(i k x.d), and a line source is
(i/4) H0(k |x - s|). The far field is u_inf in u = exp(i k r) / sqrt(r) u_inf, with its phase referred to the origin.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Self

import numpy as np

from rigkit import Array, InputError
from rigkit_devices.scattering.arrays import ComplexArray, IndexArray


@dataclass(frozen=True, eq=False)
class Layout:
    """The sources and receivers of a measurement at wavenumber `k`, with one value per (angle, incidence) pair.

    Raises InputError if `k` or a distance is not positive, or if the angles are empty or not finite.
    """

    k: float
    angles: Array
    """The angle of each value's receiver."""
    incidences: Array
    """The direction in which each value's wave travels at the origin. A line source is in the opposite direction."""
    source_distance: float = inf
    """From the origin. Infinite for a plane wave."""
    receiver_distance: float = inf
    """Infinite for the far field."""

    def __post_init__(self) -> None:
        if not (0 < self.k < inf and self.source_distance > 0 and self.receiver_distance > 0):
            raise InputError("The wavenumber and the distances must be positive.")
        angles, incidences = np.broadcast_arrays(np.ravel(self.angles), np.ravel(self.incidences))
        if not (angles.size and np.isfinite(angles + incidences).all()):
            raise InputError("A layout needs at least one angle, and all must be finite.")
        vars(self).update(angles=angles.astype(float), incidences=incidences.astype(float))

    @classmethod
    def arc(
        cls,
        k: float,
        points: int = 25,
        aperture: Sequence[float] = (0, 2 * np.pi),
        incidence: float | Sequence[float] = 0,
        **distances: float,
    ) -> Self:
        """Create a layout with `points` equally spaced receivers between the two angles of `aperture`.

        `incidence` is one angle or several. `distances` may hold `source_distance` and `receiver_distance`.
        """
        # On a full circle the two end points coincide.
        first, last = aperture
        angles = np.linspace(first, last, points, endpoint=last - first < 2 * np.pi - 1e-9)
        return cls(k, np.tile(angles, np.size(incidence)), np.repeat(incidence, points), **distances)

    @cached_property
    def sources(self) -> tuple[ComplexArray, IndexArray]:
        """Each source's direction of travel as a unit complex number, and the source index of each value."""
        angles, indices = np.unique(self.incidences, return_inverse=True)
        return np.exp(1j * angles), indices

    @cached_property
    def receivers(self) -> tuple[ComplexArray, IndexArray]:
        """Each receiver's direction as a unit complex number, and the receiver index of each value."""
        angles, indices = np.unique(self.angles, return_inverse=True)
        return np.exp(1j * angles), indices

    @cached_property
    def points(self) -> ComplexArray:
        """The positions of the sources and receivers that are at a finite distance."""
        groups = (-self.sources[0], self.source_distance), (self.receivers[0], self.receiver_distance)
        positions = [directions * distance for directions, distance in groups if distance < inf]
        return np.concatenate([np.empty(0), *positions])

    @property
    def far_factor(self) -> complex:
        """The far field of H0(k r)."""
        return complex(np.sqrt(2 / (np.pi * self.k)) * np.exp(-0.25j * np.pi))

    def select_rows(self, rows: IndexArray) -> Layout:
        """Return the layout of the values with the indices `rows`."""
        return Layout(self.k, self.angles[rows], self.incidences[rows], self.source_distance, self.receiver_distance)


def add_noise(fields: ComplexArray, level: float | Array, rng: np.random.Generator) -> ComplexArray:
    """Return `fields` plus complex Gaussian noise whose RMS is `level` times the RMS of each row."""
    rms = np.sqrt(np.mean(np.abs(fields) ** 2, axis=-1, keepdims=True))
    noise = rng.normal(size=fields.shape) + 1j * rng.normal(size=fields.shape)
    return np.asarray(fields + level * rms * noise / np.sqrt(2))
