"""The experiments of `rigkit evaluate ultrasound-autonomous`, as profiles and settings of one scenario."""

import json
from collections.abc import Iterable, Iterator, Mapping
from math import ceil
from typing import NamedTuple

type Overrides = Mapping[str, object]

_CONDITIONS = ("still", "moving", "occluded", "pushed", "restyled")
_BASELINES: dict[str, Overrides] = {"planned_once": {"approach.replan": None}, "replanning": {}}
_PUSHED_DURATION = 30
_SCAN_OVERRIDES = {"success.finish": False, "duration": 22, "metrics.after": 0, "patient.breathing.per_minute": 15}
_PRIMARY_SCANS: dict[str, Overrides] = {
    "standing": {"sweep.speed": 0},
    "sweeping": {},
    "breathing 20 mm, noise 1 N": {"patient.breathing.depth": 0.02, "wrist.noise": 1},
}
"""Sweeps run along y, across the probe's face."""
_SECONDARY_SCANS: dict[str, Overrides] = {
    "sweeping along x": {"sweep.path": [[0.03, 0], [-0.03, 0]]},
    "lifting platform, 30 mm": {"sweep.speed": 0, "patient.breathing": {"depth": 0.03, "per_minute": 4}},
}
_UNTRAINED_SCANS: dict[str, Overrides] = {
    "stiffness 250 N/m": {"patient.stiffness": 250},
    "stiffness 6000 N/m": {"patient.stiffness": 6000},
    "friction 0": {"patient.friction": 0},
    "friction 0.2": {"patient.friction": 0.2},
    "servo lag 80 ms": {"arm.lag": 0.08},
    "tilt stiffness of springs": {"patient.tilt_factor": [1, 1]},
    "tilt stiffness doubled": {"patient.tilt_factor": [3.8, 7.8]},
    "body 60 mm high": {"patient.height": 0.06},
    "camera up to 50 mm out": {"camera.misplaced": 0.05},
}
_EPISODE_DIVISOR = 5
"""All scans but the primary ones have this many times fewer episodes."""


class Experiment(NamedTuple):
    """The episodes behind one method's entry in a row of a table."""

    table: str
    row: str
    method: str
    profiles: list[str]
    settings: list[str]
    episode_count: int


def _format_assignments(*groups: Overrides) -> list[str]:
    return [f"{key}={json.dumps(value)}" for group in groups for key, value in group.items()]


def _exclude_components(settings: Iterable[str], *components: str) -> list[str]:
    return [assignment for assignment in settings if assignment.partition(".")[0].strip() not in components]


def _generate_approaches(episode_count: int, settings: list[str]) -> Iterator[Experiment]:
    baseline_settings = [*_exclude_components(settings, "approach", "align", "camera"), "camera=null"]
    for condition in _CONDITIONS:
        duration = {"duration": _PUSHED_DURATION} if condition == "pushed" else {}
        assignments = _format_assignments(duration) + settings
        yield Experiment("approach", condition, "agents", [condition], assignments, episode_count)
        # Depth does not depend on colour, but occluders and clutter also obstruct the stereo camera.
        stereo_scene = {
            "stereo.occluders": 2 if condition == "occluded" else 0,
            "stereo.clutter": 8 if condition == "restyled" else 3,
        }
        for method, overrides in _BASELINES.items():
            assignments = _format_assignments(duration, stereo_scene, overrides) + baseline_settings
            yield Experiment("approach", condition, method, [condition, "classical"], assignments, episode_count)


def _generate_scans(episode_count: int, settings: list[str], traces: dict[str, str]) -> Iterator[Experiment]:
    reduced_count = ceil(episode_count / _EPISODE_DIVISOR)
    rows = [
        (table, row, _format_assignments(overrides), row_episode_count)
        for table, scans, row_episode_count in (
            ("scan", _PRIMARY_SCANS, episode_count),
            ("scan", _SECONDARY_SCANS, reduced_count),
            ("untrained", _UNTRAINED_SCANS, reduced_count),
        )
        for row, overrides in scans.items()
    ]
    rows += [("untrained", row, [f"patient.breathing={trace}"], reduced_count) for row, trace in traces.items()]
    nulling_settings = _exclude_components(settings, "align")
    for table, row, row_assignments, row_episode_count in rows:
        assignments = _format_assignments(_SCAN_OVERRIDES) + row_assignments
        yield Experiment(table, row, "agents", [], assignments + settings, row_episode_count)
        yield Experiment(table, row, "nulling", ["nulling"], assignments + nulling_settings, row_episode_count)


def list_experiments(
    episode_count: int, settings: list[str], traces: dict[str, str], has_scans: bool
) -> list[Experiment]:
    """Return the approach experiments and, if `has_scans`, the scanning experiments.

    `settings` override an experiment's own, except for a component that its method replaces. `traces` holds further
    values of `patient.breathing`, by row name.
    """
    scans = _generate_scans(episode_count, settings, traces) if has_scans else ()
    return [*_generate_approaches(episode_count, settings), *scans]
