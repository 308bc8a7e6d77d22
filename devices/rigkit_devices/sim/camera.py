"""A camera that looks at the simulated rig. It needs no display and no OpenGL."""

from math import floor, hypot, tan
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

import rigkit
from rigkit import Array, Image, Output, Pixels, Sensor
from rigkit.kit import pose as p
from rigkit.kit.kernels import Struct, compile_kernel, kernel, make_struct
from rigkit.kit.quantities import Position
from rigkit_devices.sim import raster, scenery
from rigkit_devices.sim.patient import Patient

Level = Annotated[float, Field(ge=0, le=1)]
Colour = tuple[Level, Level, Level]
_TABLE_HALF_SIZE = 0.65
"""Half the side length of the table, m."""
_FINE_MESH = (28, 72)
_COARSE_MESH = (12, 48)
"""The ring and spoke counts of the body's mesh."""
_CHECKER_SIZE = 0.05
_NOISE_SHIFTS = 4096


@kernel
def _draw_room(state: Struct, image: Pixels, depths: NDArray[np.float32], cells: NDArray[np.float32]) -> None:
    """Draw the table and the wall without shadows, and store each table pixel's shadow map coordinates in `cells`."""
    view = state[0]
    for row in range(depths.shape[0]):
        for column in range(depths.shape[1]):
            direction = raster.compute_ray(view, column, row)
            depth = -view.eye[2] / min(direction[2], -1e-9)
            x, y, _ = p.add(p.head(view.eye), p.scale(direction, depth))
            if max(abs(x - view.target[0]), abs(y - view.target[1])) < _TABLE_HALF_SIZE:
                grain = 1 + view.grain[0] * np.sin(view.grain[1] * x + view.grain[2] * y + 2 * np.sin(7 * x - 5 * y))
                grain *= 1 - view.checks * ((floor(x / _CHECKER_SIZE) + floor(y / _CHECKER_SIZE)) % 2)
                raster.set_pixel(
                    image, row, column, p.head(view.table), grain * raster.compute_brightness(view, p.Z, 1.0)
                )
                depths[row, column] = depth + 0.002
                cells[row, column, 0], cells[row, column, 1] = raster.project_to_shadow_map(view, (x, y, 0.0))
            else:
                raster.set_pixel(image, row, column, p.head(view.wall), 0.9 + 0.5 * direction[2])
                depths[row, column] = np.inf
                cells[row, column, 0] = cells[row, column, 1] = -1


@kernel
def _draw_table_shadows(state: Struct, shadows: NDArray[np.float32], cells: NDArray[np.float32], image: Pixels) -> None:
    view = state[0]
    full_brightness = raster.compute_brightness(view, p.Z, 1.0)
    for row in range(cells.shape[0]):
        for column in range(cells.shape[1]):
            u = cells[row, column, 0]
            v = cells[row, column, 1]
            is_on_map = 0 <= u < raster.SHADOW_CELLS and 0 <= v < raster.SHADOW_CELLS
            if is_on_map and shadows[int(u), int(v)] < 1:
                shadow_factor = (
                    raster.compute_brightness(view, p.Z, raster.sample_shadow_map(shadows, u, v)) / full_brightness
                )
                for channel in range(3):
                    image[row, column, channel] *= shadow_factor


@kernel
def _permute_channels(room: Pixels, order: NDArray[np.int64], gains: Array, image: Pixels) -> None:
    for row in range(room.shape[0]):
        for column in range(room.shape[1]):
            for channel in range(3):
                image[row, column, channel] = min(room[row, column, order[channel]] * gains[channel], 255.0)


@kernel
def _add_noise(pixels: Pixels, noise: NDArray[np.int8]) -> None:
    for i in range(len(pixels)):
        pixels[i] = min(max(np.int16(pixels[i]) + noise[i], 0), 255)


