"""Calibration from poses at rest: the payload's weight, and the tip's position."""

import numpy as np

from rigkit import Array, InputError
from rigkit.kit import pose as p
from rigkit_devices.arm.calibration import PayloadSection
from rigkit_devices.arm.gravity import format_gravity
from rigkit_devices.arm.load import GRAVITY
from rigkit_plugins.calibration.gravity_fit import GravityPrior, check_sign, estimate_direction
from rigkit_plugins.calibration.validation import Rows, compute_held_out_errors, compute_rms

_MIN_POSE_COUNT = 5
_MIN_SPREAD = 0.1
"""Radians."""
_MAX_DIRECTION_ERROR = 3.0
"""The largest standard error of a gravity direction that is reported, degrees."""
_MAX_TORQUE_FRACTION = 0.25
"""The fraction of the torques' variation that may remain unexplained, unless it is within the sensor's noise."""
_NOISE_LEVER = 0.15
"""An upper bound on a wrist sensor's torque noise over its force noise, m. An FT 300 has 0.05."""
_MIN_TORQUE_RESOLUTION = 0.002
"""A torque residual that is always accepted, N m."""
_MIN_CENTRE_DISTANCE = 0.0005
_MAX_CENTRE_DISTANCE = 1.0
"""The range of plausible distances from the sensor's origin to the centre of mass, m."""
_MAX_CENTRE_ERROR = 0.002
"""A standard error, m, within which the poses would have shown any real tool's centre of mass."""
_MAX_DEPTH_BEHIND_SENSOR = 0.01
"""How far the centre of mass may lie on the arm's side of the origin, m, as that of a bare sensor's plate does."""


def _compute_spread(design: Array) -> float:
    """Return the poses' least spread about any axis, radians. `design` has each pose's rows for three unknowns."""
    pose_count = max(len(design), 1)
    centred = (design - design.sum(axis=0) / pose_count).reshape(-1, 3)
    return float(np.sqrt(max(np.linalg.eigvalsh(centred.T @ centred)[0], 0) / pose_count))


def _require_spread(design: Array, quantity: str) -> None:
    spread = _compute_spread(design)
    if len(design) < _MIN_POSE_COUNT or spread < _MIN_SPREAD:
        raise InputError(
            f"the poses are too alike to determine {quantity}: there are {len(design)}, and they spread by "
            f"{np.degrees(spread):.1f} degrees. It takes {_MIN_POSE_COUNT}, tilted by 15 degrees or more about two "
            "axes."
        )


def _fit_with_constant(design: Array, values: Array) -> tuple[Array, Array, Array]:
    """Solve `design` x + constant = `values` by least squares. Return x, the constant and the held-out errors."""
    augmented = np.concatenate([design, np.broadcast_to(np.eye(3), (len(design), 3, 3))], axis=2)

    def fit_rows(rows: Rows) -> Array:
        return np.asarray(np.linalg.lstsq(np.concatenate(augmented[rows]), values[rows].ravel())[0])

    solution = fit_rows(slice(None))
    errors = compute_held_out_errors(
        len(values), fit_rows, lambda estimate, rows: augmented[rows] @ estimate - values[rows]
    )
    return solution[:-3], solution[-3:], errors


def _make_levers(down: Array) -> Array:
    """Return, for each unit vector in `down`, the matrix that maps a centre of mass to the torque of a unit weight."""
    return np.cross(np.eye(3), down[:, None]).transpose(0, 2, 1).astype(float)


def _fit_torques(levers: Array, torques: Array, force_residual: float) -> tuple[Array, Array, float]:
    """Return the centre of mass, the torque bias and the held-out residual. `levers` include the weight."""
    centre, bias, errors = _fit_with_constant(levers, torques)
    residual = compute_rms(errors)
    variation = compute_rms(torques - torques.mean(axis=0))
    if residual > max(_MAX_TORQUE_FRACTION * variation, _NOISE_LEVER * force_residual, _MIN_TORQUE_RESOLUTION):
        raise InputError(
            f"the torques do not fit a centre of mass: they vary by {variation:g} N m, and the best fit leaves "
            f"{residual:g} N m. Check that tx, ty and tz are torques about the axes of fx, fy and fz, in that order, "
            "and that no cable pulls on the tool."
        )
    return centre, bias, residual


