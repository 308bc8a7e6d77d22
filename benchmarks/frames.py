"""The age of a 720p RTSP frame that is read at 5 Hz, encoding included, compared with OpenCV's VideoCapture."""

import time
from collections.abc import Iterator

import cv2
import numpy as np

import rigkit

DURATION = 6
BIT_COUNT = 32
CELL_SIZE = 40


class TimestampCamera(rigkit.Sensor):
    """A textured scene that pans, with the time in milliseconds as a row of black and white cells."""

    outputs = {"image": rigkit.Output(rigkit.Image, frame="camera")}
    real = False

    def reset(self, seed: int) -> None:
        self.scene = cv2.resize(self.rng.integers(0, 256, (45, 160, 3), np.uint8), (2560, 720))

    def read(self, now: float) -> rigkit.Pixels:
        image = self.scene[:, int(now * 100) % 1280 :][:, :1280].copy()
        bits = int(time.perf_counter() * 1000) >> np.arange(BIT_COUNT) & 1
        image[:CELL_SIZE] = 255 * np.repeat(bits, CELL_SIZE)[:, None]
        return image


def measure_age(image: rigkit.Pixels) -> float:
    bits = image[CELL_SIZE // 2, CELL_SIZE // 2 :: CELL_SIZE, 1] > 127
    return (time.perf_counter() * 1000 - bits @ 2 ** np.arange(BIT_COUNT)) % 2**BIT_COUNT


def measure_rigkit_ages(settings: dict[str, str]) -> list[float]:
    plan = rigkit.load({"rate": 125, "components": {"camera": {"use": "rtsp", "rate": 5}}}, settings=settings)
    with rigkit.Monitor(plan) as monitor:
        steps = iter(lambda: monitor.now < DURATION and monitor.step(), False)
        return [measure_age(step["camera.image"].value) for step in steps if step]


def measure_opencv_ages(settings: dict[str, str]) -> list[float]:
    camera = rigkit.lowlevel.create_component("rtsp", {key.partition(".")[2]: value for key, value in settings.items()})
    capture = cv2.VideoCapture(camera.get_address().format_url(), cv2.CAP_FFMPEG)
    ages = []
    for _ in range(5 * DURATION):
        ages.append(measure_age(capture.read()[1]))
        time.sleep(0.2)
    capture.release()
    return ages


def rows() -> Iterator[tuple[str, str, str]]:
    scenario = {"components": {"camera": {"use": TimestampCamera}}, "profiles": {"real": {"camera": {"use": "rtsp"}}}}
    with rigkit.Emulation(rigkit.load(scenario, profiles=["real"], emulate=True)) as emulation:
        opencv_ages = measure_opencv_ages(emulation.settings)
        rigkit_ages = measure_rigkit_ages(emulation.settings)
    for name, ages in (("OpenCV's VideoCapture", opencv_ages), ("rigkit", rigkit_ages)):
        ratio = f"{np.median(rigkit_ages) / np.median(opencv_ages):.2f} x OpenCV" if ages is rigkit_ages else ""
        yield f"Age of a frame at 5 Hz: {name}", f"median {np.median(ages):.0f} ms, worst {max(ages):.0f} ms", ratio
