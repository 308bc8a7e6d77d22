"""The cost of one tick of a three-component loop: copy six floats, halve them, store them.

Each figure is CPU time of the loop's own process, unpaced, and the best of several interleaved rounds.
"""

import importlib.util
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import rigkit
from rigkit import Array, Input, Output, Wrench

ROUNDS = 5
READING = np.array([0.1, -0.2, -9.0, 0.01, 0.02, 0.0])


class Source(rigkit.Sensor):
    outputs = {"wrench": Output(Wrench)}
    real = False

    def read(self) -> Array:
        return READING.copy()


class Gain(rigkit.Policy):
    inputs = {"wrench": Input(Wrench)}
    outputs = {"wrench": Output(Wrench)}

    def act(self, wrench: Array) -> Array:
        return wrench * 0.5


class Sink(rigkit.Actuator):
    inputs = {"wrench": Input(Wrench)}
    real = False

    def __init__(self, settings: object) -> None:
        super().__init__(settings)
        self.stored = np.zeros(6)

    def write(self, wrench: Array) -> Array:
        self.stored[:] = wrench
        return wrench

    def stop(self, now: float) -> bool:
        return True


def time_bare_loop(tick_count: int = 100_000) -> float:
    sensor = Source(None)
    gain = Gain(None)
    actuator = Sink(None)
    start = time.process_time()
    for _ in range(tick_count):
        actuator.write(gain.act(sensor.read()))
    return (time.process_time() - start) / tick_count


def make_scenario() -> dict:
    return {
        "rate": 500,
        "components": {
            "sensor": {"use": Source},
            "gain": {"use": Gain, "inputs": {"wrench": "sensor.wrench"}},
            "actuator": {"use": Sink, "inputs": {"wrench": "gain.wrench"}},
        },
        "limits": [{"signal": "sensor.wrench", "force": 15}],
    }


def time_guarded_loop(record: bool, tick_count: int = 50_000) -> float:
    with (
        tempfile.TemporaryDirectory() as output_directory,
        rigkit.Rig(rigkit.load(make_scenario()), out=output_directory, record=record) as rig,
    ):
        start = time.process_time()
        for _ in range(tick_count):
            rig.step()
        elapsed = time.process_time() - start
        assert rig.phase == "run"
        assert (rig["actuator.applied_wrench"] == READING / 2).all()
    return elapsed / tick_count


def time_bluesky(tick_count: int = 300) -> float:
    import ophyd
    from bluesky import RunEngine, plan_stubs, preprocessors

    sensor = ophyd.Signal(name="sensor", value=READING)
    actuator = ophyd.Signal(name="actuator", value=READING)

    @preprocessors.run_decorator()
    def generate_messages() -> Iterator[object]:
        for _ in range(tick_count):
            reading = yield from plan_stubs.trigger_and_read([sensor])
            yield from plan_stubs.abs_set(actuator, reading["sensor"]["value"] * 0.5, wait=True)

    engine = RunEngine()
    start = time.process_time()
    engine(generate_messages())
    return (time.process_time() - start) / tick_count


def time_lerobot(record: bool, tick_count: int = 5000) -> float:
    """Its own `record_loop`, with a frame rate so high that it never sleeps and its slow-loop warning off."""
    import logging

    from lerobot.datasets import LeRobotDataset
    from lerobot.processor import make_default_processors
    from lerobot.scripts.lerobot_record import record_loop
    from lerobot.teleoperators import Teleoperator

    names = [f"{field}.pos" for field in Wrench.fields]
    fps = 10**7
    events = {"exit_early": False}

    class Robot:
        name = "bench"
        record_sent_action = False
        count = 0

        def get_observation(self) -> dict[str, float]:
            self.observation = dict(zip(names, READING.tolist(), strict=True))
            return self.observation

        def send_action(self, action: dict[str, float]) -> dict[str, float]:
            self.count += 1
            events["exit_early"] = self.count >= tick_count
            return action

    class Halver(Teleoperator):
        def __init__(self) -> None:
            pass

        def get_action(self) -> dict[str, float]:
            return {name: value * 0.5 for name, value in robot.observation.items()}

    Halver.__abstractmethods__ = frozenset()
    Halver.is_connected = False
    robot = Robot()
    feature = {"dtype": "float32", "shape": (6,), "names": names}
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as output_directory:
        features = {"observation.state": feature, "action": feature}
        dataset = (
            LeRobotDataset.create("bench/tick", fps, features, root=Path(output_directory, "d")) if record else None
        )
        start = time.process_time()
        record_loop(robot, events, fps, *make_default_processors(), dataset, Halver(), 600, "bench")
        return (time.process_time() - start) / tick_count


def rows() -> Iterator[tuple[str, str, str]]:
    loops: dict[str, Callable[[], float]] = {
        "Bare loop": time_bare_loop,
        "rigkit, guard on": partial(time_guarded_loop, False),
        "rigkit, recording": partial(time_guarded_loop, True),
        "bluesky with ophyd": time_bluesky,
    }
    if importlib.util.find_spec("lerobot"):
        loops |= {"LeRobot": partial(time_lerobot, False), "LeRobot, recording": partial(time_lerobot, True)}
    minimum_times = np.min([[loop() for loop in loops.values()] for _ in range(ROUNDS)], axis=0)
    for name, seconds in zip(loops, minimum_times, strict=True):
        yield f"Tick: {name}", f"{seconds * 1e6:.1f} us", f"{seconds / minimum_times[0]:.1f} x the bare loop"