def _check_centre(centre: Array, standard_error: float, down: Array) -> None:
    """Raise InputError for a `centre` that only faulty torques explain. `down` is gravity's direction at each pose."""
    distance = float(np.linalg.norm(centre))
    if distance > _MAX_CENTRE_DISTANCE:
        raise InputError(
            f"the torques put the centre of mass {distance:.3g} m from the sensor. tx, ty and tz must be in N m: "
            "divide N mm by 1000."
        )
    if distance < max(_MIN_CENTRE_DISTANCE, 4 * standard_error) and standard_error < _MAX_CENTRE_ERROR:
        raise InputError(
            f"the torques do not fit a tool: they do not follow its weight, and put the centre of mass "
            f"{1000 * distance:.1f} mm from the sensor's origin. Check that tx, ty and tz are the torques, in N m."
        )
    # Negated torques fit exactly, with the centre mirrored. A sensor's z axis points to the tool, unless the poses
    # show it pointing up, with the tool hanging below.
    is_behind_sensor = -centre[2] > max(_MAX_DEPTH_BEHIND_SENSOR, distance / 2, 4 * standard_error)
    if is_behind_sensor and down[:, 2].mean() > -0.5:
        raise InputError(
            f"the torques put the centre of mass at z = {centre[2]:.3g} m, on the arm's side of the sensor. Their "
            "sign is probably flipped: tx, ty and tz must have the convention of fx, fy and fz, with z to the tool."
        )


def fit_payload(rotations: Array, wrenches: Array, prior: GravityPrior) -> PayloadSection:
    """Fit mass, centre, bias and gravity to `wrenches` at rest. `rotations` take the sensor's frame to the base's."""
    if len(wrenches) < _MIN_POSE_COUNT:
        _require_spread(_make_levers(-rotations[:, 2]), "the centre of mass")
    estimate = estimate_direction(rotations, wrenches[:, :3], prior.expected)
    down = estimate.direction @ rotations
    levers = _make_levers(down)
    _require_spread(levers, "the centre of mass")
    (weight,), force_bias, force_errors = _fit_with_constant(down[..., None], wrenches[:, :3])
    if not estimate.is_prior:
        # The direction was fitted too, so each fold must fit its own.
        force_errors = _fit_with_constant(rotations.mT, wrenches[:, :3])[2]
    force_residual = compute_rms(force_errors)
    if weight < 0.1 or force_residual > max(0.15 * weight, 0.3):
        raise InputError(
            f"the forces do not fit a weight: the best is {weight / GRAVITY:.3g} kg, and leaves {force_residual:g} N. "
            "Was the tool touching something? `rigkit check-force` checks the sensor's sign and mounting."
        )
    is_determined = estimate.standard_error <= _MAX_DIRECTION_ERROR
    if not (is_determined or estimate.is_prior):
        raise InputError(
            f"the forces contradict gravity = {format_gravity(prior.expected)}, but determine its direction only to "
            f"{min(estimate.standard_error, 180):.0f} degrees. Add poses with larger tilts about two axes, or give "
            "--gravity. `rigkit check-force` checks the sensor's sign and mounting."
        )
    gravity = p.head(((GRAVITY * estimate.direction).round(4) + 0.0).tolist())
    check_sign(gravity, prior)
    centre, torque_bias, torque_residual = _fit_torques(weight * levers, wrenches[:, 3:], force_residual)
    _check_centre(centre, torque_residual / (weight * _compute_spread(levers) * np.sqrt(len(levers))), down)
    return PayloadSection(
        mass=round(weight / GRAVITY, 5),
        centre=centre.round(5).tolist(),
        bias=np.append(force_bias, torque_bias).round(4).tolist(),
        gravity=gravity if is_determined or prior.configured else None,
        residuals={"force_n": force_residual, "torque_nm": torque_residual},
        samples=len(wrenches),
    )


def fit_pivot(poses: Array) -> tuple[Array, float]:
    """Return the point of the `poses`' frame that stayed fixed, and its held-out position error, both in m."""
    _require_spread(poses[:, :3, :3], "the tip")
    offset, _, errors = _fit_with_constant(poses[:, :3, :3], -poses[:, :3, 3])
    residual = compute_rms(np.linalg.norm(errors, axis=1))
    if residual > 0.003:
        raise InputError(
            f"no point of the tool stayed in place: the best moved by {residual * 1000:.3g} mm. Did it slip?"
        )
    return offset, residual
