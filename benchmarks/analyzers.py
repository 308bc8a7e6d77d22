"""Every analyzer that takes files: one input and a batch from the command line, and each further one in Python."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnx.parser

import rigkit
from measuring import RIGKIT, measure_command, measure_interleaved, measure_minimum_time
from rigkit.kit.table import Table
from rigkit_devices.scattering.forward import sample_centres, scatter
from rigkit_devices.scattering.layout import Layout, add_noise
from rigkit_devices.scattering.shapes import disc
from rigkit_plugins.ct import implants

BATCH = 100
_MODEL = """<ir_version: 9, opset_import: ["": 18]>
mean (float[1, 3, 224, 224] image) => (float[1, 3] colour) {
    pooled = GlobalAveragePool(image)
    colour = Flatten(pooled)
}"""


def _record_frames(scenario: str, signal: str, seconds: float) -> list[rigkit.Pixels]:
    settings = {"console": None} if scenario == "nao-digits" else {}
    rig = rigkit.Rig(rigkit.load(scenario, duration=seconds, settings=settings))
    frames = []
    rig.listen(signal, frames.append)
    rig.run()
    return frames[-BATCH:]


def _write_table(path: Path, row_count: int) -> None:
    numbers = np.random.default_rng(row_count).normal(0, 10, (row_count, 7))
    np.savetxt(path, numbers, "%.5f", ",", header="t,fx,fy,fz,tx,ty,tz", comments="")


def _write_inputs(directory: Path) -> None:
    rng = np.random.default_rng(21)
    ring = Layout.arc(k=5, points=25)
    discs = [disc(0.3)] * 2
    images = {
        "rooms": _record_frames("nao-digits", "nao.image", 11),
        "frames": _record_frames("ultrasound-scan", "probe.image", 12),
        "slices": [implants.generate_example(rng).image for _ in range(BATCH)],
    }
    for name in (*images, "tables", "fields"):
        (directory / name).mkdir()
    for number, field in enumerate(add_noise(scatter(ring, discs, sample_centres(discs, BATCH, rng, 1.7)), 0.05, rng)):
        np.savez(directory / f"fields/{number}.npz", angle=ring.angles, re=field.real, im=field.imag)
        _write_table(directory / f"tables/{number}.csv", 1000 + number)
        for name, sequence in images.items():
            cv2.imwrite(str(directory / f"{name}/{number}.png"), sequence[number])
    cv2.imwrite(str(directory / "template.png"), images["frames"][50][60:140, 50:150])
    onnx.save(onnx.parser.parse_model(_MODEL), directory / "model.onnx")


def _read_columns(path: Path) -> list[rigkit.Array]:
    table = Table(path)
    return list(map(table.read_column, table.names))


def _measure_tables(path: Path) -> Iterator[tuple[str, str, str]]:
    for row_count in (30_000, 300_000):
        _write_table(path, row_count)
        rigkit_time, peer_time = measure_interleaved(
            lambda: _read_columns(path), lambda: np.loadtxt(path, delimiter=",", skiprows=1)
        )
        path.write_text(path.read_text().replace(",", ";").replace(".", ","))
        comma_time = measure_minimum_time(lambda: _read_columns(path), rounds=2)
        result = f"{rigkit_time:.2f} s; with decimal commas {comma_time:.2f} s"
        yield f"Read a table of {row_count:,} x 7", result, f"{peer_time / rigkit_time:.0%} is NumPy's `loadtxt`"


def rows() -> Iterator[tuple[str, str, str]]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        _write_inputs(directory)
        cases = {
            "stats.picture": ("rooms", []),
            "stats.table": ("tables", []),
            "onnx.analyzer": ("rooms", [f"model={directory / 'model.onnx'}"]),
            "digits": ("rooms", []),
            "ultrasound.contact": ("frames", []),
            "ultrasound.match": ("frames", [f"template={directory / 'template.png'}"]),
            "ultrasound.confidence": ("frames", []),
            "ct.segment": ("slices", ["boxes=[[120,200,160,245]]"]),
            "ct.lesions": ("slices", []),
            "scattering.locate": ("fields", ["k=5", "radius=0.3", "count=2"]),
        }
        for analyzer, (input_name, settings) in cases.items():
            files = sorted((directory / input_name).iterdir())
            results = rigkit.analyze(analyzer, files[:21], settings=settings, workers=1)
            next(results)
            seconds_each = measure_minimum_time(results.__next__, calls=20, rounds=1)
            options = [word for setting in settings for word in ("--set", setting)]
            alone, batch = (
                measure_command(RIGKIT, "analyze", analyzer, path, *options)
                for path in (files[0], directory / input_name)
            )
            yield (
                f"`{analyzer}`, 1 and {BATCH} inputs",
                f"{alone}; {batch}; in Python {seconds_each * 1000:.1f} ms each",
                "",
            )
        yield from _measure_tables(directory / "long.csv")
