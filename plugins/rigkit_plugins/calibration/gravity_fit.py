"""Estimates the direction of gravity in the base frame from a force sensor's readings at rest."""

from dataclasses import dataclass
from math import degrees, inf, sqrt

import numpy as np
from scipy import special

from rigkit import Array, InputError
from rigkit.kit import pose as p
from rigkit_devices.arm.gravity import STANDARD_GRAVITY, compute_angle, format_gravity

_MIN_RELATIVE_IMPROVEMENT = 0.0125
"""The fraction of the force's variation that a free direction must explain in addition: about 1 degree of tilt."""
_SIGNIFICANCE = 0.001
_MAX_ANGLE = 60.0
"""Degrees between the estimate and a reference. A negated sensor on a wall mount is 90 from level, so it is less."""


@dataclass(frozen=True)
class GravityPrior:
    """What is known of gravity in the base frame before the fit."""

    configured: p.Vec | None = None
    """From `--gravity` or the recorded rig, m/s^2."""
    tool_axis: p.Vec | None = None
    """The tool's z axis at the start of a tour, which begins with the tool pointing down."""

    @property
    def expected(self) -> p.Vec:
        return self.configured or STANDARD_GRAVITY


@dataclass(frozen=True)
class DirectionEstimate:
    direction: Array
    """A unit vector along gravity in the base frame."""
    is_prior: bool
    """The data did not contradict the expected direction, so it was kept."""
    standard_error: float
    """Of a free estimate about its least determined axis, degrees."""


def estimate_direction(rotations: Array, forces: Array, expected: p.Vec) -> DirectionEstimate:
    """Fit force = rotation^T weight + bias, and keep the `expected` direction unless a free one fits clearly better.

    `rotations` take the sensor's frame to the base frame, and `forces` are in N. Keeping a direction that the data
    support avoids the noise of two more unknowns.
    """
    design = (rotations - rotations.mean(axis=0)).mT.reshape(-1, 3)
    observed = (forces - forces.mean(axis=0)).ravel()
    weight = np.linalg.lstsq(design, observed)[0]
    free_error = float(np.square(design @ weight - observed).sum())

    expected_direction = np.array(expected) / p.norm(expected)
    expected_design = design @ expected_direction
    expected_weight = max(np.linalg.lstsq(expected_design[:, None], observed)[0][0], 0.0)
    improvement = float(np.square(expected_design * expected_weight - observed).sum()) - free_error

    degrees_of_freedom = len(observed) - 6
    variance = max(free_error / degrees_of_freedom, 1e-12)
    is_significant = improvement / 2 / variance > special.fdtri(2, degrees_of_freedom, 1 - _SIGNIFICANCE)
    is_large = improvement > _MIN_RELATIVE_IMPROVEMENT**2 * (observed @ observed)
    magnitude = float(np.linalg.norm(weight))
    sensitivity = magnitude * float(np.linalg.svd(design, compute_uv=False)[-1])
    standard_error = degrees(sqrt(variance) / sensitivity) if sensitivity else inf
    if is_significant and is_large:
        return DirectionEstimate(weight / magnitude, False, standard_error)
    return DirectionEstimate(expected_direction, True, standard_error)


def check_sign(gravity: p.Vec, prior: GravityPrior) -> None:
    """Raise InputError unless `prior` rules out a negated sensor, whose readings equal those under -`gravity`."""
    angle = compute_angle(gravity, prior.expected)
    is_plausible = angle <= _MAX_ANGLE
    reference = f"the configured {format_gravity(prior.configured)}" if prior.configured else "a level base's"
    if prior.configured is None and prior.tool_axis is not None:
        angle = compute_angle(gravity, prior.tool_axis)
        is_plausible = angle <= _MAX_ANGLE or (is_plausible and angle < 180 - _MAX_ANGLE)
        reference = "the tool's axis at the start, which should point down"
    if not is_plausible:
        vector = " ".join(f"{round(value, 2) + 0.0:g}" for value in gravity)
        raise InputError(
            f"the forces imply gravity = {format_gravity(gravity)} in the base frame, {angle:.0f} degrees from "
            f"{reference}. A sensor with a flipped sign gives the opposite of the true vector: `rigkit check-force` "
            f"checks the sign. If that vector does point to the floor, confirm it with --gravity {vector}"
        )
