"""B-mode frames from a linear probe whose image plane is the tool's x-z plane."""

import functools
from math import log10

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rigkit import Array, Pixels
from rigkit.kit import pose as p
from rigkit.kit.kernels import Record, Struct, inline_kernel, kernel, make_struct
from rigkit_devices.sim import anatomy, shapes
from rigkit_devices.sim.imager import Imager

_GEL_GAP = 0.0006
"""The gap that gel can bridge, m."""
_FULL_CONTACT_DEPTH = 0.0004
"""The indentation from which contact is perfect, m."""
COMPRESSION_DEPTH = 0.015
"""The depth over which an indentation dies away, m."""
_GREY_AT_ZERO = 47.0
_GREY_PER_DB = 3.4
_ATTENUATION = 130.0
_ORGAN_GAIN = 330.0
"""dB/m: the attenuation after time-gain compensation, and the enhancement by the fluid-filled organ."""
_NOISE_SAMPLES = 1 << 16


@functools.cache
def _get_speckle() -> NDArray[np.int8]:
    """Return the body's speckle, which is part of its anatomy and so independent of the run's seed."""
    return anatomy.generate_speckle(np.random.default_rng(0))


def compute_air_levels(depths: Array) -> Array:
    """Return the grey levels in air at `depths`, m: reverberation in the lens, then noise that rises with the gain."""
    depths_mm = depths * 1000
    bands = (0.62 + 0.38 * np.cos(2 * np.pi * depths_mm / 1.2)) * 115 * np.exp(-depths_mm / 2.4)
    levels: Array = bands + np.interp(depths_mm, [0, 7, 14, 24], [14, 15, 32, 37])
    return levels


@inline_kernel
def compute_coupling(grid: Array, body: Record, point: p.Vec, elevation_step: p.Vec, surface_offset: p.Vec) -> float:
    """Return the fraction of the width of the element at `point` that transmits sound into the body."""
    total = 0.0
    for side in (-1.0, 0.0, 1.0):
        penetration, _, is_on_body = shapes.compute_penetration(
            grid, body, p.add(point, p.scale(elevation_step, side)), surface_offset
        )
        total += is_on_body * min(max((penetration + _GEL_GAP) / (_GEL_GAP + _FULL_CONTACT_DEPTH), 0.0), 1.0)
    return total / 3


@kernel
def _render_scan_lines(
    state: Struct,
    world: Struct,
    grid: Array,
    tile: NDArray[np.int8],
    layers: NDArray[np.float32],
    rows: Array,
    noise: NDArray[np.float32],
    noise_offsets: NDArray[np.int64],
    lines: Pixels,
) -> None:
    """Fill `lines`, a row for each scan line. `rows` holds each sample's depth, squeeze and in-air grey."""
    probe = state[0]
    body = world[0]
    tip = p.head(body.tool)
    orientation = p.orientation(body.tool)
    lateral_axis = p.rotate(orientation, p.X)
    elevation_step = p.scale(p.rotate(orientation, p.Y), body.face[1] / 3)
    surface_offset = shapes.find_surface_offset(grid, body, tip)
    beam = p.sub(
        shapes.transform_to_body(body, p.add(tip, p.rotate(orientation, p.Z))), shapes.transform_to_body(body, tip)
    )
    for line in range(lines.shape[0]):
        start = p.add(tip, p.scale(lateral_axis, ((line + 0.5) / lines.shape[0] - 0.5) * body.face[0]))
        coupled_fraction = compute_coupling(grid, body, start, elevation_step, surface_offset)
        if coupled_fraction == 0:
            for i in range(lines.shape[1]):
                lines[line, i] = min(max(rows[2, i] + noise[noise_offsets[line] + i], 0.0), 255.0)
            continue
        indentation = max(shapes.compute_penetration(grid, body, start, surface_offset)[0], 0.0)
        origin = shapes.transform_to_body(body, start)
        level = probe.gain + 30 * log10(coupled_fraction + 1e-9)
        for i in range(lines.shape[1]):
            # Tissue near the face has been pushed along the beam; this is its undeformed position.
            travel = rows[0, i] - indentation * rows[1, i]
            tissue_depth = travel + indentation
            point = p.add(origin, p.scale(beam, travel))
            ripple = 0.0005 * (abs((point[0] * 45 + point[1] * 20 + 64) % 2 - 1) - 0.5) * min(tissue_depth * 300, 2.0)
            echo = layers[min(int((tissue_depth + ripple) * (1 / anatomy.LAYER_STEP)), len(layers) - 1)]
            if probe.is_back:
                capsule = 0.0
                is_in_organ = False
                bone_incidence = anatomy.sample_vertebra(
                    point[0], (point[1] - probe.spine[0]) / probe.spine[1], tissue_depth / probe.spine[1]
                )
            else:
                capsule, is_in_organ = anatomy.sample_organ(point, probe.body_height)
                bone_incidence = anatomy.sample_rib(point[0], tissue_depth)
            level += probe.step * (_ORGAN_GAIN * is_in_organ - _ATTENUATION)
            if bone_incidence > 0:
                echo = 12 + 26 * bone_incidence
                level -= probe.step * anatomy.BONE_ATTENUATION
            if point[2] + body.lift < 0:
                level = -100.0
            tissue = _GREY_AT_ZERO + _GREY_PER_DB * (level + echo + capsule + anatomy.sample_speckle(tile, point))
            noise_floor = rows[2, i] + coupled_fraction * (11 - rows[2, i])
            sample_noise = noise[noise_offsets[line] + i] * (1 - 0.6 * coupled_fraction)
            lines[line, i] = min(max(max(tissue, noise_floor) + sample_noise, 0.0), 255.0)


class Probe(Imager):
    """Frames show skin, fat and muscle, and then a dark organ and ribs, or a spine, with their shadows.

    Where the face does not touch, a line shows what it would in air, which is no darker than tissue.
    """

    class Settings(Imager.Settings):
        depth: float = Field(0.06, ge=0.01, le=0.2)
        """The imaging depth, m. It is as wide as the patient's `face`."""
        gain: float = Field(0.0, ge=-30, le=30)
        """The gain of the echoes, dB."""

    settings: Settings

    def reset(self, seed: int) -> None:
        settings = self.settings
        patient = self.world.settings
        depths = (np.arange(round(settings.depth / settings.pixel)) + 0.5) * settings.pixel
        self._state = make_struct(
            gain=settings.gain,
            step=settings.pixel,
            body_height=patient.height,
            is_back=patient.anatomy == "back",
            spine=patient.spine,
        )
        self._rows = np.array([depths, np.exp(-depths / COMPRESSION_DEPTH), compute_air_levels(depths)])
        self._lines = np.empty((max(round(patient.face[0] / settings.pixel), 1), len(depths)), np.uint8)
        self._layers = anatomy.compute_layer_echoes()
        self._noise = self.rng.normal(0, 4.5, _NOISE_SAMPLES + len(depths)).astype(np.float32)
        self.read()

    def read(self) -> Pixels:
        world = self.world
        lines = self._lines
        noise_offsets = self.rng.integers(_NOISE_SAMPLES, size=len(lines))
        _render_scan_lines(
            self._state,
            world.body,
            world.grid,
            _get_speckle(),
            self._layers,
            self._rows,
            self._noise,
            noise_offsets,
            lines,
        )
        return lines.T
