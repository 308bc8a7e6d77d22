"""A block phantom for the tests of contact and imaging."""

import numpy as np
from scipy.spatial.transform import Rotation

import rigkit

TOP = np.array([0.31, 0, 0.1])
DOWN = Rotation.from_euler("x", np.pi)


def create_patient(**settings):
    world = rigkit.lowlevel.create_component(
        "sim.patient", {"shape": "block", "stiffness": 2000, "friction": 0, "damping": 0} | settings
    )
    world.open()
    world.reset(0)
    return world
