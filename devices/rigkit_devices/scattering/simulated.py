"""Moving obstacles, and an array that measures what they scatter."""

import itertools
from math import ceil, inf, pi
from typing import Literal

import numpy as np
from pydantic import Field

import rigkit
from rigkit import Data, InputError, Output, Sensor, World
from rigkit.kit import solids
from rigkit_devices.scattering import shapes
from rigkit_devices.scattering.forward import sample_centres, scatter
from rigkit_devices.scattering.layout import Layout, add_noise
from rigkit_devices.scattering.waves import Waves, make_waves


class Obstacles(World):
    """Obstacles move at constant speed, and bounce before touching each other or the circle. Lengths are as 1/k."""

    class Settings(rigkit.Settings):
        radii: list[float] = Field([0.3, 0.3], min_length=1, max_length=8)
        """One for each obstacle. For a shape that is not a disc, the radius of its enclosing circle."""
        shape: Literal["disc", "ellipse", "kite"] = "disc"
        material: shapes.Material = "soft"
        """Only a disc can be hard or penetrable."""
        permittivity: float = Field(3.0, gt=0, le=100)
        extent: float = Field(2.0, gt=0)
        """The radius of the circle that holds them."""
        speed: float = Field(0.4, ge=0, le=100)
        """In length units per second."""

    settings: Settings
    outputs = {"centres": Output(Data, "Each obstacle's true (x, y)")}

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.shape != "disc" and settings.material != "soft":
            raise InputError(f"only a disc can be {settings.material}.")
        if not 0 < min(settings.radii) <= max(settings.radii) < settings.extent / 2:
            raise InputError("radii must be positive, and less than half the extent.")
        self._discs = [shapes.disc(radius, settings.material, settings.permittivity) for radius in settings.radii]
        shape_factories = {
            "ellipse": lambda radius: shapes.ellipse(radius, 0.6 * radius),
            "kite": lambda radius: shapes.kite(radius / shapes.kite().circle[1]),
        }
        self.shapes = (
            self._discs
            if settings.shape == "disc"
            else [shape_factories[settings.shape](radius) for radius in settings.radii]
        )

    def solids(self) -> list[dict[str, object]]:
        return [solids.create_discs("centres", self.settings.radii, self.settings.extent)]

    def reset(self, seed: int) -> None:
        settings = self.settings
        self.centres = sample_centres(self._discs, 1, self.rng, settings.extent - max(settings.radii))[0] @ (1, 1j)
        self._velocities = settings.speed * np.exp(2j * pi * self.rng.random(len(settings.radii)))
        self._time = 0.0

    def _reflect_velocity(self, index: int, direction: complex) -> None:
        normal = direction / abs(direction)
        self._velocities[index] -= 2 * max((self._velocities[index] * normal.conjugate()).real, 0) * normal

    def advance(self, now: float) -> list[list[float]]:
        settings = self.settings
        min_gap = self.settings.extent / 20
        elapsed = now - self._time
        step_count = ceil(8 * settings.speed * elapsed / min_gap)
        for _ in range(step_count):
            new_centres = self.centres + self._velocities * (elapsed / step_count)
            is_blocked = np.abs(new_centres) + settings.radii > settings.extent
            for index in np.flatnonzero(is_blocked):
                self._reflect_velocity(int(index), new_centres[index])
            for i, j in itertools.permutations(range(len(new_centres)), 2):
                if abs(new_centres[j] - new_centres[i]) < min(
                    settings.radii[i] + settings.radii[j] + min_gap, abs(self.centres[j] - self.centres[i])
                ):
                    self._reflect_velocity(i, new_centres[j] - new_centres[i])
                    is_blocked[i] = True
            self.centres = np.where(is_blocked, self.centres, new_centres)
        self._time = now
        return [[centre.real, centre.imag] for centre in self.centres]


class SimArray(Sensor):
    """Sound-soft scenes are solved by Nystrom's method, which the analyzer does not use."""

    class Settings(rigkit.Settings):
        k: float = Field(5.0, gt=0)
        """The wavenumber."""
        points: int = Field(25, ge=1, le=2000)
        aperture: tuple[float, float] = (0.0, 2 * pi)
        """The first and last receiver's angle, in radians."""
        incidences: list[float] = Field([0.0], min_length=1, max_length=72)
        """The directions in which the waves travel, in radians."""
        source_distance: float | None = Field(None, gt=0)
        """Of line sources. Default: plane waves."""
        receiver_distance: float | None = Field(None, gt=0)
        """Default: the far field."""
        noise: float = Field(0.05, ge=0, le=1)
        """The noise RMS relative to the field's RMS."""

    settings: Settings
    outputs = {"waves": Output(Waves, "The measured field")}
    real = False
    world_type = Obstacles
    world: Obstacles

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        distances = {
            "source_distance": settings.source_distance or inf,
            "receiver_distance": settings.receiver_distance or inf,
        }
        self._layout = Layout.arc(settings.k, settings.points, settings.aperture, settings.incidences, **distances)

    def open(self) -> None:
        scatter(self._layout, self.world.shapes[:1], [(0, 0)], 1e-6)  # Compiles kernels, and detects wrong units.

    def read(self) -> dict[str, object]:
        world = self.world
        origins = world.centres - [shape.circle[0] for shape in world.shapes]
        method: Literal["auto", "nystrom"] = "nystrom" if world.settings.material == "soft" else "auto"
        field = scatter(self._layout, world.shapes, np.column_stack([origins.real, origins.imag]), 1e-6, method)
        return {"waves": make_waves(self._layout, add_noise(field, self.settings.noise, self.rng))}
