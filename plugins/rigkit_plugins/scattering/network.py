"""Runs a trained network, and only on the set-up that it was trained for."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rigkit import Array, InputError
from rigkit.kit.onnx import Model
from rigkit_devices.scattering.arrays import ComplexArray, IndexArray
from rigkit_plugins.scattering.problem import Problem
from rigkit_plugins.scattering.training_config import Setup

METADATA_KEY = "rigkit.scattering"
SHIPPED_MODEL_PATH = Path(__file__).with_name("models") / "attention.onnx"
_ANGLE_TOLERANCE = 2e-3


def convert_to_input(fields: ComplexArray) -> NDArray[np.float32]:
    """Return complex `fields` as float32, with the real and imaginary parts on a new last axis."""
    return np.stack([fields.real, fields.imag], axis=-1).astype(np.float32)


class LocationNetwork:
    """The ONNX model at `path`. Raises InputError unless `rigkit train scattering` wrote it."""

    def __init__(self, path: Path = SHIPPED_MODEL_PATH) -> None:
        self._model = Model(path)
        try:
            self.setup = Setup.model_validate_json(self._model.metadata[METADATA_KEY])
        except KeyError, ValueError:
            raise InputError(f"{path}: not a network from `rigkit train scattering`.") from None
        self._angles = self.setup.layout.angles

    def _find_input_rows(self, problem: Problem) -> IndexArray | None:
        """Return the index of the problem's value for each network input, or None if one was not measured."""
        differences = np.abs(np.angle(np.exp(1j * (self._angles[:, None] - problem.layout.angles))))
        return differences.argmin(axis=1) if differences.min(axis=1).max() < _ANGLE_TOLERANCE else None

    def describe_mismatch(self, problem: Problem, count: int | None) -> str:
        """Return the part of the network's set-up that `problem` or `count` differs from, or an empty string."""
        setup = self.setup
        layout = problem.layout
        for name, actual in (("k", layout.k), ("count", count), ("radius", problem.radius), ("extent", problem.extent)):
            if actual is None or abs(actual / getattr(setup, name) - 1) > 1e-4:
                return f"{name} = {getattr(setup, name):g}"
        if problem.material != "soft" or problem.gain or len(layout.points) or len(layout.sources[0]) > 1:
            return "the calibrated far field of sound-soft discs in one plane wave"
        if len(layout.angles) > 4 * setup.points or self._find_input_rows(problem) is None:
            first, last = setup.aperture
            return f"{setup.points} receivers from {first:.3g} to {last:.3g} rad past the incidence"
        return ""

    def __call__(self, problem: Problem, values: ComplexArray) -> Array:
        """Return the centres (x, y) for `values`. `describe_mismatch` must be empty for `problem`."""
        (centres,) = self._model.run(
            ["centres"], {"fields": convert_to_input(values[self._find_input_rows(problem)])[None]}
        )
        return np.asarray(centres[0], float)