class Camera(Sensor):
    class Settings(rigkit.Settings):
        width: int = Field(320, ge=8, le=3840)
        """The image width, pixels."""
        height: int = Field(240, ge=8, le=2160)
        """The image height, pixels."""
        position: Position = (0.85, -0.55, 0.52)
        """The position of the lens, m in the world frame."""
        target: Position = (0.24, 0.0, 0.18)
        """The point at the centre of the image, m."""
        field_of_view: float = Field(0.7, ge=0.05, le=2)
        """The vertical field of view, rad."""
        table_colour: Colour = (0.5, 0.62, 0.66)
        """Red, green and blue, from 0 to 1."""
        skin_colour: Colour = (0.92, 0.7, 0.58)
        """Red, green and blue, from 0 to 1."""
        checks: Level = 0.0
        """How much darker every other 5 cm square of the table is."""
        tint: Colour = (1.0, 1.0, 1.0)
        """The colour of the light."""
        clutter: int = Field(3, ge=0, le=50)
        """Boxes on the table, placed by the seed."""
        occluders: int = Field(1, ge=0, le=10)
        """Forearms that sway between the lens and the body."""
        noise: float = Field(1.5, ge=0, le=30)
        """The standard deviation of each pixel, in grey levels."""
        randomise: float = Field(0.0, ge=0, le=1)
        """How far the seed changes colours, table grain and light."""
        flicker: bool = False
        """Resample the colours and the light for every frame, so that a learned policy cannot depend on them."""
        misplaced: float = Field(0.0, ge=0, le=0.2)
        """How far the seed moves the lens along each axis, at most, m. It still looks at `target`."""

        @model_validator(mode="after")
        def _validate_position(self) -> Self:
            if self.position[2] < 0.06 or np.linalg.norm(np.subtract(self.position, self.target)) < 0.1:
                raise ValueError("the lens must be at least 0.06 m above the table and 0.1 m from its target")
            return self

    settings: Settings
    outputs = {"image": Output(Image, "Camera", frame="camera")}
    default_rate = 5.0
    real = False
    world_type = Patient
    world: Patient
    _is_compiled: bool = False

    def _sample_parameter(self, default: float | Array, low: float | p.Vec, high: float | p.Vec) -> Array:
        sampled = self.rng.uniform(low, high, np.shape(default))
        return np.asarray(default + self.settings.randomise * (sampled - default))

    def _sample_light_direction(self) -> Array:
        light = self._sample_parameter(np.array([0.35, -0.15, 1.0]), (-0.7, -0.7, 1.0), (0.7, 0.7, 1.0))
        return light / hypot(*light)

    def _sample_skin_colour(self) -> Array:
        return self._sample_parameter(np.array(self.settings.skin_colour), 0.1, 1.0)

    def _create_view(self) -> Struct:
        settings = self.settings
        eye = settings.position + self.rng.uniform(-settings.misplaced, settings.misplaced, 3)
        forward = (settings.target - eye) / np.linalg.norm(settings.target - eye)
        right = np.cross(forward, p.Z if abs(forward[2]) < 0.9999 else p.Y)
        right /= np.linalg.norm(right)
        return make_struct(
            eye=eye,
            target=settings.target,
            forward=forward,
            right=right,
            down=np.cross(forward, right),
            focal=settings.height / 2 / tan(settings.field_of_view / 2),
            centre=((settings.width - 1) / 2, (settings.height - 1) / 2),
            light=self._sample_light_direction(),
            ambient=self._sample_parameter(0.55, 0.3, 0.8),
            table=self._sample_parameter(np.array(settings.table_colour), 0.05, 1.0),
            checks=settings.checks,
            wall=self._sample_parameter(np.array([0.86, 0.87, 0.85]), 0.1, 1.0),
            grain=self._sample_parameter(np.array([0.015, 60.0, 15.0]), (0, -120, -120), (0.25, 120, 120)),
        )

    def _create_clutter(self) -> list[scenery.Mesh]:
        rng = self.rng
        boxes = list[scenery.Mesh]()
        while len(boxes) < self.settings.clutter:
            angle = rng.uniform(0, 2 * np.pi)
            distance = rng.uniform(0.27, 0.45)
            centre = self.world.settings.position + distance * np.array([np.cos(angle), np.sin(angle)])
            if np.linalg.norm(centre) > 0.15:
                size = rng.uniform(0.03, 0.09, 3)
                colour = rng.uniform(0.1, 1, 3)
                boxes.append(scenery.create_box_mesh(centre, size, rng.uniform(0, np.pi), colour))
        return boxes

    def reset(self, seed: int) -> None:
        settings = self.settings
        world = self.world
        self._view = view = self._create_view()
        ring_count, self._spoke_count = _FINE_MESH if settings.height >= 200 else _COARSE_MESH
        self._points, self._vertices, self._faces = scenery.create_body_mesh(
            world.grid, self._sample_skin_colour(), ring_count, self._spoke_count
        )
        body_top = np.array([*world.settings.position, world.settings.height])
        self._occluders = scenery.Occluders(settings.occluders, view.eye[0], body_top, view.right[0], self.rng)
        self._shadows = np.ones((raster.SHADOW_CELLS,) * 2, np.float32)
        self._room = np.empty((settings.height, settings.width, 3), np.uint8)
        self._room_depths = np.empty((settings.height, settings.width), np.float32)
        self._cells = np.empty((settings.height, settings.width, 2), np.float32)
        _draw_room(view, self._room, self._room_depths, self._cells)
        table_depths = self._room_depths.copy()
        for vertices, faces in self._create_clutter():
            raster.draw_mesh(view, vertices, faces, self._shadows, self._room, self._room_depths)
        self._cells[self._room_depths != table_depths] = -1
        self._noise = np.rint(self.rng.normal(0, settings.noise, self._room.size + _NOISE_SHIFTS)).astype(np.int8)
        self._image = self._room.copy()
        self._depths = self._room_depths.copy()
        # The arm may not have attached itself yet, so the frame that compiles the rest does not draw it.
        compile_kernel(scenery.update_arm_capsules, world.body, world.links, self._vertices)
        if not self._is_compiled:
            state = self.rng.bit_generator.state
            self.read(0.0)
            self._is_compiled = True
            self.rng.bit_generator.state = state

    def read(self, now: float) -> Pixels:
        image = self._render_scene(now)
        if self.settings.tint != (1, 1, 1):
            np.multiply(image, np.array(self.settings.tint, np.float32), out=image, casting="unsafe")
        _add_noise(image.reshape(-1), self._noise[self.rng.integers(_NOISE_SHIFTS) :])
        return image

    def _render_scene(self, now: float) -> Pixels:
        view = self._view
        world = self.world
        image = self._image
        depths = self._depths
        occluder_capsule_count = scenery.OCCLUDER_CAPSULES * self.settings.occluders
        arm_capsule_count = 2 * (len(world.links) - 1) + scenery.TOOL_CAPSULES if len(world.links) else 0
        capsules = np.empty((occluder_capsule_count + arm_capsule_count, scenery.CAPSULE_COLUMNS))
        self._occluders.update_capsules(now, capsules[:occluder_capsule_count])
        if arm_capsule_count:
            scenery.update_arm_capsules(world.body, world.links, capsules[occluder_capsule_count:])
        scenery.update_body_vertices(world.body, world.grid, self._points, self._spoke_count, self._vertices)
        depths[:] = self._room_depths
        if self.settings.flicker:
            view.light[0] = self._sample_light_direction()
            self._vertices[:, 6:9] = self._sample_skin_colour()
            _permute_channels(self._room, self.rng.permutation(3), self.rng.uniform(0.6, 1.4, 3), image)
        else:
            image[:] = self._room
        raster.cast_shadows(view, capsules, self._shadows)
        _draw_table_shadows(view, self._shadows, self._cells, image)
        raster.draw_mesh(view, self._vertices, self._faces, self._shadows, image, depths)
        raster.draw_capsules(view, capsules, image, depths)
        return image
