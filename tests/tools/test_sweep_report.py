"""A sweep's report shows no trend that comes only from which runs survived."""

import itertools
import random

import numpy as np
import pytest
from matplotlib.figure import Figure

from rigkit.tools.sweeping.report import build_sections


def build_report(axes, seed_count, get_result):
    """`get_result` takes the settings and seed, and returns a status and a score, or None for a run not yet made."""
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    rows = []
    for point, seed in itertools.product(points, range(seed_count)):
        if result := get_result(**point, seed=seed):
            rows.append(point | {"seed": seed, "status": result[0], "reason": "", "score": result[1]})
    sections = build_sections(rows, points, range(seed_count))
    panels = Figure().subplots(1, sections[-1].panels, squeeze=False)[0]
    sections[-1].draw(*panels)
    return [row[-1].replace("\xa0", " ") for row in sections[0].rows[1:]], panels


def get_means(panel):
    return [list(line.get_ydata()) for line in panel.lines if line.get_marker() == "_"]


@pytest.mark.parametrize("lost_result", [("safety_stop", 99.0), ("error", None), ("completed", None), None])
def test_means_cover_the_same_seeds_and_missing_runs_are_counted(lost_result):
    def get_result(force, seed):
        return lost_result if seed > 4 - force else ("completed", 10.0 * seed)

    cells, (panel,) = build_report({"force": [1, 2, 3, 5]}, 4, get_result)
    assert cells == ["5 ± 5 (n=2)", "5 ± 5 (n=2) [1 missing]", "5 ± 5 (n=2) [2 missing]", "- [4 missing]"]
    np.testing.assert_equal(get_means(panel), [[5, 5, 5, np.nan]])
    assert [text.get_text() for text in panel.texts] == ["3/4", "2/4", "0/4"]
    assert panel.get_xlim()[1] > 5


def test_points_with_no_seed_in_common_are_not_compared():
    cells, (panel,) = build_report({"force": [0, 1]}, 2, lambda force, seed: force == seed and ("completed", seed))
    assert cells == ["0 (n=1) [1 missing]", "- [1 missing]"]
    np.testing.assert_equal(get_means(panel), [[0, np.nan]])


@pytest.mark.parametrize("trial", range(5))
def test_a_setting_with_no_effect_plots_flat_whichever_runs_fail(trial):
    rng = random.Random(trial)

    def get_result(force, law, stiffness, seed):
        has_failed = rng.random() < 0.02 * force * stiffness
        return "fault" if has_failed else "completed", 100.0 * stiffness + seed

    _, panels = build_report({"force": [1, 2, 3], "law": ["a", "b"], "stiffness": [1, 4, 9]}, 6, get_result)
    means = np.array(get_means(panels[0]))
    assert np.isfinite(means).all()
    assert np.ptp(means) == 0
