"""A small software renderer: triangles and capsules into a depth buffer, with one light and soft shadows."""

from math import ceil, floor, sqrt

import numpy as np
from numpy.typing import NDArray

from rigkit import Array, Pixels
from rigkit.kit import pose as p
from rigkit.kit.kernels import Record, Struct, inline_kernel, kernel

NEAR_PLANE = 0.05
SHADOW_CELLS = 160
SHADOW_SPAN = 1.6
"""Metres of table, centred on the camera's target, on which shadows fall."""
_PENUMBRA = 0.02


@inline_kernel
def project_point(view: Record, point: p.Vec) -> p.Vec:
    """Return the column, the row and the depth along the optical axis of `point`."""
    offset = p.sub(point, p.head(view.eye))
    depth = p.dot(offset, p.head(view.forward))
    scale = view.focal / max(depth, NEAR_PLANE)
    return (
        view.centre[0] + p.dot(offset, p.head(view.right)) * scale,
        view.centre[1] + p.dot(offset, p.head(view.down)) * scale,
        depth,
    )


@inline_kernel
def compute_ray(view: Record, column: float, row: float) -> p.Vec:
    """Return the direction through a pixel, scaled so that its parameter is the depth along the optical axis."""
    sideways = p.scale(p.head(view.right), (column - view.centre[0]) / view.focal)
    return p.add(p.add(p.head(view.forward), sideways), p.scale(p.head(view.down), (row - view.centre[1]) / view.focal))


@inline_kernel
def project_to_shadow_map(view: Record, point: p.Vec) -> tuple[float, float]:
    """Return where the light ray through `point` meets the table, in cells of the shadow map."""
    ray_length = point[2] / view.light[2]
    cells_per_metre = SHADOW_CELLS / SHADOW_SPAN
    return (
        (point[0] - ray_length * view.light[0] - view.target[0]) * cells_per_metre + SHADOW_CELLS / 2,
        (point[1] - ray_length * view.light[1] - view.target[1]) * cells_per_metre + SHADOW_CELLS / 2,
    )


@inline_kernel
def sample_shadow_map(shadows: NDArray[np.float32], u: float, v: float) -> float:
    """Return the unshadowed fraction of the light at the cell (`u`, `v`), by bilinear interpolation."""
    if not (0 <= u < SHADOW_CELLS - 1 and 0 <= v < SHADOW_CELLS - 1):
        return 1.0
    i = int(u)
    j = int(v)
    u = u - i
    v = v - j
    near = shadows[i, j] * (1 - v) + shadows[i, j + 1] * v
    return float(near * (1 - u) + (shadows[i + 1, j] * (1 - v) + shadows[i + 1, j + 1] * v) * u)


@inline_kernel
def compute_brightness(view: Record, normal: p.Vec, direct_light: float) -> float:
    """Return the ambient plus diffuse brightness of a surface whose unshadowed fraction is `direct_light`."""
    ambient_light = view.ambient * (0.8 + 0.2 * normal[2])
    return float(ambient_light + (1 - view.ambient) * direct_light * max(p.dot(normal, p.head(view.light)), 0.0))


@inline_kernel
def set_pixel(image: Pixels, row: int, column: int, colour: p.Vec, level: float) -> None:
    for channel in range(3):
        image[row, column, channel] = min(colour[channel] * level * 255, 255.0)


@inline_kernel
def _clip_range(low: float, high: float, size: int) -> tuple[int, int]:
    """Return the index range that covers `low` to `high`, clamped to `size`."""
    return ceil(min(max(low, 0.0), size)), floor(max(min(high, size - 1.0), -1.0)) + 1


@kernel
def cast_shadows(state: Struct, capsules: Array, shadows: NDArray[np.float32]) -> None:
    """Fill the map `shadows`. Each row of `capsules` holds two ends, the radius and a colour."""
    view = state[0]
    cells_per_metre = SHADOW_CELLS / SHADOW_SPAN
    shadows.fill(1.0)
    for capsule in capsules:
        u0, v0 = project_to_shadow_map(view, p.head(capsule))
        u1, v1 = project_to_shadow_map(view, p.tail(capsule))
        outer_radius = (capsule[6] + _PENUMBRA / 2) * cells_per_metre
        du = u1 - u0
        dv = v1 - v0
        inverse_squared_length = 1 / (du * du + dv * dv + 1e-9)
        top, bottom = _clip_range(min(u0, u1) - outer_radius, max(u0, u1) + outer_radius, SHADOW_CELLS)
        left, right = _clip_range(min(v0, v1) - outer_radius, max(v0, v1) + outer_radius, SHADOW_CELLS)
        for i in range(top, bottom):
            for j in range(left, right):
                axial_fraction = min(max(((i - u0) * du + (j - v0) * dv) * inverse_squared_length, 0.0), 1.0)
                shadow_depth = outer_radius - sqrt(
                    (i - u0 - axial_fraction * du) ** 2 + (j - v0 - axial_fraction * dv) ** 2
                )
                shadows[i, j] = min(shadows[i, j], max(1 - shadow_depth / (_PENUMBRA * cells_per_metre), 0.0))


