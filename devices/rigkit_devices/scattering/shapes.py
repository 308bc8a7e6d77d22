"""Obstacles' shapes, and the gaps between them. A point of the plane is a complex number."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from rigkit import Array, InputError
from rigkit_devices.scattering.arrays import ComplexArray

Material = Literal["soft", "hard", "penetrable"]
MAX_POINTS = 1024


@dataclass(frozen=True)
class Shape:
    """The closed curve sum(c exp(i n t)) over its `harmonics` (n, c), anticlockwise. It is placed by its origin."""

    harmonics: tuple[tuple[int, complex], ...]
    material: Material = "soft"
    permittivity: float = 1.0
    """The relative permittivity of a penetrable disc: the square of its refractive index."""

    def sample_boundary(self, node_count: int, derivative: int = 0) -> ComplexArray:
        """Return the curve, or its derivative of order `derivative`, at `node_count` equally spaced values of t."""
        orders, amplitudes = map(np.array, zip(*self.harmonics, strict=True))
        waves = np.exp(2j * np.pi / node_count * np.outer(np.arange(node_count), orders))
        return np.asarray(waves @ (amplitudes * (1j * orders) ** derivative))

    @property
    def is_disc(self) -> bool:
        return len(self.harmonics) == 1

    @cached_property
    def circle(self) -> tuple[complex, float]:
        """The centre and radius of the minimum enclosing circle."""
        if self.is_disc:
            return 0j, abs(self.harmonics[0][1])
        points = self.sample_boundary(1024)
        size = np.abs(points).max()
        centre = (
            size * complex(*cv2.minEnclosingCircle(_convert_to_xy(points / size * 1000).astype(np.float32))[0]) / 1000
        )
        return centre, float(np.abs(points - centre).max())

    @cached_property
    def _boundary_index(self) -> tuple[KDTree, ComplexArray, ComplexArray]:
        points = self.sample_boundary(1024)
        tangents = self.sample_boundary(1024, 1)
        return KDTree(_convert_to_xy(points)), points, -1j * tangents / np.abs(tangents)

    def compute_distance(self, points: ComplexArray) -> Array:
        """Return the signed distance from the boundary to each of `points`, which is negative inside."""
        if self.is_disc:
            return np.asarray(np.abs(points) - self.circle[1])
        tree, boundary, normals = self._boundary_index
        nearest = tree.query(_convert_to_xy(points))[1]
        return np.asarray(((points - boundary[nearest]) * normals[nearest].conj()).real)


def _convert_to_xy(points: ComplexArray) -> Array:
    return np.stack([points.real, points.imag], axis=-1)


def _require_positive(**sizes: float) -> None:
    for name, size in sizes.items():
        if not 0 < size < np.inf:
            raise InputError(f"A shape's {name} must be positive, not {size}.")


def disc(radius: float, material: Material = "soft", permittivity: float = 3.0) -> Shape:
    """Create a disc. `permittivity` is relative, for a penetrable one. Raises InputError for an invalid argument."""
    _require_positive(radius=radius, permittivity=permittivity)
    if material not in ("soft", "hard", "penetrable"):
        raise InputError(f'A disc is soft, hard or penetrable, not "{material}".')
    return Shape(((1, complex(radius)),), material, permittivity)


def ellipse(a: float, b: float, rotation: float = 0.0) -> Shape:
    """Create a sound-soft ellipse with the semi-axes `a` and `b`, where `a` is at the angle `rotation` in radians."""
    _require_positive(a=a, b=b)
    return Shape(((1, np.exp(1j * rotation) * (a + b) / 2), (-1, np.exp(1j * rotation) * (a - b) / 2)))


def kite(scale: float = 1.0, rotation: float = 0.0) -> Shape:
    """Create Colton and Kress's kite (cos t + 0.65 cos 2t - 0.65, 1.5 sin t), scaled and rotated in radians."""
    _require_positive(scale=scale)
    amplitudes = {0: -0.65, 1: 1.25, -1: -0.25, 2: 0.325, -2: 0.325}
    return Shape(tuple((order, scale * np.exp(1j * rotation) * amplitude) for order, amplitude in amplitudes.items()))


def _has_self_intersection(points: ComplexArray) -> bool:
    steps = np.roll(points, -1) - points
    sides = (steps[:, None].conj() * (points - points[:, None])).imag
    straddles = sides * np.roll(sides, -1, axis=1) < 0
    return bool(np.triu(straddles & straddles.T, 2)[:, :-1].any())


def curve(points: ArrayLike) -> Shape:
    """Create the smooth closed curve through `points` (x, y), at equal parameter steps in either direction.

    Raises InputError unless there are 4 to 1024 finite points, and the curve has no self-intersection or cusp.
    """
    coordinates = np.asarray(points, float)
    if (
        coordinates.ndim != 2
        or coordinates.shape[1] != 2
        or not 4 <= len(coordinates) <= MAX_POINTS
        or not np.isfinite(coordinates).all()
    ):
        raise InputError(f"A curve is 4 to {MAX_POINTS} finite points (x, y).")
    z = coordinates @ (1, 1j)
    z = z[:-1] if abs(z[0] - z[-1]) <= 1e-12 * np.abs(z).max() else z
    amplitudes = np.fft.fft(z if (z.conj() * np.roll(z, -1)).imag.sum() > 0 else z[::-1]) / len(z)
    terms = dict(zip(np.rint(np.fft.fftfreq(len(z), 1 / len(z))).astype(int).tolist(), amplitudes, strict=True))
    nyquist_order = -len(z) / 2
    if nyquist_order in terms:  # The sign of the Nyquist harmonic is ambiguous, so it is split between both signs.
        terms[int(nyquist_order)] = terms[-int(nyquist_order)] = terms[int(nyquist_order)] / 2
    threshold = 1e-14 * np.abs(amplitudes[1:]).max()
    shape = Shape(
        tuple(
            (order, complex(amplitude)) for order, amplitude in terms.items() if abs(amplitude) > threshold or not order
        )
    )
    speeds = np.abs(shape.sample_boundary(1024, 1))
    if speeds.min() <= 1e-4 * speeds.max() or _has_self_intersection(shape.sample_boundary(1024)):
        raise InputError("The curve through those points crosses itself, or has a cusp.")
    return shape


def compute_gaps(first: Shape, second: Shape, offsets: ComplexArray, exact_below: float = 0.0) -> Array:
    """Return the gap between two shapes for each of `offsets` from the origin of `first` to that of `second`.

    It is negative where they overlap. Where their enclosing circles are at least `exact_below` apart, it is the gap
    between the circles.
    """
    first_centre, first_radius = first.circle
    second_centre, second_radius = second.circle
    distances = np.asarray(np.abs(offsets + second_centre - first_centre) - first_radius - second_radius)
    if not (first.is_disc and second.is_disc) and (is_near := distances < exact_below).any():
        near_offsets = offsets[is_near, None]
        inward = second.compute_distance(first.sample_boundary(1) - near_offsets)[
            :, 0
        ]  # Detects `first` entirely inside `second`.
        distances[is_near] = np.minimum(
            first.compute_distance(second.sample_boundary(96) + near_offsets).min(axis=1),
            np.where(inward < 0, inward, np.inf),
        )
    return distances
