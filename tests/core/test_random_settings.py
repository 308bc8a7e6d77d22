"""Settings that are drawn from a distribution."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import rigkit
from runners import get_compile_errors, step_to


class ConstantSensor(rigkit.Sensor):
    class Settings(rigkit.Settings):
        a: float = 0.0
        b: list[float] | str = ""

    outputs = {"a": rigkit.Output(rigkit.Scalar)}
    real = False

    def read(self):
        return self.settings.a


def draw_settings(seed, **settings):
    plan = rigkit.load({"components": {"sensor": {"use": ConstantSensor, **settings}}}, seed=seed)
    return plan.parts["sensor"].component.settings


@given(st.integers(0, 2**62), st.floats(-1e6, 1e6), st.floats(0, 1e6))
def test_draw_is_in_range_and_does_not_depend_on_other_settings(seed, low, width):
    distribution = {"uniform": [low, low + width]}
    value = draw_settings(seed, a=distribution).a
    assert low <= value <= low + width
    assert draw_settings(seed, a=distribution, b={"choice": ["x", "y"]}).a == value


def test_draws_follow_their_distributions():
    draws = [draw_settings(seed, a={"log_uniform": [1, 100]}, b={"uniform": [[0, 5], [1, 7]]}) for seed in range(300)]
    first, second = np.array([draw.b for draw in draws]).T
    assert stats.kstest([draw.a for draw in draws], stats.loguniform(1, 100).cdf).pvalue > 0.01
    assert stats.kstest(second, stats.uniform(5, 2).cdf).pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.15


def test_reset_gives_the_run_that_its_seed_would_have():
    def measure_wrench(rig):
        step_to(rig, 5)
        return rig["contact.wrench"].tolist()

    def create_rig(seed):
        settings = {
            "patient.stiffness": {"uniform": [500, 3000]},
            "arm.start": [0.31, {"uniform": [-0.02, 0.02]}, 0.13],
        }
        return rigkit.Rig(rigkit.load("ultrasound-scan", profiles=["no-images"], settings=settings, seed=seed))

    with create_rig(1) as reused, create_rig(2) as fresh:
        first = measure_wrench(reused)
        reused.reset(2)
        assert measure_wrench(reused) == measure_wrench(fresh) != first


def test_saved_scenario_holds_what_was_draw_settings():
    scenario = {"duration": 0.1, "components": {"patient": {"use": "sim.patient", "height": {"uniform": [0.06, 0.1]}}}}
    rigkit.run(scenario, seed=3, out="run", record=False)
    saved = rigkit.load("run/scenario.yaml", seed=4).parts["patient"].component.settings.height
    assert saved == rigkit.load(scenario, seed=3).parts["patient"].component.settings.height


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"uniform": [500, 1e9]}, "less than or equal to 100000"),
        ({"choice": [500, 600, "soft"]}, "'soft'"),
        ({"uniform": [3000, 500]}, "needs low <= high"),
        ({"log_uniform": [0, 500]}, "needs 0 < low <= high"),
        ({"uniform": [500]}, "[low, high]"),
        ({"uniform": ["500,5", 600]}, "[low, high]"),
        ({"choice": []}, "list of 1 to"),
    ],
)
def test_bad_range_is_refused_whatever_the_seed(value, expected):
    errors = get_compile_errors("ultrasound-scan", settings={"patient.stiffness": value})
    assert expected in errors
    assert "patient.stiffness" in errors
