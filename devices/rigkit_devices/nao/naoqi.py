"""A NAOqi session in which every call has a timeout, and NAOqi's image formats."""

import itertools
import os
import shutil
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import cv2
import numpy as np

from rigkit import Child, Fault, InputError, Pixels


class ColourSpace(NamedTuple):
    identifier: int
    bytes_per_pixel: int


PORT = 9559
CAMERAS = ("top", "bottom")
RESOLUTIONS = ((160, 120), (320, 240), (640, 480), (1280, 960))
"""NAOqi identifies a camera or a resolution by its index here."""
COLOUR_SPACES = {"yuv422": ColourSpace(9, 2), "rgb": ColourSpace(11, 3)}
HEAD_JOINTS = ["HeadYaw", "HeadPitch"]
START_TIMEOUT = 30.0
_SETUP_ADVICE = "In a clone, run: make nao. Or set RIGKIT_QI_PYTHON to a Python 3.11 or 3.12 that has `qi` installed"

type ImageReply = tuple[int, int, int, int, int, int, bytes | bytearray | str, *tuple[float, ...]]
"""What `getImageRemote` returns: width, height, layer count, colour space, seconds, microseconds, data and more."""


def get_interpreter() -> str:
    """Return the path of the Python interpreter that has `qi`."""
    return os.environ.get("RIGKIT_QI_PYTHON") or str(Path(sys.prefix, "qi", "bin", "python"))


def start_bridge(role: str, on_message: Callable[[object], bool]) -> Child:
    """Start `bridge` with the `role` "client" or "server", and wait until it has imported `qi`.

    `on_message` sees each message first, and returns whether it consumed it. Raises InputError if `qi` is missing.
    """
    python = get_interpreter()
    if shutil.which(python) is None:
        raise InputError(f"`qi` needs a separate Python interpreter, and there is none at {python}.\n  {_SETUP_ADVICE}")
    child = Child([python, "-I", str(Path(__file__).with_name("bridge.py")), role], sink=on_message)
    try:
        failure = child.receive(START_TIMEOUT)
    except Fault as fault:
        failure = fault
    if failure is not None:
        child.close(1)
        raise InputError(f"{python} cannot import `qi`: {failure}.\n  {_SETUP_ADVICE}")
    return child


def decode_image(reply: ImageReply, colour: str) -> Pixels:
    """Return the image in `reply` as RGB. Raises Fault unless it is complete and in the colour space `colour`."""
    width, height, _, identifier, _, _, data = reply[:7]
    expected_identifier, depth = COLOUR_SPACES[colour]
    if identifier != expected_identifier or isinstance(data, str) or len(data) != width * height * depth or not data:
        raise Fault(f"it sent an image that is not {colour}, or not of its stated size of {width} x {height}")
    pixels = np.frombuffer(data, np.uint8).reshape(height, width, depth)
    return pixels if colour == "rgb" else np.asarray(cv2.cvtColor(pixels, cv2.COLOR_YUV2RGB_YUYV), np.uint8)


class PendingCall(NamedTuple):
    description: str
    future: Future[tuple[str | None, object]]
    """Resolves to the error and the value."""
    timeout: float
    """Seconds."""
    start_time: float

    @property
    def deadline(self) -> float:
        """On the clock of `perf_counter`."""
        return self.start_time + self.timeout

    def get_result(self) -> Any:
        """Wait until the deadline for the call's value. Raises Fault if it fails or times out."""
        try:
            error, value = self.future.result(max(self.deadline - perf_counter(), 0))
        except TimeoutError:
            raise Fault(
                f"the robot did not answer {self.description} within {self.timeout:g} s. "
                "Has it frozen, or left the network?"
            ) from None
        if error is not None:
            raise Fault(f"{self.description} failed: {' '.join(error.split())[:300]}")
        return value

    def is_done(self) -> bool:
        """Return whether the call has succeeded, without blocking. Raises Fault if it has failed or timed out."""
        has_ended = self.future.done() or perf_counter() > self.deadline
        if has_ended:
            self.get_result()
        return has_ended


class Session:
    """A client of NAOqi at `host` and `port`. `timeout` is the default for each call, in seconds."""

    def __init__(self, host: str, port: int, timeout: float) -> None:
        self._timeout = timeout
        self._request_ids = itertools.count()
        self._pending_replies: dict[int, Future[tuple[str | None, object]]] = {}
        self._lock = threading.Lock()
        self._crash_reason: str | None = None
        self._url = f"tcp://{f'[{host}]' if ':' in host else host}:{port}"
        self._bridge = start_bridge("client", self._on_message)

    def _on_message(self, message: object) -> bool:
        if type(message) is tuple:
            request_id, error, value = message
            self._pending_replies.pop(request_id).set_result((error, value))
            return True
        if isinstance(message, Fault):
            with self._lock:
                self._crash_reason = f"`qi` crashed ({message})"
            for future in self._pending_replies.values():
                future.set_result((self._crash_reason, None))
        return False

    def _send_request(self, description: str, timeout: float, *request: object) -> PendingCall:
        call = PendingCall(description, Future(), timeout, perf_counter())
        with self._lock:
            if self._crash_reason is not None:
                raise Fault(f"{description} failed: {self._crash_reason}")
            request_id = next(self._request_ids)
            self._pending_replies[request_id] = call.future
        self._bridge.post((request_id, *request))
        return call

    def connect_services(self, timeout: float, *services: str) -> None:
        """Connect to the robot and look up `services`, each within `timeout` seconds. Raises Fault on failure."""
        self._send_request(f"the connection to {self._url}", timeout, "", "connect", [self._url]).get_result()
        for name in services:
            self._send_request(f"the request for {name}", timeout, "", "service", [name]).get_result()

    def start_call(self, method: str, *arguments: object, timeout: float | None = None) -> PendingCall:
        """Call `method`, such as "ALMotion.setAngles", without waiting.

        The `arguments` must be built-in types, because the bridge has no NumPy.
        """
        return self._send_request(method, timeout or self._timeout, *method.split("."), arguments)

    def call_method(self, method: str, *arguments: object) -> Any:
        """Call `method` and return its value. Raises Fault if it fails or times out."""
        return self.start_call(method, *arguments).get_result()

    def close(self) -> None:
        self._bridge.close(0.5)
