"""How evenly a 500 Hz loop ticks while CNNs keep other processes busy, beside a loop that sleeps for the remainder."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import rigkit
from tick import Gain, Sink, Source

RATE = 500
DURATION = 5
ROUND_COUNT = 3
IMAGE_SIZE = 224
WIDTHS = (3, 64, 64, 64, 64)
LOAD_SCRIPT = """
import sys, numpy, pathlib, rigkit.kit.onnx
model = rigkit.kit.onnx.Model(pathlib.Path(sys.argv[1]))
print(flush=True)
while True:
    model.run(["scores"], {"x0": numpy.zeros(model.inputs["x0"].shape, "float32")})
"""


def write_cnn(path: Path) -> None:
    """Four 3 x 3 convolutions at full size: about 6 billion multiplications an image."""
    nodes = []
    weights = []
    for index, (input_channels, output_channels) in enumerate(zip(WIDTHS, WIDTHS[1:], strict=False)):  # noqa: RUF007
        kernel = (
            np.random.default_rng(index).normal(0, 0.05, (output_channels, input_channels, 3, 3)).astype(np.float32)
        )
        weights.append(numpy_helper.from_array(kernel, f"w{index}"))
        nodes.append(helper.make_node("Conv", [f"x{index}", f"w{index}"], [f"y{index}"], pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"y{index}"], [f"x{index + 1}"]))
    nodes.append(helper.make_node("ReduceMean", [f"x{len(weights)}"], ["scores"], axes=[2, 3], keepdims=0))
    ports = [("x0", [1, 3, IMAGE_SIZE, IMAGE_SIZE]), ("scores", [1, WIDTHS[-1]])]
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name, shape in ports)
    graph = helper.make_graph(nodes, "cnn", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)


class Camera(rigkit.Sensor):
    outputs = {"image": rigkit.Output(rigkit.Image)}
    real = False
    default_rate = 100.0
    image = np.zeros((IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)

    def read(self) -> rigkit.Pixels:
        return self.image


class TimedSource(Source):
    times: list[float] = []

    def read(self) -> rigkit.Array:
        self.times.append(time.perf_counter())
        return super().read()


def run_rigkit_loop(model: Path, worker_count: int, has_priority: bool) -> list[float] | None:
    relaxed_age = {"max_age": 5}
    components = {
        "source": {"use": TimedSource, **relaxed_age},
        "gain": {"use": Gain, "inputs": {"wrench": "source.wrench"}},
        "sink": {"use": Sink, "inputs": {"wrench": "gain.wrench"}},
        "camera": {"use": Camera, **relaxed_age},
    }
    for index in range(worker_count):
        components[f"cnn{index}"] = {"use": "onnx.analyzer", "model": model, "inputs": {"x0": "camera.image"}}
    TimedSource.times = []
    scenario = {"rate": RATE, "duration": DURATION, "components": components}
    summary = rigkit.Rig(scenario, realtime=True, priority=has_priority).run()
    assert summary.status == "completed", summary.reason
    return TimedSource.times if summary.real_time_priority == has_priority else None


def run_sleep_loop(model: Path, worker_count: int) -> list[float]:
    source = TimedSource(None)
    gain = Gain(None)
    sink = Sink(None)
    TimedSource.times = []
    with contextlib.ExitStack() as stack:
        for _ in range(worker_count):
            load_process = stack.enter_context(
                subprocess.Popen([sys.executable, "-c", LOAD_SCRIPT, model], stdout=subprocess.PIPE)
            )
            stack.callback(load_process.kill)
            load_process.stdout.readline()
        for _ in range(RATE * DURATION):
            start_time = time.perf_counter()
            sink.write(gain.act(source.read()))
            time.sleep(max(1 / RATE - (time.perf_counter() - start_time), 0))
    return TimedSource.times


def rows() -> Iterator[tuple[str, str, str]]:
    with tempfile.TemporaryDirectory() as directory:
        model = Path(directory, "cnn.onnx")
        write_cnn(model)
        for worker_count, load in ((1, "one CNN"), (os.cpu_count() or 1, "a CNN a core")):
            names = ("sleep for the remainder", "rigkit, ordinary priority", "rigkit, real-time priority")
            rounds = [
                (
                    run_sleep_loop(model, worker_count),
                    run_rigkit_loop(model, worker_count, False),
                    run_rigkit_loop(model, worker_count, True),
                )
                for _ in range(ROUND_COUNT)
            ]
            baseline_jitter = None
            for name, runs in zip(names, zip(*rounds, strict=True), strict=True):
                if None in runs:
                    yield f"500 Hz, {load}: {name}", "not allowed here", ""
                    continue
                intervals = np.concatenate([np.diff(times) for times in runs])
                jitter = np.percentile(np.abs(intervals - 1 / RATE), 99) * 1e6
                ratio = "" if baseline_jitter is None else f"{jitter / baseline_jitter:.2f} x its jitter"
                baseline_jitter = baseline_jitter or jitter
                yield f"500 Hz, {load}: {name}", f"{1 / intervals.mean():.1f} Hz, p99 jitter {jitter:.0f} us", ratio
