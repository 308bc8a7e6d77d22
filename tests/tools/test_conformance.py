"""Every shipped component passes the conformance suite, and each of its checks catches a wrong component."""

import itertools
import logging
import random
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import PIL.Image
import pytest
from pydantic import SecretStr

import onnx_models
import rigkit
from emulation_support import DRIVERS, start_emulators
from rigkit import Actuator, Input, Output, Sample, Scalar, Sensor
from rigkit.kit.table import Table
from rigkit.testing import Conformance
from rigkit_devices.arm import Arm
from rigkit_devices.plus.sources import SweepReader
from rigkit_devices.sim.arm import SimArm
from rigkit_devices.sim.force_torque import ForceTorque

SHIPPED = sorted(
    name for name, [(plugin, _), *_] in rigkit.installed().components.claims.items() if "(rigkit " in plugin
)
ALL_DRIVERS = DRIVERS + ["robotiq"] + ["ur.io"] * ("ur" in DRIVERS)
NEEDS_ARM_MODEL = ["trajectory"]
"""Their own test modules run the suite, with a model on their input."""
OTHER_HOST_SAMPLE = {"stats.picture", "ultrasound.match", "sim.arm", "sim.obstacles"}
"""Two analyzers, a device and a world. Each takes a process start to check in another host."""
PATIENT_WORLD = {"use": "sim.patient"}


