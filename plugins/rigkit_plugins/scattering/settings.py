"""The settings of `scattering.locate`, and the problem that they define for a measurement."""

from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

import rigkit
from rigkit import InputError
from rigkit_devices.scattering.arrays import ComplexArray, IndexArray
from rigkit_devices.scattering.layout import Layout
from rigkit_devices.scattering.shapes import Material
from rigkit_plugins.scattering.problem import MAX_COUNT, Problem
from rigkit_plugins.scattering.solution import Method

MAX_VALUES = 20_000
MAX_SOURCES = 360


class LocateSettings(rigkit.Settings):
    k: float | None = Field(None, gt=0)
    """The wavenumber, whose unit sets that of every length. Default: the file's."""
    radius: float | None = Field(None, gt=0)
    """The radius of every disc. Default: estimate each, from 5% to 30% of the extent."""
    count: int | None = Field(None, ge=1, le=MAX_COUNT)
    """Default: estimate it."""
    extent: float | None = Field(None, gt=0)
    """The radius of a circle about the origin that holds the discs. Default: 2, and 100 mm for Fresnel files."""
    material: Material = "soft"
    permittivity: float = Field(3.0, gt=0, le=100)
    """The relative permittivity of penetrable discs."""
    noise: float | None = Field(None, gt=0, le=1)
    """The RMS of the noise and the model error, relative to the field's. Default: 0.05; 0.25 for Fresnel files."""
    gain: bool | None = None
    """Fit one complex factor, for values that are not calibrated. Default: only for Fresnel files."""
    incidence: float | None = Field(None, ge=-7, le=7)
    """The direction in which the wave travels, in radians. Default: the file's, or 0."""
    source_distance: float | None = Field(None, gt=0)
    """The distance of a line source. Default: the file's, or a plane wave."""
    receiver_distance: float | None = Field(None, gt=0)
    """Default: the file's, or the far field."""
    frequency: float | None = Field(None, gt=0)
    """The frequency to use, if the file has several. In Fresnel files it is in GHz."""
    view: int | None = None
    """Use one view of the file. Default: all."""
    method: Method = "refine"
    """`network` is the network's output alone, and `sampling` is direct sampling."""
    network: Path | None = None
    """From `rigkit train scattering`. Default: the shipped one."""


def _select_rows(settings: LocateSettings, waves: dict[str, Any]) -> IndexArray:
    rows = np.arange(len(waves["angle"]))
    for name in ("frequency", "view", "k"):
        requested = getattr(settings, name)
        column = np.asarray(waves[name])[rows] if name in waves else None
        if column is None:
            if (requested is None) == (name == "k"):
                raise InputError("it does not give k. Add --set k=..." if name == "k" else f"it lists no {name}.")
            continue
        available = ", ".join(f"{value:.6g}" for value in np.unique(column)[:40])
        if requested is None and name != "view" and np.ptp(column) > 1e-9 * np.abs(column).max():
            raise InputError(f"it holds several of {name}: {available}. Choose one with --set {name}=...")
        if requested is not None and not len(rows := rows[np.abs(column - requested) <= 1e-3 * abs(requested)]):
            raise InputError(f"it has no {name} = {requested:g}, only: {available}.")
    return rows


def build_problem(settings: LocateSettings, waves: dict[str, Any]) -> tuple[Problem, ComplexArray, float]:
    """Return the problem for the sample `waves`, its values, and the angle by which it was rotated.

    The rotation lets every view share one library. Raises InputError if `settings` do not match `waves`.
    """

    def resolve_setting(name: str, default: object) -> Any:
        return waves.get(name, default) if getattr(settings, name) is None else getattr(settings, name)

    rows = _select_rows(settings, waves)
    columns: dict[str, Any] = waves | {"incidence": resolve_setting("incidence", 0.0), "k": waves.get("k", settings.k)}
    angles, incidences, k, re, im = (
        np.broadcast_to(columns[name], len(waves["angle"]))[rows] for name in ("angle", "incidence", "k", "re", "im")
    )
    if settings.incidence is not None and np.ptp(np.asarray(waves.get("incidence", [0] * len(waves["angle"])))[rows]):
        raise InputError("it holds several incidences, so `incidence` cannot be set.")
    if len(rows) > MAX_VALUES or len(np.unique(incidences)) > MAX_SOURCES:
        raise InputError(f"it is past the limit of {MAX_VALUES:,} values and {MAX_SOURCES} sources in one fit.")
    if not 1e-15 < np.hypot(re, im).max() < 1e15:
        raise InputError("its values are zero, or far too small or large for a field.")
    rotation = float(incidences.min())
    angles, incidences = (
        np.round((values - rotation + 1e-9) % (2 * np.pi) - 1e-9, 12) + 0 for values in (angles, incidences)
    )
    order = np.lexsort((angles, incidences))
    distances = resolve_setting("source_distance", inf), resolve_setting("receiver_distance", inf)
    layout = Layout(float(k[0]), angles[order], incidences[order], *distances)
    parameters = (
        resolve_setting("extent", 2.0),
        settings.material,
        settings.permittivity,
        resolve_setting("gain", False),
        resolve_setting("noise", 0.05),
    )
    return Problem(layout, settings.radius, *parameters), (re + 1j * im)[order], rotation
