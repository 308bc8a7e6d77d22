"""Recording a run, and all that is done with it afterwards: a minute with images, and six and sixty without."""

import io
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from mcap.writer import Writer
from rosbags.highlevel import AnyReader

import rigkit
from measuring import RIGKIT, measure_command, measure_interleaved, measure_minimum_time, record_calls
from rigkit.kit import charts

FRAME_COUNT = 450


def _measure_call(function: Callable[..., object], *arguments: object) -> float:
    return measure_minimum_time(partial(function, *arguments), rounds=1)


def _measure_mcap_writer(run_directory: Path) -> float:
    """Return the seconds that the MCAP library takes to write the run's messages, once they are encoded."""
    elapsed = 0.0
    with tempfile.TemporaryFile() as file:
        writer = Writer(file.raw)
        writer.start()
        for messages in rigkit.Recording(run_directory).messages():
            start_time = time.perf_counter()
            for _, tick, now, stamp, data in messages:
                writer.add_message(1, now, data, stamp, tick)
            elapsed += time.perf_counter() - start_time
    return elapsed


def _read_with_rosbags(run_directory: Path) -> list[object]:
    with AnyReader([run_directory / "recording.mcap"]) as reader:
        return [reader.deserialize(raw, connection.msgtype) for connection, _, raw in reader.messages()]


def _export_with_savetxt(run_directory: Path) -> None:
    for series in rigkit.Recording(run_directory).read().values():
        if isinstance(series.values, np.ndarray):
            np.savetxt(io.StringIO(), np.column_stack(series), "%.17g", ",")


def _measure_postprocessing(name: str, run_directory: Path, has_baselines: bool) -> Iterator[tuple[str, str, str]]:
    with record_calls(charts, "render_chart") as chart_calls:
        seconds = _measure_call(rigkit.report, run_directory)
    chart_fraction = f"{sum(call.seconds for call in chart_calls) / seconds:.0%} of that is Matplotlib"
    yield (
        f"Report, {name}",
        f"{measure_command(RIGKIT, 'report', run_directory)}; in Python {seconds:.1f} s",
        chart_fraction,
    )
    yield (
        f"Replay, {name}",
        f"{measure_command(RIGKIT, 'replay', run_directory)}; "
        f"in Python {_measure_call(rigkit.replay, run_directory):.1f} s",
        "",
    )
    command_cost = measure_command(RIGKIT, "export", run_directory, "--to", "csv")
    export = partial(rigkit.export, run_directory, "csv")
    seconds, baseline_seconds = (
        measure_interleaved(export, partial(_export_with_savetxt, run_directory))
        if has_baselines
        else (_measure_call(export), 0)
    )
    ratio = f"{baseline_seconds / seconds:.1f} x the speed of NumPy's `savetxt`" * has_baselines
    yield f"Export to CSV, {name}", f"{command_cost}; in Python {seconds:.1f} s", ratio
    seconds = _measure_call(lambda: rigkit.Recording(run_directory).read())
    ratio = (
        f"{_measure_call(_read_with_rosbags, run_directory) / seconds:.0f} x the speed of `rosbags`"
        if has_baselines
        else ""
    )
    yield f"Read every number, {name}", f"in Python {seconds:.2f} s", ratio


class Camera(rigkit.Sensor):
    """Smooth shapes under sensor noise, which is what makes lossless compression expensive."""

    outputs = {"image": rigkit.Output(rigkit.Image)}
    real = False

    def reset(self, seed: int) -> None:
        scene = cv2.resize(self.rng.uniform(30, 220, (18, 32, 3)), (1280, 720), interpolation=cv2.INTER_CUBIC)
        self.frame = self.rng.normal(scene, 2).clip(0, 255).astype(np.uint8)

    def read(self) -> rigkit.Pixels:
        return self.frame


class Consumer(rigkit.Analyzer):
    inputs = {"image": rigkit.Input(rigkit.Image)}
    quick = True

    def analyze(self, image: rigkit.Pixels) -> None:
        pass


def _measure_image_recording(directory: Path) -> Iterator[tuple[str, str, str]]:
    for name, is_consumed in (("as JPEG", False), ("without loss", True)):
        components = {"camera": {"use": Camera}}
        components |= {"user": {"use": Consumer, "inputs": {"image": "camera.image"}}} if is_consumed else {}
        rig = rigkit.Rig({"rate": 30, "duration": FRAME_COUNT / 30, "components": components}, out=directory / name)
        rig.open()
        seconds = _measure_call(rig.run) / FRAME_COUNT
        ratio = ""
        if is_consumed:
            image = PIL.Image.fromarray(rig["camera.image"])
            baseline_seconds = measure_minimum_time(partial(image.save, io.BytesIO(), "PNG", compress_level=1))
            ratio = f"{baseline_seconds / seconds:.1f} x the speed of Pillow's quickest PNG"
        yield f"Record 720p, {name}", f"{1 / seconds:.0f} frames/s", ratio


def rows() -> Iterator[tuple[str, str, str]]:
    with tempfile.TemporaryDirectory() as directory:
        yield from _measure_image_recording(Path(directory))
        for minutes in (1, 6, 60):
            name = f"{minutes} min{' with pictures' * (minutes == 1)}"
            run_directory = Path(directory, str(minutes))
            profile = ("--profile", "no-images") * (minutes > 1)
            run_cost = measure_command(
                RIGKIT, "run", "ultrasound-scan", *profile, "--duration", 60 * minutes, "--out", run_directory
            )
            loop_seconds = rigkit.Recording(run_directory).figures["summary"]["wall_s"]
            writer_fraction = _measure_mcap_writer(run_directory) / loop_seconds
            ratio = f"the MCAP library's writer takes {writer_fraction:.0%} of the loop's time"
            yield (
                f"Run, record and report, {name}",
                f"{run_cost}; the loop {loop_seconds:.1f} s",
                ratio * (minutes == 60),
            )
            if minutes == 1:
                # Warm up, so that the in-process timings exclude imports.
                rigkit.report(run_directory)
                rigkit.replay(run_directory)
            yield from _measure_postprocessing(name, run_directory, has_baselines=minutes == 6)