@pytest.fixture(scope="module")
def suite_attributes(tmp_path_factory):
    """The attributes of `Conformance` for each component that has required settings or an input of its own type."""
    directory = tmp_path_factory.mktemp("inputs")
    (directory / "log.csv").write_text("x,y\n" + "".join(f"{i},{i / 2}\n" for i in range(200)))
    writer = cv2.VideoWriter(str(directory / "clip.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 25, (32, 24))
    for index in range(30):
        PIL.Image.new("L", (8, 8), index).save(directory / f"{index}.png")
        writer.write(np.full((24, 32, 3), index, np.uint8))
    writer.release()
    template = rigkit.load("ultrasound-spine").parts["match"].component.settings.template
    fields = [f"{name}Transform = 1 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1" for name in ("ProbeToTracker", "ImageToProbe")]
    lines = [f"Seq_Frame000{n}_{field}" for n in range(2) for field in (*fields, f"Timestamp = {n / 50}")]
    header = ["DimSize = 2 2 2", "ElementType = MET_UCHAR", *lines, "ElementDataFile = LOCAL", "12345678"]
    (directory / "s.mha").write_text("\n".join(header), newline="")
    ct = np.random.default_rng(0).integers(-100, 200, (32, 32), np.int16)
    waves = {"angle": [0, 1, 2, 3], "re": [1, 0, 1, 0], "im": [0, 1, 0, 1], "k": [1] * 4}
    (directory / "waves").mkdir()
    np.savez(directory / "waves/one.npz", **waves)
    return {
        "files.table": {"settings": {"file": directory / "log.csv"}},
        "files.pictures": {"settings": {"folder": directory}},
        "files.video": {"settings": {"file": directory / "clip.avi"}},
        "stats.table": {"inputs": {"table": Table(directory / "log.csv")}},
        "handover": {"settings": {"phases": {"a": {"follow": ["x"], "next": [{"to": "b", "after": 0.1}]}, "b": {}}}},
        "ppo": {"settings": rigkit.load("ultrasound-autonomous").parts["align"].validated.saved},
        **{f"ultrasound.{name}": {"inputs": {"target": [0.3, 0, 0.1]}} for name in ("success", "approach_reward")},
        "ultrasound.planner": {"inputs": {"heights": np.pad(np.full((40, 40), 90, np.uint8), 80)}},
        "digits.look": {"inputs": {"extent": [0.1, 0.1, 0.2, 0.2], "head": [0.0, 0.0]}},
        "files.plus": {"settings": {"file": directory / "s.mha", "repeat": True}},
        "ultrasound.volume": {"inputs": {"sweep": SweepReader().load(directory / "s.mha")}, "seconds": 0.02},
        "ultrasound.match": {"settings": {"template": template, "scale": 0.1}, "seconds": 0.1},
        "ultrasound.confidence": {"settings": {"exact": False}, "seconds": 0.05},
        "ultrasound.guide": {"inputs": {"lines": [1.0, 1.0]}},
        "tour": {"settings": {"dwell": 9}},
        "files.ct": {"settings": {"path": directory}},
        "sim.arm": {"world": PATIENT_WORLD},
        "sim.gripper": {"settings": {"object_width": 0.03}},
        "sim.ct": {"seconds": 0.05},
        "ct.lesions": {"inputs": {"slice": ct, "place": {}}, "seconds": 0.02},
        "ct.segment": {"inputs": {"slice": ct, "place": {}}, "settings": {"boxes": [[4, 4, 20, 20]]}, "seconds": 0.1},
        "ct.score": {"inputs": {"lesions": [], "cysts": []}},
        "files.waves": {"settings": {"path": directory / "waves", "repeat": True}},
        "sim.array": {"seconds": 0.1},
        "scattering.locate": {"inputs": {"waves": waves}, "settings": {"count": 1}, "seconds": 0.03},
        "scattering.score": {"inputs": {"found": [[0, 0]], "truth": [[0, 1]]}},
        "digits": {"seconds": 0.1},
        "sim.nao": {"inputs": {"head": [0.2, 0.1]}, "seconds": 0.3},
        "onnx": {"settings": {"model": onnx_models.save_linear_model(directory / "m.onnx", [[1, 2]])}},
        "onnx.analyzer": {
            "settings": {"model": onnx_models.save_color_mean_model(directory / "c.onnx", [1, 3, 8, 8], [2, 3])}
        },
    }


@pytest.mark.slow
class TestShipped(Conformance):
    @pytest.fixture(autouse=True, params=[name for name in SHIPPED if name not in ALL_DRIVERS + NEEDS_ARM_MODEL])
    def _select_component(self, request, suite_attributes):
        vars(self).update(use=request.param, **suite_attributes.get(request.param, {}))
        self.checks_other_hosts = request.param in OTHER_HOST_SAMPLE

    def true_joints(self, component):
        return component._joints if isinstance(component, SimArm) else None

    def true_opening(self, component):
        return component.opening

    def test_calls_do_not_block(self):
        # It runs on wall time, and 50 ticks are enough to find a call that blocks.
        self.seconds = min(self.seconds, 0.4)
        super().test_calls_do_not_block()


@pytest.fixture(scope="class", params=ALL_DRIVERS)
def emulated(request):
    # Every trial backs the same arm off again, so it takes short steps.
    with start_emulators(request.param, **{"back_off": 0.01} if request.param == "ur" else {}) as emulators:
        yield emulators


@pytest.mark.slow
class TestDrivers(Conformance):
    yes = True
    seconds = 0.5

    @pytest.fixture(autouse=True)
    def _select_driver(self, emulated):
        self.emulated = emulated
        self.use = emulated.use
        self.settings = emulated.settings

    def push(self, component, wrench):
        self.emulated.call(lambda emulator: emulator.device.world.push(wrench))

    def true_pose(self, component):
        return self.emulated.call(lambda emulator: emulator.device.true_pose)

    def true_joints(self, component):
        return self.emulated.call(lambda emulator: getattr(emulator.device, "_joints", None))

    def true_opening(self, component):
        return self.emulated.call(
            lambda emulator: getattr(emulator.device, "opening", getattr(emulator, "opening", None))
        )


def make_sensor(read=lambda self, now: now, **members):
    return type("Wrong", (Sensor,), {"outputs": {"out": Output(Scalar)}, "real": False, "read": read} | members)


def make_actuator(**members):
    defaults = {"write": lambda self, x: x, "stop": lambda self, now: True}
    return type("Wrong", (Actuator,), {"inputs": {"x": Input(Scalar)}, "real": False} | defaults | members)


def make_password_sensor(password_type, **members):
    return make_sensor(
        Settings=type(
            "Settings",
            (rigkit.Settings,),
            {"__annotations__": {"password": password_type}, "password": password_type("")},
        ),
        **members,
    )


def make_arm(**members):
    return type("Wrong", (SimArm,), members)


def make_misreporting_arm(factors):
    """An arm whose driver converts poses wrongly both ways, so that it agrees with itself."""

    class Wrong(Arm):
        real = False

        def __init__(self, settings):
            super().__init__(settings.model_copy(update={"tool": (0.0, 0.0, 0.1)}))

        def open(self):
            self.world = SimpleNamespace(tool=np.array([0.3, 0.0, 0.2, 1.0, 0.0, 0.0, 0.0]))

        def state(self, now):
            return self.world.tool * factors, [0.0]

        def servo(self, now, target):
            self.world.tool = target / factors

        def halt(self):
            pass

    return Wrong


def make_scaled_force_sensor(factor):
    return type("Wrong", (ForceTorque,), {"read": lambda self: ForceTorque.read(self) * factor})


def busy_wait(self, now):
    deadline = time.thread_time() + 0.06
    while time.thread_time() < deadline:
        pass
    return now


def open_in_steps(self):
    self.port = self.log = None
    self.port = Path("port").open("w")  # noqa: SIM115
    self.log = Path("log").open("w")  # noqa: SIM115


def close_files(self):
    if getattr(self, "port", None):
        self.port.close()
        self.log.close()


def increment_count(self, now):
    self.count = getattr(self, "count", 0) + 1
    return self.count


BLOCKING_CHECK = "calls_do_not_block"
PORT_CHECK = "outputs_match_the_declared_ports"
STAMP_CHECK = "stamps_advance"
SECOND_CLOSE_CHECK = "close_is_safe_twice_and_leaves_no_thread"
FAILED_OPEN_CHECK = "close_is_safe_after_a_failed_open"
STOP_CHECK = "stop_reaches_a_safe_state"
SEED_CHECK = "same_seed_gives_the_same_output"
ARM_CHECK = "arm_moves_as_commanded_in_metres"
FORCE_CHECK = "force_sensor_has_the_right_signs_and_units"
SLEEP_DURATIONS = itertools.cycle([0, 0, 0, 0, 0.01])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "component_class", "cause"),
    [
        (BLOCKING_CHECK, make_sensor(lambda self, now: time.sleep(0.005) or now), r"read\(\) blocked"),
        (
            BLOCKING_CHECK,
            make_sensor(lambda self, now: ((pause := next(SLEEP_DURATIONS)) and time.sleep(pause)) or now),
            "blocked in",
        ),
        (BLOCKING_CHECK, make_sensor(busy_wait), "ms of work"),
        (BLOCKING_CHECK, make_actuator(write=lambda self, x: time.sleep(0.005) or x), r"write\(\) blocked"),
        (PORT_CHECK, make_sensor(lambda self, now: [1, 2]), "not a valid scalar"),
        (PORT_CHECK, make_sensor(lambda self, now: {"other": 1}), "not an output"),
        (PORT_CHECK, make_sensor(lambda self, now: None), "out never had a sample"),
        (PORT_CHECK, make_sensor(lambda self, now: float("nan")), "not finite"),
        (
            PORT_CHECK,
            make_sensor(lambda self, now: [0, 0, 0, 0, 3.14, 0, 0], outputs={"p": Output(rigkit.Pose)}),
            "unit quaternion",
        ),
        (PORT_CHECK, make_actuator(write=lambda self, x: None), "applied_x never had a sample"),
        (STAMP_CHECK, make_sensor(lambda self, now: Sample(1.0, 0.0)), "do not advance"),
        (STAMP_CHECK, make_sensor(lambda self, now: Sample(1.0, now % 0.03)), "went backwards"),
        (STAMP_CHECK, make_sensor(lambda self, now: Sample(1.0, now * 1000)), "ahead of `now`"),
        (
            SECOND_CLOSE_CHECK,
            make_sensor(open=lambda self: setattr(self, "port", 1), close=lambda self: delattr(self, "port")),
            "second close",
        ),
        (
            SECOND_CLOSE_CHECK,
            make_sensor(open=lambda self: threading.Thread(target=time.sleep, args=[4], daemon=True).start()),
            "left the thread",
        ),
        (FAILED_OPEN_CHECK, make_sensor(open=open_in_steps, close=close_files), "failed at step 3"),
        (STOP_CHECK, make_actuator(stop=lambda self, now: False), "never returned True"),
        (
            STOP_CHECK,
            make_actuator(write=lambda self, x: setattr(self, "on", x), stop=lambda self, now: self.on > 0),
            "no attribute",
        ),
        (STOP_CHECK, make_actuator(write=lambda self, x: setattr(self, "is_energized", True)), "not in a safe state"),
        (STOP_CHECK, make_arm(stop=lambda self, now: self.halt() or True), "backing off"),
        (SEED_CHECK, make_sensor(lambda self, now: random.random()), "between two runs"),
        (SEED_CHECK, make_sensor(lambda self, now: time.perf_counter()), "between two runs"),
        (SEED_CHECK, make_sensor(increment_count), "after a reset"),
        (ARM_CHECK, make_misreporting_arm(np.array([1000, 1000, 1000, 1, 1, 1, 1])), "millimetres"),
        (
            ARM_CHECK,
            make_misreporting_arm(np.array([1, -1, 1, 1, 1, 1, 1])),
            "true motion after a command of vy.*sign is flipped",
        ),
        (
            ARM_CHECK,
            make_arm(state=lambda self, now: (self.world.tool * [1, -1, 1, 1, 1, 1, 1], self._joints)),
            "sign is flipped",
        ),
        (FORCE_CHECK, make_scaled_force_sensor(-1), "fx.*sign is flipped"),
        (FORCE_CHECK, make_scaled_force_sensor([1, 1, -1, 1, 1, 1]), "fz.*sign is flipped"),
        (FORCE_CHECK, make_scaled_force_sensor([1, 1, 1, 1000, 1000, 1000]), "millimetres"),
        (FORCE_CHECK, make_scaled_force_sensor(1 / 9.81), "swapped or scaled"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_check_catches_a_wrong_component(check, component_class, cause):
    suite = type(
        "Suite",
        (Conformance,),
        {
            "use": component_class,
            "world": PATIENT_WORLD if issubclass(component_class, SimArm) else {},
            "is_safe": lambda self, component: not hasattr(component, "is_energized"),
        },
    )()
    with pytest.raises(AssertionError, match=cause):
        getattr(suite, f"test_{check}")()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("component_class", "cause"),
    [
        (make_password_sensor(str), "SecretStr"),
        (
            make_password_sensor(SecretStr, open=lambda self: print(self.settings.password.get_secret_value())),
            "was printed",
        ),
        (
            make_password_sensor(SecretStr, open=lambda self: logging.debug(self.settings.password.get_secret_value())),
            "logged",
        ),
    ],
)
def test_check_catches_a_leaked_secret(component_class, cause, capfd, caplog, tmp_path):
    with pytest.raises(AssertionError, match=cause):
        type("Suite", (Conformance,), {"use": component_class})().test_secrets_stay_hidden(capfd, caplog, tmp_path)


def make_analyzer(**members):
    """Its `gain` is 2 once `check_wiring` has run, which it does only on the instance that the compiler checked."""
    defaults = {"inputs": {"x": Input(Scalar)}, "outputs": {"out": Output(Scalar)}, "analyze": lambda self, x: x}
    gain_members = {"gain": 1, "check_wiring": lambda self: setattr(self, "gain", 2)}
    return type("Wrong", (rigkit.Analyzer,), defaults | gain_members | members)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"analyze": lambda self, x: x * self.gain}, "samples of out differ in a worker"),
        ({"metrics": lambda self: {"gain": self.gain}}, "metrics differ in a worker"),
        ({"analyze": lambda self, x: self.warn(f"gain={self.gain}")}, "warnings differ in a worker"),
        ({"analyze": lambda self, x: {"out": x, "lock": threading.Lock()}}, "fails in a worker.*cannot pickle"),
    ],
    ids=["outputs", "metrics", "warnings", "result that cannot be pickled"],
)
def test_worker_check_catches_a_wrong_analyzer(members, cause):
    suite = type("Suite", (Conformance,), {"use": make_analyzer(**members), "seconds": 0.01})()
    with pytest.raises(AssertionError, match=cause):
        suite.test_analyzer_gives_the_same_results_in_a_worker()


