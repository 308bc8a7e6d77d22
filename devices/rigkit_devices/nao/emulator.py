"""NAOqi's camera, motion and speech services, served by `qi` itself. Their quirks are those that users report."""

import queue
import threading
import time
from typing import Any, NamedTuple

import cv2
import numpy as np

from rigkit import Array, Child, Emulator, Pixels
from rigkit.kit.wire import LOOPBACK
from rigkit.lowlevel import format_error
from rigkit_devices.nao import naoqi

_MAX_SUBSCRIPTIONS_PER_NAME = 7
_SPEECH_SECONDS_PER_CHARACTER = 0.06
# Each method's return type and parameter types, in qi's notation. Without them qi would send bytes as text.
_SERVICES = {
    "ALVideoDevice": {
        "subscribeCamera": ("s", ["s", "i", "i", "i", "i"]),
        "unsubscribe": ("b", ["s"]),
        "getSubscribers": ("[s]", []),
        "getImageRemote": ("+(iiiiiiriffff)", ["s"]),
    },
    "ALMotion": {
        "getAngles": ("[f]", ["[s]", "b"]),
        "setAngles": ("v", ["[s]", "[f]", "f"]),
        "getStiffnesses": ("[f]", ["[s]"]),
        "setStiffnesses": ("v", ["[s]", "[f]"]),
    },
    "ALTextToSpeech": {
        "say": ("v", ["s"]),
        "getLanguage": ("s", []),
        "setLanguage": ("v", ["s"]),
        "getAvailableLanguages": ("[s]", []),
    },
}


class _Subscription(NamedTuple):
    """Each field is NAOqi's integer identifier."""

    camera: int
    resolution: int
    colour_space: int


class _Frame(NamedTuple):
    image: Pixels
    camera: str
    timestamp: float


class NaoEmulator(Emulator):
    """Serves a `sim.nao` over NAOqi's protocol. The camel-case methods are NAOqi's, and run on their own threads."""

    address = {"host": LOOPBACK, "port": 1}
    _server: Child | None = None

    @classmethod
    def simulated(cls, settings: object) -> dict[str, object]:
        return {"use": "sim.nao"}

    def open(self) -> dict[str, object]:
        self.subscribers: dict[str, _Subscription] = {}
        self.spoken: list[str] = []
        self.stiffness = [0.0, 0.0]
        self.language = "English"
        self._frame: _Frame | None = None
        self._commands: queue.SimpleQueue[tuple[Array | None, str | None]] = queue.SimpleQueue()
        self._responsive = threading.Event()
        self._responsive.set()
        server = naoqi.start_bridge("server", self._on_message)
        self._server = server
        server.post((LOOPBACK, _SERVICES))
        return {"host": LOOPBACK, "port": server.receive(naoqi.START_TIMEOUT)}

    def _on_message(self, message: object) -> bool:
        if type(message) is not tuple:
            return False
        threading.Thread(target=self._handle_call, args=message, daemon=True).start()
        return True

    def _handle_call(self, request_id: int, method: str, arguments: tuple[object, ...]) -> None:
        self._responsive.wait()
        reply: tuple[str | None, object]
        try:
            reply = None, getattr(self, method)(*arguments)
        except Exception as error:
            reply = format_error(error), None
        server = self._server
        if server is not None:
            server.post((request_id, *reply))

    def step(self, now: float, sample: dict[str, Any] | None) -> None:
        if self.fault == "disconnect":
            self.close()
        if self.fault == "freeze":
            self._responsive.clear()
        else:
            self._responsive.set()
        if sample is not None:
            self._frame = _Frame(sample["image"], self.device.camera, time.time())
            if self.subscribers:
                self.device.camera = naoqi.CAMERAS[list(self.subscribers.values())[-1].camera]
        while not self._commands.empty():
            self.device.write(*self._commands.get())

    def close(self) -> None:
        server = self._server
        self._server = None
        if server is not None:
            self._responsive.set()
            server.close(1)

    def subscribeCamera(self, name: str, camera: int, resolution: int, colour_space: int, rate: int) -> str:
        handles = (f"{name}_{index}" for index in range(_MAX_SUBSCRIPTIONS_PER_NAME))
        free_handles = [handle for handle in handles if handle not in self.subscribers]
        is_supported = (
            colour_space in [space.identifier for space in naoqi.COLOUR_SPACES.values()]
            and camera in (0, 1)
            and 0 <= resolution < len(naoqi.RESOLUTIONS)
            and 1 <= rate <= 30
        )
        if not (free_handles and is_supported):
            return ""
        self.subscribers[free_handles[0]] = _Subscription(camera, resolution, colour_space)
        return free_handles[0]

    def unsubscribe(self, handle: str) -> bool:
        return self.subscribers.pop(handle, None) is not None

    def getSubscribers(self) -> list[str]:
        return list(self.subscribers)

    def getImageRemote(self, handle: str) -> naoqi.ImageReply | None:
        frame = self._frame
        if frame is None or handle not in self.subscribers:
            return None
        camera, resolution, colour_space = self.subscribers[handle]
        if frame.camera != naoqi.CAMERAS[camera]:
            return None
        width, height = naoqi.RESOLUTIONS[resolution]
        image = cv2.resize(frame.image, (width, height), interpolation=cv2.INTER_AREA)
        if colour_space == naoqi.COLOUR_SPACES["yuv422"].identifier:
            image = cv2.cvtColor(image, cv2.COLOR_RGB2YUV_YUYV)
        data = image.tobytes()[: -100 if self.fault == "garbage" else None]
        seconds = int(frame.timestamp)
        microseconds = int(frame.timestamp % 1 * 1e6)
        return width, height, image.shape[2], colour_space, seconds, microseconds, data, camera, 0.0, 0.0, 0.0, 0.0

    def getAngles(self, names: list[str], use_sensors: bool) -> list[float]:
        return [float(self.device.head[naoqi.HEAD_JOINTS.index(name)]) for name in names]

    def setAngles(self, names: list[str], angles: list[float], speed: float) -> None:
        if min(self.stiffness) > 0:
            self.device.speed = speed
            self._commands.put((np.array([angles[names.index(name)] for name in naoqi.HEAD_JOINTS]), None))

    def getStiffnesses(self, names: list[str]) -> list[float]:
        return self.stiffness

    def setStiffnesses(self, names: list[str], values: list[float]) -> None:
        self.stiffness = list(values)

    def say(self, text: str) -> None:
        self.spoken.append(text)
        self._commands.put((None, text))
        time.sleep(_SPEECH_SECONDS_PER_CHARACTER * len(text))

    def getLanguage(self) -> str:
        return self.language

    def setLanguage(self, language: str) -> None:
        self.language = language

    def getAvailableLanguages(self) -> list[str]:
        return ["English", "Chinese"]
