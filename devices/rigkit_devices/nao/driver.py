"""A NAO's camera, head and speech, through the `qi` client."""

import contextlib
import re
import time
from collections.abc import Generator
from typing import Literal, Self

from pydantic import Field, model_validator

from rigkit import Actuator, Array, DeviceClock, Fault, InputError
from rigkit.kit import network
from rigkit.kit.stream import Acquired, Refused, Stream
from rigkit.lowlevel import format_suggestion
from rigkit_devices.nao import body, naoqi
from rigkit_devices.nao.naoqi import HEAD_JOINTS, PendingCall

_STIFFNESS = 0.6
_SPEECH_TIMEOUT_PER_CHARACTER = 0.5
"""Seconds, added to the timeout of an ordinary call."""
_MAX_PENDING_CALLS = 100


class Nao(Stream, Actuator):
    """It stiffens only the head, and restores the stiffness at the end. It never wakes the robot or makes it stand."""

    class Settings(body.NaoSettings, Stream.Settings):
        host: network.Host
        """The robot's address."""
        port: network.Port = naoqi.PORT
        """Of NAOqi."""
        resolution: tuple[int, int] = (640, 480)
        """160 x 120, 320 x 240, 640 x 480 or 1280 x 960."""
        colour: Literal["rgb", "yuv422"] = "rgb"
        """The colour space on the network. YUV422 takes a third less bandwidth. The output is RGB either way."""
        language: str | None = None
        """Such as English. By default the robot keeps its own."""
        subscriber: str = Field("rigkit", pattern=r"^[A-Za-z][A-Za-z0-9]{0,30}$")
        """The camera subscription's name. Any left under it are dropped, so give each rig on one robot its own."""

        @model_validator(mode="after")
        def _check_resolution(self) -> Self:
            if self.resolution not in naoqi.RESOLUTIONS:
                raise ValueError(f"`resolution` is one of {', '.join(str(list(size)) for size in naoqi.RESOLUTIONS)}")
            return self

    settings: Settings
    inputs = body.INPUTS
    outputs = body.OUTPUTS
    default_rate = 10.0
    _session: naoqi.Session | None = None
    _subscription = ""

    def solids(self) -> list[dict[str, object]]:
        return body.create_solids(self.settings.camera)

    def diagnose_timeout(self) -> str:
        return "Its camera sends no images. Is another program using it at a higher resolution?"

    def _get_session(self) -> naoqi.Session:
        assert self._session is not None
        return self._session

    def _get_frame_rate(self) -> int:
        return min(max(round(2 / self.period), 1), 30)

    def open(self) -> None:
        settings = self.settings
        self.needed = True  # Its commands share the connection, so it never reconnects.
        self._pending_calls: list[PendingCall] = []
        self._restore_calls: list[tuple[str, *tuple[object, ...]]] = []
        self._stop_angles_call: PendingCall | None = None
        self._hold_call: PendingCall | None = None
        session = naoqi.Session(settings.host, settings.port, settings.timeout)
        self._session = session
        session.connect_services(settings.connect_timeout, "ALVideoDevice", "ALMotion", "ALTextToSpeech")
        # A subscription outlives a client that was killed, and after six the camera sends nothing.
        for name in session.call_method("ALVideoDevice.getSubscribers"):
            if re.fullmatch(rf"{settings.subscriber}(_\d+)?", name):
                session.call_method("ALVideoDevice.unsubscribe", name)
        self._subscription = session.call_method(
            "ALVideoDevice.subscribeCamera",
            settings.subscriber,
            naoqi.CAMERAS.index(settings.camera),
            naoqi.RESOLUTIONS.index(settings.resolution),
            naoqi.COLOUR_SPACES[settings.colour].identifier,
            self._get_frame_rate(),
        )
        if not self._subscription:
            raise Refused("its camera refused the subscription. Restart NAOqi to drop those of other programs")
        super().open()

    def check(self) -> None:
        language = self.settings.language
        if language is not None:
            languages = list(self._get_session().call_method("ALTextToSpeech.getAvailableLanguages"))
            if language not in languages:
                raise InputError(f'the robot does not speak "{language}". {format_suggestion(language, languages)}')

    def samples(self) -> Generator[Acquired | None]:
        session = self._get_session()
        subscription = self._subscription
        clock = DeviceClock()
        previous_timestamp = None
        while True:
            start_time = time.perf_counter()
            angles_call = session.start_call("ALMotion.getAngles", HEAD_JOINTS, True)
            reply = session.call_method("ALVideoDevice.getImageRemote", subscription)
            if reply and (timestamp := reply[4] + reply[5] / 1e6) != previous_timestamp:
                acquisition_time = clock(timestamp)
                previous_timestamp = timestamp
                image = naoqi.decode_image(reply, self.settings.colour)
                yield Acquired({"image": image, "head": angles_call.get_result()}, acquisition_time)
            time.sleep(min(max(start_time + 1 / self._get_frame_rate() - time.perf_counter(), 0), 0.2))
            yield None

    def engage(self) -> None:
        session = self._get_session()
        settings = self.settings
        stiffnesses = list(session.call_method("ALMotion.getStiffnesses", HEAD_JOINTS))
        self._restore_calls.append(("ALMotion.setStiffnesses", HEAD_JOINTS, stiffnesses))
        # A motor that stiffens moves to its last command, wherever the head has been pushed since.
        angles = list(session.call_method("ALMotion.getAngles", HEAD_JOINTS, True))
        session.call_method("ALMotion.setAngles", HEAD_JOINTS, angles, settings.speed)
        session.call_method("ALMotion.setStiffnesses", HEAD_JOINTS, [_STIFFNESS] * 2)
        if settings.language is not None:
            previous_language = session.call_method("ALTextToSpeech.getLanguage")
            self._restore_calls.append(("ALTextToSpeech.setLanguage", previous_language))
            call = session.start_call("ALTextToSpeech.setLanguage", settings.language, timeout=settings.connect_timeout)
            call.get_result()

    def write(self, head: Array | None, say: str | None) -> dict[str, object]:
        session = self._get_session()
        self._pending_calls = [call for call in self._pending_calls if not call.is_done()]
        if len(self._pending_calls) > _MAX_PENDING_CALLS:
            raise Fault(f"more than {_MAX_PENDING_CALLS} commands are waiting for the robot")
        if head is not None:
            head = body.clamp_head_angles(head)
            move_call = session.start_call("ALMotion.setAngles", HEAD_JOINTS, head.tolist(), self.settings.speed)
            self._pending_calls.append(move_call)
        if say is not None:
            say = say.replace("\\", " ")  # The speech engine parses text between two backslashes as a command.
            queue_timeout = max((call.deadline - time.perf_counter() for call in self._pending_calls), default=0.0)
            timeout = max(queue_timeout, self.settings.timeout) + _SPEECH_TIMEOUT_PER_CHARACTER * len(say)
            self._pending_calls.append(session.start_call("ALTextToSpeech.say", say, timeout=timeout))
        return {"head": head, "say": say}

    def stop(self, now: float) -> bool:
        """Hold the head at its current angles."""
        session = self._get_session()
        if self._stop_angles_call is None:
            self._stop_angles_call = session.start_call("ALMotion.getAngles", HEAD_JOINTS, True)
        try:
            if self._hold_call is None and self._stop_angles_call.is_done():
                angles = list(self._stop_angles_call.get_result())
                self._hold_call = session.start_call("ALMotion.setAngles", HEAD_JOINTS, angles, self.settings.speed)
            return self._hold_call is not None and self._hold_call.is_done()
        except Fault:
            self.stop_deadline = 0
            raise

    def close(self) -> None:
        super().close()
        session = self._session
        self._session = None
        if session is None:
            return
        try:
            if self._subscription:
                self._restore_calls.insert(0, ("ALVideoDevice.unsubscribe", self._subscription))
            for call in [session.start_call(*request) for request in self._restore_calls]:
                # An unreachable robot has been reported already. The next `open` drops the subscription.
                with contextlib.suppress(Fault):
                    call.get_result()
        except Fault:
            pass
        finally:
            self._subscription = ""
            session.close()
