"""Stands for a maker's library, with a maker's conventions. Here a `sim.patient` world is behind it."""

from collections import deque

import numpy as np

from rigkit import Array
from rigkit.kit import pose
from rigkit_devices.sim.patient import Patient

DOWN = (1.0, 0.0, 0.0, 0.0)


class Controller:
    """Six axes: the tip's x, y and z in millimetres, then a rotation vector in degrees from straight down."""

    def __init__(self, world: Patient, home: Array) -> None:
        self.axes, self._goal, self._world = home.copy(), home.copy(), world
        self._on_the_wire = deque([self._goal] * 3, maxlen=3)
        world.movers.append(self._move)

    def go_to(self, axes: Array) -> None:
        self._goal = axes

    def brake(self) -> None:
        self._goal = self.axes.copy()
        self._on_the_wire.extend([self._goal] * 3)

    def _move(self, seconds: float) -> None:
        self._on_the_wire.append(self._goal)
        self.axes += (self._on_the_wire[0] - self.axes) * (1 - np.exp(-seconds / 0.035))
        turned = pose.compose(DOWN, pose.from_rotation_vector(pose.tail(np.radians(self.axes))))
        self._world.tool[:] = (*self.axes[:3] / 1000, *turned)
        # For the camera: a mast, a beam, and the slide down to the flange.
        flange = self._world.tool[:3] - 0.19 * np.array(pose.rotate(turned, pose.Z))
        corners = [(0, flange[1], 0), (0, flange[1], 0.45), (*flange[:2], 0.45), flange]
        self._world.links = np.array([(*corner, 0, 0, -1) for corner in corners], float)


class LoadCell:
    """Counts of 20 mN and 1 N mm, of the load that the tool puts *on its surroundings*. It is 0.12 m from the tip."""

    def __init__(self, world: Patient, rng: np.random.Generator) -> None:
        self._world, self._rng, self._offset = world, rng, rng.integers(-400, 400, 6)

    def counts(self) -> Array:
        force, torque = pose.head(self._world.wrench), pose.tail(self._world.wrench)
        weight = pose.rotate(pose.inverse(pose.orientation(self._world.tool)), (0.0, 0.0, -9.81 * 0.5))
        moment = np.add(pose.cross((0.0, 0.0, 0.12), force), pose.cross((0.0, 0.0, 0.05), weight)) + torque
        exact = -np.concatenate([np.add(force, weight) / 0.02, moment * 1000])
        noisy: Array = exact + self._offset + self._rng.normal(0, 5, 6)
        return noisy.round()
