"""Scenarios as Gymnasium environments."""

import time
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

import chase
import rigkit
from rigkit import Environment
from rigkit.kit.agent_spaces import ActionDecoder, Span, crop_and_resize

SCAN_OPTIONS = {"profiles": ["no-images"], "duration": 6}


@pytest.fixture(autouse=True, scope="module")
def _add_chase_plugin():
    rigkit.add_plugin(chase.__file__)


def run_episode(environment, policy, seed=0):
    observation = environment.reset(seed=seed)[0]
    steps = []
    while not (steps and any(steps[-1][2:4])):
        steps.append(environment.step(policy(observation)))
        observation = steps[-1][0]
    return steps


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        {"scenario": "ultrasound-scan", "policy": "align", **SCAN_OPTIONS},
        {"scenario": "ultrasound-approach", "policy": "approach"},
        {"scenario": "ultrasound-orientation", "policy": "align"},
        {"scenario": chase.make_chase_scenario(), "policy": "agent"},
    ],
    ids=["classical policy", "image", "activated by a handover", "third party"],
)
def test_passes_both_libraries_checkers_without_a_warning(arguments):
    from stable_baselines3.common import env_checker

    with Environment(**arguments) as environment, warnings.catch_warnings(action="error"):
        check_env(environment)
        env_checker.check_env(environment)


def test_agent_in_the_environment_repeats_its_ordinary_run_bit_for_bit():
    import onnxruntime

    plan = rigkit.load("ultrasound-approach", seed=7)
    model = onnxruntime.InferenceSession(plan.parts["approach"].component.settings.model)

    def select_action(image):
        return model.run(None, {"image": image[None]})[0].reshape(3, 5).argmax(1)

    with Environment("ultrasound-approach", "approach") as environment:
        environment.reset(seed=1)
        environment.step([0, 0, 0])
        steps = run_episode(environment, select_action, seed=7)
    assert steps[-1][2:4] == (False, True)
    assert steps[-1][4]["metrics"]["path_efficiency"] == rigkit.Rig(plan).run().metrics["path_efficiency"] > 0.8


@pytest.mark.parametrize(("speed", "message"), [(1.0, "crossed its force limit"), (np.nan, "is not finite")])
def test_learner_is_under_the_guard(speed, message):
    with Environment("ultrasound-scan", "control", penalty=5, **SCAN_OPTIONS) as environment:
        _, reward, terminated, truncated, info = run_episode(environment, lambda _: np.array([0, 0, speed, 0, 0, 0]))[
            -1
        ]
        assert (reward, terminated, truncated, info["status"]) == (-5, True, False, "safety_stop")
        assert message in info["reason"]
        with pytest.raises(gymnasium.error.ResetNeeded):
            environment.step(np.zeros(6))
        assert run_episode(environment, lambda _: np.zeros(6))[-1][4]["status"] == "completed"


def test_each_reward_goes_to_the_action_that_earned_it():
    actions = iter([1.0, 0.0, -0.5] * 9)
    with Environment(
        chase.make_chase_scenario(), "agent", settings={"cart.goal": 3}, watch=["cart.gap"]
    ) as environment:
        steps = run_episode(environment, lambda _: [next(actions)])
    assert [step[1] for step in steps[1:7]] == pytest.approx([0, -0.05, 0.1] * 2)
    assert steps[0][4]["cart.gap"] == pytest.approx(3 - steps[0][1])
    assert (len(steps), *steps[-1][2:4]) == (20, False, True)


def test_component_ends_the_episode():
    with Environment(chase.make_chase_scenario(), "agent", settings={"cart.goal": 0.48}) as environment:
        steps = run_episode(environment, lambda _: [1.0])
    assert (len(steps), *steps[-1][2:4]) == (5, True, False)


