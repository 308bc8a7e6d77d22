"""Ticks that a 500 Hz loop with a 720p camera misses, beside a viewer that works, lags, freezes or has crashed."""

import contextlib
import threading
from collections.abc import Callable, Iterator

import numpy as np
import psutil
import viser
from websockets.sync.client import connect

import rigkit
from tick import make_scenario

ROUND_COUNT = 4
DURATION = 5
CASES = "none", "read", "never read", "frozen", "crashed"
FRAME = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)


class Camera(rigkit.Sensor):
    outputs = {"image": rigkit.Output(rigkit.Image)}
    real = False

    def read(self) -> rigkit.Pixels:
        return FRAME


def _run_client(messages: Iterator[object], reply: Callable[[object], None]) -> None:
    """Run a WebSocket client in a child process. It reads either every message or none."""
    link, is_reading = next(messages)
    options = {"subprotocols": [f"viser-v{viser.__version__}"], "proxy": None, "max_size": None}
    with connect(link.replace("http", "ws"), **options) as socket:
        threading.Thread(target=lambda: is_reading and all(socket), daemon=True).start()
        reply("connected")
        list(messages)


def _run_case(case: str) -> rigkit.Summary:
    scenario = make_scenario() | {"duration": DURATION}
    scenario["components"]["camera"] = {"use": Camera, "rate": 30}
    rig = rigkit.Rig(scenario, realtime=True)
    with contextlib.ExitStack() as stack:
        if case != "none":
            link = stack.enter_context(rigkit.Viewer(rig)).link
            process = psutil.Process().children()[-2]  # The last is its supervisor.
        if case in ("read", "never read"):
            client = rigkit.Child(_run_client)
            stack.callback(client.close, 0)
            client.send((link, case == "read"))
            client.receive(60)
        elif case == "frozen":
            process.suspend()
        elif case == "crashed":
            process.kill()
        return rig.run()


def rows() -> Iterator[tuple[str, str, str]]:
    rounds = [[_run_case(case).missed_ticks for case in CASES] for _ in range(ROUND_COUNT)]
    for case, missed_counts in zip(CASES, zip(*rounds, strict=True), strict=True):
        result = f"{', '.join(map(str, missed_counts))} of {500 * DURATION:,} ticks missed"
        yield f"500 Hz with 720p, viewer: {case}", result, ""
