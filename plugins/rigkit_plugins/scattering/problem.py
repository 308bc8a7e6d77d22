"""What is known of a scene before its discs are located."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from rigkit import Array, InputError
from rigkit_devices.scattering.arrays import IndexArray
from rigkit_devices.scattering.forward import MAX_SIZE_PARAMETER, encode_material
from rigkit_devices.scattering.layout import Layout
from rigkit_devices.scattering.shapes import Material, disc

MAX_COUNT = 4
_MAX_EXTENT_PARAMETER = 400.0
"""The maximum of k times the extent."""


def rotate_scene(scene: Array, angle: float) -> Array:
    """Rotate `scene` anticlockwise about the origin by `angle` radians. Its rows are x, y and radius."""
    cos = np.cos(angle)
    sin = np.sin(angle)
    return np.asarray(scene @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]))


@dataclass(frozen=True, eq=False)
class Problem:
    """The layout and the prior knowledge of a scene. Raises InputError if their sizes are inconsistent."""

    layout: Layout
    """Rotated so that its first wave travels along +x."""
    radius: float | None = None
    extent: float = 2.0
    material: Material = "soft"
    permittivity: float = 3.0
    gain: bool = False
    """The values are the field times one unknown complex number."""
    noise: float = 0.05

    def __post_init__(self) -> None:
        k = self.layout.k
        min_radius, max_radius = self.radii
        if (
            k * min_radius < 1e-3
            or k * max_radius * max(self.material_code / 5, 1) > MAX_SIZE_PARAMETER
            or k * self.extent > _MAX_EXTENT_PARAMETER
        ):
            raise InputError(
                f"k = {k:.4g} does not suit radii of {max_radius:g} within an extent of {self.extent:g}: k times "
                f"the radius is from 0.001 to {MAX_SIZE_PARAMETER:g}, and k times the extent at most "
                f"{_MAX_EXTENT_PARAMETER:g}. Do their units agree?"
            )
        if max_radius > self.extent:
            raise InputError(
                f"The radius, {max_radius:g}, is larger than the extent, {self.extent:g}. Set `extent` too."
            )
        nearest = min(self.layout.source_distance, self.layout.receiver_distance)
        if nearest <= self.bound + max_radius:
            raise InputError(f"Sources or receivers at {nearest:g} could lie inside a disc. Set a smaller `extent`.")

    def subsample_values(self, max_values: int, max_sources: int) -> tuple[Problem, IndexArray]:
        """Return the problem with at most `max_values` values from `max_sources` sources, and their row indices."""
        directions, source_indices = self.layout.sources
        rows = np.arange(len(source_indices))
        if len(rows) > max_values:
            rows = rows[
                np.isin(source_indices, np.linspace(0, len(directions), max_sources, endpoint=False).astype(int))
            ]
            rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), max_values)).round().astype(int)]
        return replace(self, layout=self.layout.select_rows(rows)), rows

    def is_equal(self, other: Problem) -> bool:
        """Return whether `other` has the same layout and parameters."""

        def list_values(problem: Problem) -> list[Any]:
            return [
                *(getattr(problem.layout, field.name) for field in fields(Layout)),
                *list(vars(problem).values())[1:],
            ]

        return all(np.array_equal(a, b) for a, b in zip(list_values(self), list_values(other), strict=True))

    @property
    def radii(self) -> tuple[float, float]:
        """The minimum and maximum radius."""
        return (self.extent / 20, self.extent * 0.3) if self.radius is None else (self.radius, self.radius)

    @property
    def bound(self) -> float:
        """The maximum distance of a fitted centre from the origin. Noise can move a centre beyond the extent."""
        return 1.05 * self.extent

    @property
    def material_code(self) -> float:
        return encode_material(disc(1, self.material, self.permittivity))