def test_worker_check_accepts_an_analyzer_that_depends_on_the_time():
    inputs = {"x": Input(Scalar, stamped=True), "y": Input(Scalar, event=True)}
    analyzer = make_analyzer(inputs=inputs, analyze=lambda self, x, y, now: x.value + x.stamp + y + now)
    suite = type("Suite", (Conformance,), {"use": analyzer, "inputs": {"x": np.sin}, "seconds": 0.05})()
    suite.test_analyzer_gives_the_same_results_in_a_worker()


def test_worker_check_skips_an_input_that_cannot_be_pickled():
    suite = type("Suite", (Conformance,), {"use": make_analyzer(), "inputs": {"x": threading.Lock()}})()
    with pytest.raises(pytest.skip.Exception, match="cannot be pickled"):
        suite.test_analyzer_gives_the_same_results_in_a_worker()


def make_simulated_actuator(**members):
    """Its `write` applies nothing until it is engaged, and `check_wiring` sets `gain` outside the server only."""
    world = type("EmptyWorld", (rigkit.World,), {"advance": lambda self: None})
    defaults = {
        "world_type": world,
        "check_wiring": lambda self: setattr(self, "gain", 2),
        "engage": lambda self: setattr(self, "is_engaged", True),
        "write": lambda self, x: x if hasattr(self, "is_engaged") else None,
    }
    return make_actuator(**defaults | members)


