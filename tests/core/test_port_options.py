"""Alternative inputs, inputs in several frames, optional worlds and peers."""

import pytest

import rigkit
from rigkit import Input, Output, Scalar, Twist
from rigkit.testing import hosts
from rigkit.tools.reference import describe_component

TWIST = [0.01, 0.0, 0.0, 0.0, 0.0, 0.0]


class Commands(rigkit.Policy):
    outputs = {
        "level": Output(Scalar),
        "silent": Output(Scalar),
        **{frame: Output(Twist, frame=frame) for frame in ("tool", "base", "camera")},
    }

    def act(self):
        return {"level": 2.0, "tool": TWIST, "base": TWIST, "camera": TWIST}


class Bench(rigkit.World):
    def advance(self):
        return None


class Stage(rigkit.Actuator):
    inputs = {
        "level": Input(Scalar, alternative=True),
        "twist": Input(Twist, frame="tool", other_frames=("base",), alternative=True),
    }
    real = False
    world_type = Bench
    requires_world = False

    def reset(self, seed):
        self.peer_names = [peer.name for peer in self.peers]
        self.arguments = None

    def write(self, level, twist):
        self.arguments = level, twist
        return {"level": level, "twist": twist}

    def stop(self, now):
        return True


class BaseSpeed(rigkit.Policy):
    inputs = {
        "twist": Input(Twist, frame="base", alternative=True),
        "trigger": Input(Scalar, event=True, alternative=True),
    }
    outputs = {"speed": Output(Scalar)}

    def act(self, twist):
        return twist[0]


def create_scenario(inputs, **components):
    stage = {"use": Stage, "inputs": {name: f"commands.{port}" for name, port in inputs.items()}}
    return {
        "duration": 0.1,
        "settle": 0.05,
        "components": {**components, "commands": {"use": Commands}, "stage": stage},
    }


def run_stage(inputs, **components):
    """Return the summary of a run, and its stage."""
    plan = rigkit.load(create_scenario(inputs, **components))
    return rigkit.Rig(plan).run(), plan.parts["stage"].component


def test_an_unwired_alternative_is_none():
    summary, stage = run_stage({"level": "level"})
    assert summary.status == "completed"
    assert stage.arguments == (2.0, None)


def test_a_wired_alternative_is_required():
    summary, stage = run_stage({"level": "silent", "twist": "tool"})
    assert "commands.silent gave no fresh sample" in summary.reason
    assert stage.arguments is None


def test_wiring_no_alternative_is_one_error_that_names_them_all():
    with pytest.raises(rigkit.InputError, match=r"(?s)stage\.inputs\.level is not wired.*Or wire twist") as raised:
        rigkit.load(create_scenario({}))
    assert str(raised.value).count("is not wired") == 1


def test_the_first_input_of_an_analyzer_cannot_be_an_alternative():
    analyzer = type("Watcher", (rigkit.Analyzer,), {"inputs": Stage.inputs, "analyze": lambda self: None})
    with pytest.raises(rigkit.InputError, match="its first input is required"):
        run_stage({"level": "level"}, watcher={"use": analyzer, "inputs": {"twist": "commands.tool"}})


def test_an_unwired_event_alternative_leaves_the_output_awaited():
    speed = {"use": BaseSpeed, "inputs": {"twist": "commands.base"}}
    follower = {"use": Stage, "inputs": {"level": "speed.speed"}}
    assert (
        rigkit.load(create_scenario({"level": "level"}, speed=speed, follower=follower)).signals["speed.speed"].awaited
    )


@pytest.mark.parametrize("frame", ["tool", "base"])
def test_the_source_and_the_applied_signal_have_the_wired_frame(frame):
    plan = rigkit.load(create_scenario({"twist": frame}))
    assert plan.parts["stage"].component.input_sources["twist"].frame == frame
    assert plan.signals["stage.applied_twist"].port.frame == frame


def test_another_frame_is_an_error_that_lists_the_accepted_ones():
    with pytest.raises(rigkit.InputError, match=r'expects frame "tool" or "base", but commands\.camera'):
        rigkit.load(create_scenario({"twist": "camera"}))


def test_a_consumer_of_the_applied_signal_is_checked_against_the_wired_frame_and_replays(tmp_path):
    speed = {"use": BaseSpeed, "inputs": {"twist": "stage.applied_twist"}}
    with pytest.raises(rigkit.InputError, match='expects frame "base"'):
        rigkit.load(create_scenario({"twist": "tool"}, speed=speed))
    rigkit.Rig(create_scenario({"twist": "base"}, speed=speed), out=tmp_path / "run").run()
    assert rigkit.Recording(tmp_path / "run")["speed.speed"].values[-1] == TWIST[0]
    assert rigkit.replay(tmp_path / "run", classes=[Commands, BaseSpeed]).identical


def test_an_optional_world_is_attached_only_if_the_scenario_has_one():
    assert run_stage({"level": "level"})[1].world is None
    assert run_stage({"level": "level"}, bench={"use": Bench})[1].world.name == "bench"


def test_an_optional_world_is_not_guessed_among_several():
    with pytest.raises(rigkit.InputError, match="world"):
        run_stage({"level": "level"}, left={"use": Bench}, right={"use": Bench})


def test_peers_are_the_other_actuators_by_the_time_of_reset():
    assert run_stage({"level": "level"})[1].peer_names == []
    other = {"use": Stage, "inputs": {"level": "commands.level"}}
    assert run_stage({"level": "level"}, other=other)[1].peer_names == ["other"]


@pytest.mark.slow
def test_devices_in_the_emulation_server_are_peers_of_each_other():
    class LocalBench(rigkit.World):
        def advance(self):
            return None

    class Lift(rigkit.Actuator):
        real = False
        world_type = LocalBench

        def reset(self, seed):
            self.peer_names = [peer.name for peer in self.peers]

        def write(self):
            return None

        def stop(self, now):
            return True

    components = {"bench": {"use": LocalBench}, "left": {"use": Lift}, "right": {"use": Lift}}
    with hosts._register_idle_driver():
        plan = rigkit.load({"components": components | {"driver": {"use": hosts._DRIVER_NAME}}}, emulate=True)
    with rigkit.Emulation(plan) as emulation:
        assert emulation.call("left", lambda lift: lift.peer_names) == ["right"]


def test_a_producer_that_fails_to_compile_causes_no_second_error_in_its_consumer():
    arm = {"use": "sim.arm", "lag": -1, "inputs": {"joint_target": "move.joint_target"}}
    move = {"use": "trajectory", "waypoints": [{"joints": [0] * 6}], "inputs": {"joints": "arm.joints"}}
    with pytest.raises(rigkit.InputError, match="lag") as raised:
        rigkit.load({"components": {"arm": arm, "move": move}})
    assert "robot model" not in str(raised.value)


def test_the_reference_shows_alternatives_and_frames():
    tables = describe_component("sim.arm").tables
    assert ("twist", "twist [m/s, rad/s] frame tool or base alternative") in [row[:2] for row in tables["Inputs"]]
    assert ("applied_joint_target", "joints [rad]") in [row[:2] for row in tables["Outputs"]]
