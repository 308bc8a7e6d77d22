"""Webcams and frame grabbers, through OpenCV."""

import os
import re
import sys
import time
from collections.abc import Generator
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field, field_validator

from rigkit import Fault
from rigkit.kit.stream import Refused
from rigkit_devices.camera.framing import ImageDimension, ImageStream


def open_capture(source: str | int, backend: int, *parameters: int) -> cv2.VideoCapture:
    """Return OpenCV's VideoCapture for `source`, with its log output suppressed while it opens."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # FFmpeg reads this once.
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        return cv2.VideoCapture(source, backend, parameters)
    finally:
        cv2.utils.logging.setLogLevel(level)


class UsbCamera(ImageStream):
    """It reads every frame, and keeps only the newest. A video file plays at its own speed in place of a device."""

    class Settings(ImageStream.Settings):
        device: Annotated[int, Field(ge=0, le=255)] | Path
        """The device's index or path. A path under /dev/v4l/by-id stays the same when it is plugged in again."""
        resolution: tuple[ImageDimension, ImageDimension] | None = None
        """The width and height to request. Any other size from the device is an error."""
        fourcc: Annotated[str, Field(pattern=r"^[ -~]{4}$")] | None = None
        """The pixel format to request. Over USB 2, 720p at full speed needs MJPG."""

        @field_validator("device", mode="before")
        @classmethod
        def _reject_url(cls, device: object) -> object:
            if isinstance(device, str) and re.search(r"://|:.+@", device):
                raise ValueError("it is a URL, not a device. For a network camera, write `use: rtsp` and set `url`")
            return device

    settings: Settings

    def diagnose_timeout(self) -> str:
        return "For a frame grabber: is the scanner on, and its cable in?"

    def _open_device(self) -> cv2.VideoCapture:
        settings = self.settings
        device = settings.device
        if isinstance(device, int) and sys.platform == "linux":
            device = Path(f"/dev/video{device}")
        if isinstance(device, int):
            capture = open_capture(device, cv2.CAP_ANY)
        elif not device.exists():
            raise Fault(f"there is no {device}. Is it plugged in?")
        elif not os.access(device, os.R_OK):
            raise Fault(f"{device}: no permission. Join its group (`sudo usermod -aG video $USER`), and log in again")
        elif device.is_char_device():
            capture = open_capture(str(device), cv2.CAP_V4L2)
        else:
            # Each further decoding thread would hold back a frame.
            capture = open_capture(str(device), cv2.CAP_FFMPEG, cv2.CAP_PROP_N_THREADS, 1)
        if not capture.isOpened():
            raise Fault(f"{device} delivers no video. Is another program using it?")
        if settings.fourcc is not None:
            capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*settings.fourcc))
        if settings.resolution is not None:
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, settings.resolution[0])
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, settings.resolution[1])
        return capture

    def samples(self) -> Generator[dict[str, object]]:
        settings = self.settings
        capture = self._open_device()
        is_file = isinstance(settings.device, Path) and settings.device.is_file()
        interval = 1 / max(capture.get(cv2.CAP_PROP_FPS), 1.0)
        deadline = time.perf_counter()
        try:
            while (frame := capture.read()[1]) is not None:
                height, width = frame.shape[:2]
                if settings.resolution not in (None, (width, height)):
                    raise Refused(f"the device delivers {width} x {height} pixels, not the requested `resolution`")
                yield self.process_image(np.asarray(frame, np.uint8), is_bgr=True)
                if is_file:
                    deadline += interval
                    time.sleep(max(deadline - time.perf_counter(), 0))
        finally:
            capture.release()
        raise Fault("the video has ended" if is_file else "the device delivers no more images. Was it unplugged?")
