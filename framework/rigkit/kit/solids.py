"""The shapes that a component's `solids` may return, for the viewer's 3-D scene. Lengths are in m, angles in rad.

A string argument is the name of one of the component's own outputs.
"""

from collections.abc import Sequence

from rigkit import Array

type ArmSegment = tuple[Sequence[float], Sequence[float], int, bool, float, float]
"""A moving frame: its pose in the previous one, its unit axis, its joint's index, whether it is prismatic, and the
multiplier and offset that give its displacement from the joint's position."""
type ArmShape = tuple[int, str, Sequence[float], Sequence[float]]
"""A shape: its segment's index or -1 for none, its type, its pose, and its size.

A `sphere`, `capsule` or `cylinder` has a radius and half a length along z; a `box` or an `ellipsoid` has three half
sizes; a `mesh` has the x, y and z of each vertex of a convex hull in turn.
"""


def create_chain(
    links: Sequence[tuple[float, float, float, float]],
    joints: str,
    tool: Sequence[float] = (0.0, 0.0, 0.0),
    camera: tuple[str, float] | None = None,
) -> dict[str, object]:
    """Describe a chain of revolute joints from the origin, whose angles are the output `joints`.

    Each of `links` is Denavit-Hartenberg (a, d, alpha, offset), and `tool` is the tip's position on the last link.
    `camera` is an image output and its vertical field of view. It looks along the last link's x axis, with y down.
    """
    return {"kind": "chain", "links": links, "joints": joints, "tool": tool, "camera": camera}


def create_arm(
    segments: Sequence[ArmSegment],
    joints: str,
    *,
    flange: Sequence[float],
    tip: Sequence[float],
    shapes: Sequence[ArmShape] = (),
    base_pose: Sequence[float] = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0),
    obstacles: Sequence[ArmShape] = (),
) -> dict[str, object]:
    """Describe a serial arm whose joint positions are the output `joints`. Without `shapes` it is drawn as rods.

    The tool reaches from the point `flange` to `tip` in the last segment's frame. `base_pose` and `obstacles` are in
    the world frame, and the component's poses are drawn in the base frame.
    """
    return {
        "kind": "arm",
        "segments": segments,
        "joints": joints,
        "flange": flange,
        "tip": tip,
        "shapes": shapes,
        "base_pose": base_pose,
        "obstacles": obstacles,
    }


def create_surface(heights: Array, half_width: float, heading: float, centre: str) -> dict[str, object]:
    """Describe a height map over a square, indexed by x and then y.

    It is rotated by `heading` about z, and translated by the vector output `centre`.
    """
    return {"kind": "surface", "heights": heights, "half_width": half_width, "heading": heading, "centre": centre}


def create_discs(centres: str, radii: str | Sequence[float], extent: float) -> dict[str, object]:
    """Describe discs on the ground, within `extent` of the origin. The output `centres` is a list of (x, y)."""
    return {"kind": "discs", "centres": centres, "radii": radii, "extent": extent}
