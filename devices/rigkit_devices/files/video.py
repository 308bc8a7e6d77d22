"""A video file as a sensor."""

import contextlib
from collections.abc import Generator
from pathlib import Path

from pydantic import Field

from rigkit import Image, Output
from rigkit_devices.files.playback import Item, Playback
from rigkit_devices.files.video_decoder import VideoDecoder


class VideoSensor(Playback):
    """It publishes RGB frames, each stamped with its time since the file's first frame."""

    class Settings(Playback.Settings):
        file: Path
        """Any video that FFmpeg decodes."""
        frame_rate: float | None = Field(None, ge=0.001, le=1e6)
        """Frames/s, in place of the file's own timing. A raw MJPEG stream has none."""

    settings: Settings
    outputs = {"image": Output(Image, "Video", frame="camera")}

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        with contextlib.closing(VideoDecoder(settings.file)) as decoder:
            frame_rate = settings.frame_rate or float(decoder.frame_rate)
            if settings.frame_rate is None and not decoder.has_timing:
                self.warn(
                    f"{settings.file.name} has no timestamps and states no frame rate, so {frame_rate:g} frames/s is "
                    "assumed. Set `frame_rate`"
                )
        if not settings.wait:
            self.default_rate = frame_rate

    def items(self) -> Generator[Item]:
        with contextlib.closing(VideoDecoder(self.settings.file)) as decoder:
            frame_count = 0
            for time, image in decoder.read_frames(self.settings.frame_rate):
                frame_count += 1
                yield time, {"image": image}
            damage = decoder.find_damage()
        if damage is not None:
            self.warn(
                f"{self.settings.file.name} is truncated or damaged: {damage}. It ends after {frame_count} frames"
            )
