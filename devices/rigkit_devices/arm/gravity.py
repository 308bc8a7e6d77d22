"""The gravity vector in an arm's base frame, and the level frame that it defines."""

from math import atan2, degrees, hypot
from typing import Annotated

from pydantic import AfterValidator

from rigkit import Component, InputError
from rigkit.kit import pose as p

STANDARD_GRAVITY: p.Vec = (0.0, 0.0, -9.81)
"""Gravity in the frame of a level base, m/s^2."""
MAX_RIG_DISAGREEMENT = 3.0
"""The largest angle between the gravity vectors of two connected components, degrees."""
MAX_CALIBRATION_CORRECTION = 15.0
"""The largest angle between a `gravity` setting and the calibrated vector that overrides it, degrees."""
_INVERTED_TILT = 127.0
"""The tilt beyond which a base is inverted, degrees. The level axes jump here, so it avoids the usual mount angles."""


def validate_gravity(gravity: p.Vec) -> p.Vec:
    """Return `gravity`, or raise ValueError if its length is not that of Earth's gravity in m/s^2."""
    length = hypot(*gravity)
    if not 9.6 <= length <= 10.0:
        raise ValueError(f"its length is {length:.3g} and must be about 9.81 m/s^2, as in [0, 0, -9.81] (a level base)")
    return gravity


Gravity = Annotated[tuple[float, float, float], AfterValidator(validate_gravity)]


def compute_angle(first: p.Vec, second: p.Vec) -> float:
    """Return the angle between two vectors, in degrees."""
    return degrees(atan2(p.norm(p.cross(first, second)), p.dot(first, second)))


def format_gravity(gravity: p.Vec) -> str:
    """Return `gravity` as a YAML list with two decimals."""
    return str([round(float(value), 2) + 0.0 for value in gravity])


def select_gravity(configured: p.Vec | None, calibrated: p.Vec | None) -> p.Vec | None:
    """Return `calibrated` if present, else `configured`.

    Raises InputError if they differ so much that the calibration must be from another mounting of the base.
    """
    if configured and calibrated and compute_angle(configured, calibrated) > MAX_CALIBRATION_CORRECTION:
        raise InputError(
            f"`gravity` is {format_gravity(configured)}, {compute_angle(configured, calibrated):.0f} degrees from the "
            f"{format_gravity(calibrated)} in `calibration`. If the base was remounted, run `rigkit calibrate payload` "
            "again; otherwise remove `gravity`."
        )
    return calibrated or configured


def check_gravity_agreement(component: Component) -> None:
    """Raise InputError if the gravity of `component` differs from that of a source of its inputs."""
    gravity = get_gravity(component)
    for source in component.input_sources.values():
        source_gravity = p.head(source.notes.get("gravity", gravity))
        angle = compute_angle(gravity, source_gravity)
        if angle > MAX_RIG_DISAGREEMENT:
            raise InputError(
                f"its gravity is {format_gravity(gravity)}, {angle:.0f} degrees from the "
                f"{format_gravity(source_gravity)} of {source.signal}. Give both the same `calibration` file, or set "
                "`gravity` only on the arm."
            )


def get_gravity(component: Component) -> p.Vec:
    """Return gravity in the base frame, m/s^2, from the notes of `component` or else of what feeds its inputs."""
    for notes in (component.notes, *(source.notes for source in component.input_sources.values())):
        if "gravity" in notes:
            return p.head(notes["gravity"])
    return STANDARD_GRAVITY


def _compute_smallest_rotation(gravity: p.Vec) -> p.Quat:
    axis = p.cross(p.Z, gravity)
    sine = p.norm(axis)
    unit_axis = p.scale(axis, 1 / sine) if sine > 1e-9 else p.X
    return p.from_rotation_vector(p.scale(unit_axis, atan2(sine, -gravity[2])))


def compute_level_rotation(gravity: p.Vec) -> p.Quat:
    """Return the rotation that takes base-frame vectors to the level frame, whose z opposes `gravity`.

    It is the smallest such rotation. For an inverted base it is half a revolution about x and then the smallest:
    near a ceiling mount, a tiny change of `gravity` would otherwise rotate the level x and y axes by any angle.
    """
    if compute_angle(gravity, STANDARD_GRAVITY) <= _INVERTED_TILT:
        return _compute_smallest_rotation(gravity)
    half_revolution = (1.0, 0.0, 0.0, 0.0)
    return p.compose(_compute_smallest_rotation(p.rotate(half_revolution, gravity)), half_revolution)


def compute_up_direction(gravity: p.Vec) -> p.Vec:
    """Return the unit vector that opposes `gravity`."""
    length = p.norm(gravity)
    return -gravity[0] / length, -gravity[1] / length, -gravity[2] / length