def test_emulation_check_accepts_an_actuator_that_must_be_engaged():
    names = set(rigkit.installed().components.claims)
    suite = type("Suite", (Conformance,), {"use": make_simulated_actuator(), "seconds": 0.05})()
    suite.test_simulation_runs_in_the_emulation_server()
    assert set(rigkit.installed().components.claims) == names


@pytest.mark.slow
@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"open": lambda self: self.gain}, "failed to start.*gain"),
        ({"engage": lambda self: self.gain, "write": lambda self, x: x}, "failed to take control.*gain"),
        ({"write": lambda self, x: getattr(self, "gain", None)}, "applied_x never had a sample in the emulation"),
    ],
    ids=["open", "engage", "outputs"],
)
def test_emulation_check_catches_a_device_that_works_only_in_the_loop(members, cause, monkeypatch):
    monkeypatch.setattr("rigkit.testing.hosts.SAMPLE_TIMEOUT", 0.3)
    suite = type("Suite", (Conformance,), {"use": make_simulated_actuator(**members), "seconds": 0.05})()
    suite.test_outputs_match_the_declared_ports()
    with pytest.raises(AssertionError, match=cause):
        suite.test_simulation_runs_in_the_emulation_server()


def test_entry_point_check_catches_a_component_that_every_command_imports(monkeypatch):
    # This module is an entry point, so loading the plugins imports it.
    monkeypatch.setattr("rigkit_plugins.stats.Eager", make_sensor(), raising=False)
    info = rigkit.ComponentInfo("eager", "sensor", "", "rigkit_plugins.stats:Eager")
    monkeypatch.setitem(rigkit.installed().components.claims, "eager", [("test", info)])
    with pytest.raises(AssertionError, match=r"imports rigkit_plugins\.stats"):
        type("Suite", (Conformance,), {"use": "eager"})().test_entry_point_is_lazy_and_has_the_right_role()


def test_real_actuator_is_not_moved_unless_the_author_says_so():
    with pytest.raises(pytest.fail.Exception, match="would move a real actuator"):
        type("Suite", (Conformance,), {"use": make_actuator(real=True)})().test_stop_reaches_a_safe_state()


@pytest.mark.slow
class TestRealDeviceWithAPassword(Conformance):
    """A real device on wall time, whose failures quote its password: rigkit masks those."""

    settings = {"password": "correct horse"}
    seconds = 0.3

    @staticmethod
    def _log_in(self):
        if (password := self.settings.password.get_secret_value()) != "correct horse":
            raise PermissionError(f"{password} was refused")

    use = make_password_sensor(SecretStr, real=True, open=_log_in.__func__)
