"""The `scattering.locate` analyzer."""

from typing import Any

import numpy as np

from rigkit import Analyzer, Array, Data, Flag, Input, Output, Scalar, Text
from rigkit.kit import solids
from rigkit_devices.scattering.waves import Waves
from rigkit_plugins.scattering.matching import match_disc_order
from rigkit_plugins.scattering.network import SHIPPED_MODEL_PATH, LocationNetwork
from rigkit_plugins.scattering.problem import rotate_scene
from rigkit_plugins.scattering.search import SearchResources
from rigkit_plugins.scattering.settings import LocateSettings, build_problem
from rigkit_plugins.scattering.solution import locate_discs


def _round_significant(values: Array) -> object:
    return np.vectorize(lambda value: float(f"{value:.8g}"))(values).tolist()


class Locate(Analyzer):
    """In a run it tracks the discs: each search also starts from the previous solution, and their order is kept."""

    Settings = LocateSettings  # type: ignore[assignment]
    settings: LocateSettings
    inputs = {"waves": Input(Waves, "A scattered field")}
    outputs = {
        "centres": Output(Data, "Each disc's (x, y)", event=True),
        "radii": Output(Data, "Each disc's radius", event=True),
        "residual": Output(Scalar, "The misfit relative to the measured field", unit="1", event=True),
        "reliable": Output(Flag, "The model explains the data, and no alternative scene was found", event=True),
        "text": Output(Text, "The same as one line", event=True),
    }

    def __init__(self, settings: LocateSettings) -> None:
        super().__init__(settings)
        self._network = LocationNetwork(settings.network or SHIPPED_MODEL_PATH)
        self._resources: SearchResources | None = None

    def solids(self) -> list[dict[str, object]]:
        return [solids.create_discs("centres", "radii", self.settings.extent or 0.0)]

    def reset(self, seed: int) -> None:
        self._previous_scene: Array = np.empty((0, 3))

    def analyze(self, now: float, waves: dict[str, Any]) -> dict[str, object]:
        settings = self.settings
        problem, values, angle = build_problem(settings, waves)
        if self._resources is None or not self._resources.problem.is_equal(problem):
            self._resources = SearchResources(problem)
        # `rigkit analyze` gives every file the time 0, and its files are independent.
        previous_scene = self._previous_scene if now else self._previous_scene[:0]
        solution = locate_discs(
            self._resources,
            values,
            settings.count,
            settings.method,
            self._network,
            [rotate_scene(previous_scene, -angle)],
        )
        scene = rotate_scene(solution.scene, angle)
        order = match_disc_order(scene, previous_scene)
        self._previous_scene = scene = scene[order]
        findings: dict[str, object] = {
            "count": len(scene),
            "centres": _round_significant(scene[:, :2]),
            "radii": _round_significant(scene[:, 2]),
        }
        if solution.covariances is not None:
            size = solution.covariances.shape[1]
            rotation = rotate_scene(np.eye(3), angle)[:size, :size]
            deviations = np.sqrt((rotation.T @ solution.covariances[order] @ rotation).diagonal(axis1=1, axis2=2))
            findings["uncertainty"] = _round_significant(deviations[:, :2])
            findings |= {"radius_uncertainty": _round_significant(deviations[:, 2])} if size > 2 else {}
        findings |= {"residual": solution.residual, "reliable": not solution.doubt}
        findings |= {"doubt": solution.doubt} if solution.doubt else {}
        if solution.alternatives:
            findings["rivals"] = [
                {"centres": _round_significant(rotate_scene(alternative, angle)[:, :2]), "residual": residual}
                for alternative, residual in solution.alternatives
            ]
        centres_text = ", ".join(f"({x:.3g}, {y:.3g})" for x, y, _ in scene)
        findings["text"] = centres_text + f". Not reliable: {solution.doubt}" * bool(solution.doubt)
        if self.illustrates:
            from rigkit_plugins.scattering.drawing import draw_solution

            findings["fit"] = draw_solution(problem, values, solution, angle)
        return findings