def test_unseeded_episodes_differ_and_leave_small_seeds_for_testing():
    with Environment(chase.make_chase_scenario(), "agent") as environment:
        environment.reset(seed=0)
        starts = [environment.reset() for _ in range(20)]
    assert len({observation[0] for observation, _ in starts}) == 20
    assert min(info["seed"] for _, info in starts) >= 2**32


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("alin", {}, 'Did you mean "align"'),
        ("arm", {}, 'no policy "arm"'),
        ("align", {"actions": {"wrnch": {"high": 1}}}, 'Did you mean "wrench"'),
        ("align", {"actions": {"wrench": {"high": [1, 2]}}}, "one number or 6"),
        ("align", {"actions": {"wrench": {"hi": 1}}}, "high"),
        ("align", {"watch": ["patient.tlt"]}, "patient.tilt"),
    ],
)
def test_invalid_argument_is_named(policy, options, message):
    with pytest.raises(rigkit.InputError, match=message):
        Environment("ultrasound-scan", policy, **SCAN_OPTIONS, **options)


@pytest.mark.slow
@given(st.lists(st.integers(0, 4), min_size=3, max_size=3))
def test_resultant_of_any_approach_action_is_bounded_and_keeps_its_direction(action):
    span = Span(high=[10, 10, 10, 0, 0, 0], levels=5, resultant=10)
    wrench = ActionDecoder({"w": rigkit.Output(rigkit.Wrench)}, {"w": span}).decode_action(action)["w"]
    unbounded = 5.0 * (np.array(action) - 2)
    assert np.linalg.norm(wrench) == pytest.approx(min(np.linalg.norm(unbounded), 10))
    assert wrench[:3] @ unbounded == pytest.approx(np.linalg.norm(wrench) * np.linalg.norm(unbounded))


@pytest.mark.parametrize(
    ("signal_type", "expected"),
    [
        (rigkit.Wrench, [10, 10, 10, 0.2, 0.2, 0.2]),
        (rigkit.Twist, [0.03, 0.03, 0.03, 0.2, 0.2, 0.2]),
        (rigkit.Scalar, 1),
    ],
)
def test_output_without_a_span_has_the_documented_range(signal_type, expected):
    decoder = ActionDecoder({"out": rigkit.Output(signal_type)}, {})
    assert decoder.decode_action(np.full(decoder.size, -5.0))["out"] == pytest.approx(np.negative(expected))


def test_wide_image_is_cropped_rather_than_distorted():
    image = np.pad(np.full((720, 960, 3), 200, np.uint8), ((0, 0), (160, 160), (0, 0)))
    assert (crop_and_resize(image, (96, 72)) == 200).all()


def test_real_actuator_needs_a_confirmation():
    with pytest.raises(rigkit.InputError, match="moves real hardware: cart"):
        Environment(chase.make_chase_scenario("real_cart"), "agent")


@pytest.mark.slow
def test_on_wall_time_the_loop_outlives_a_slow_learner_and_a_fault_is_raised():
    logger = {"use": "value_logger", "file": "speeds", "inputs": {"value": "cart.applied_speed"}}
    settings = {"cart.goal": 50, "logger": logger, "agent.rate": 2, "duration": 60}
    with Environment(chase.make_chase_scenario("real_cart"), "agent", settings=settings, yes=True) as environment:
        environment.reset()
        assert environment.step([1.0])[1] > 0
        time.sleep(1.5)
        wake_time = time.monotonic()
        *_, truncated, info = environment.step([1.0])
        assert truncated
        assert "too slow" in info["reason"]
        times, speeds = np.loadtxt("speeds").T
        assert speeds.max() == 1
        assert speeds[(times > wake_time - 0.5) & (times < wake_time)].tolist()[:5] == [0] * 5
        with pytest.raises(rigkit.Fault, match="cart: disconnected"):
            run_episode(environment, lambda _: [1.0])
        with pytest.raises(rigkit.Fault):
            environment.reset()


@pytest.mark.slow
def test_on_wall_time_an_error_in_the_rigs_process_keeps_its_type(children):
    scenario = chase.make_chase_scenario("exclusive_cart")
    with Environment(scenario, "agent", yes=True) as environment:
        for call in (environment.reset, environment.rest):
            with pytest.raises(rigkit.ScenarioError, match="cart: the cart is in use"):
                call()
    assert not children()