@kernel
def draw_mesh(
    state: Struct,
    vertices: Array,
    faces: NDArray[np.int64],
    shadows: NDArray[np.float32],
    image: Pixels,
    depths: NDArray[np.float32],
) -> None:
    """Draw triangles with vertex shading. A vertex is a row: position, normal, colour and four scratch columns."""
    view = state[0]
    for vertex in vertices:
        column, row, depth = project_point(view, p.head(vertex))
        u, v = project_to_shadow_map(view, p.head(vertex))
        vertex[9] = column
        vertex[10] = row
        vertex[11] = depth
        vertex[12] = compute_brightness(view, p.tail(vertex), sample_shadow_map(shadows, u, v))
    for k in range(len(faces)):
        a = faces[k, 0]
        b = faces[k, 1]
        c = faces[k, 2]
        xa = vertices[a, 9]
        xb = vertices[b, 9]
        xc = vertices[c, 9]
        ya = vertices[a, 10]
        yb = vertices[b, 10]
        yc = vertices[c, 10]
        area = (xb - xa) * (yc - ya) - (xc - xa) * (yb - ya)
        # Faces wind anticlockwise seen from outside, and rows run downwards.
        if area >= 0 or min(vertices[a, 11], vertices[b, 11], vertices[c, 11]) <= NEAR_PLANE:
            continue
        colour = (vertices[a, 6], vertices[a, 7], vertices[a, 8])
        inverse_area = 1 / area
        top, bottom = _clip_range(min(ya, yb, yc), max(ya, yb, yc), depths.shape[0])
        left, right = _clip_range(min(xa, xb, xc), max(xa, xb, xc), depths.shape[1])
        for row in range(top, bottom):
            for column in range(left, right):
                weight_b = ((column - xa) * (yc - ya) - (xc - xa) * (row - ya)) * inverse_area
                weight_c = ((xb - xa) * (row - ya) - (column - xa) * (yb - ya)) * inverse_area
                weight_a = 1 - weight_b - weight_c
                if min(weight_a, weight_b, weight_c) < -1e-9:
                    continue
                depth = weight_a * vertices[a, 11] + weight_b * vertices[b, 11] + weight_c * vertices[c, 11]
                if depth < depths[row, column]:
                    depths[row, column] = depth
                    level = weight_a * vertices[a, 12] + weight_b * vertices[b, 12] + weight_c * vertices[c, 12]
                    set_pixel(image, row, column, colour, level)


@inline_kernel
def _intersect_capsule(
    direction: p.Vec, start: p.Vec, axis: p.Vec, length: float, radius: float
) -> tuple[float, float]:
    """Return the distance (or -1) at which a unit ray from the origin meets a capsule, and the axial position there."""
    cosine = p.dot(direction, axis)
    origin_position = -p.dot(start, axis)
    a = 1 - cosine * cosine + 1e-12
    b = -p.dot(direction, start) - cosine * origin_position
    discriminant = b * b - a * (p.dot(start, start) - origin_position * origin_position - radius * radius)
    if discriminant < 0:
        return -1.0, 0.0
    distance = (-b - sqrt(discriminant)) / a
    axial_position = origin_position + distance * cosine
    if 0 <= axial_position <= length:
        return distance, axial_position
    axial_position = min(max(axial_position, 0.0), length)
    end = p.add(start, p.scale(axis, axial_position))
    b = p.dot(direction, end)
    discriminant = b * b - p.dot(end, end) + radius * radius
    return (b - sqrt(discriminant) if discriminant >= 0 else -1.0), axial_position


@kernel
def draw_capsules(state: Struct, capsules: Array, image: Pixels, depths: NDArray[np.float32]) -> None:
    """Ray-cast `capsules`, rows as for `cast_shadows`, into `image` and the depth buffer `depths`."""
    view = state[0]
    for capsule in capsules:
        radius = capsule[6]
        colour = (capsule[7], capsule[8], capsule[9])
        x0, y0, z0 = project_point(view, p.head(capsule))
        x1, y1, z1 = project_point(view, p.tail(capsule))
        if max(z0, z1) <= NEAR_PLANE:
            continue
        nearest = max(min(z0, z1) - radius, NEAR_PLANE)
        pixel_radius = 1.3 * radius * view.focal / nearest
        start = p.sub(p.head(capsule), p.head(view.eye))
        axis = p.sub(p.tail(capsule), p.head(capsule))
        length = p.norm(axis)
        axis = p.scale(axis, 1 / length) if length > 1e-9 else p.Z
        top, bottom = _clip_range(min(y0, y1) - pixel_radius, max(y0, y1) + pixel_radius, depths.shape[0])
        for row in range(top, bottom):
            # Only the columns near the part of the axis that passes this row.
            first = 0.0
            last = 1.0
            if abs(y1 - y0) > 1:
                first = min(max((row - pixel_radius - y0) / (y1 - y0), 0.0), 1.0)
                last = min(max((row + pixel_radius - y0) / (y1 - y0), 0.0), 1.0)
            xa = x0 + first * (x1 - x0)
            xb = x0 + last * (x1 - x0)
            left, right = _clip_range(min(xa, xb) - pixel_radius, max(xa, xb) + pixel_radius, depths.shape[1])
            for column in range(left, right):
                direction = compute_ray(view, column, row)
                # Most rays miss even the infinite cylinder, which is tested with no square root or division.
                common_normal = p.cross(direction, axis)
                if depths[row, column] < nearest or p.dot(common_normal, start) ** 2 > radius**2 * p.dot(
                    common_normal, common_normal
                ):
                    continue
                inverse_norm = 1 / p.norm(direction)
                direction = p.scale(direction, inverse_norm)
                distance, axial_position = _intersect_capsule(direction, start, axis, length, radius)
                if NEAR_PLANE < distance * inverse_norm < depths[row, column]:
                    depths[row, column] = distance * inverse_norm
                    radial_offset = p.sub(p.scale(direction, distance), p.add(start, p.scale(axis, axial_position)))
                    set_pixel(
                        image, row, column, colour, compute_brightness(view, p.scale(radial_offset, 1 / radius), 1.0)
                    )
