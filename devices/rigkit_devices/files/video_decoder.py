"""Decodes a video file into timed RGB frames, and detects truncation and damage."""

from collections.abc import Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from rigkit import InputError, Pixels
from rigkit.kit.picture import MAX_PIXELS
from rigkit_devices.files import matroska

DEFAULT_FRAME_RATE = Fraction(25)
_MAX_TIMESTAMP_JITTER = 1
"""Seconds. A timestamp that decreases by more starts a new time base, as in concatenated transport streams."""
_MIN_FRAME_INTERVAL = Fraction(1, 1000)
_TRANSPORT_PACKET_SIZES = (188, 192, 204)
_OPENCV_ROTATIONS = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}


class FrameClock:
    """Converts timestamps to strictly increasing seconds since the first frame."""

    def __init__(self, frame_interval: Fraction) -> None:
        self._frame_interval = frame_interval
        self._origin: Fraction | None = None
        self._time = -frame_interval

    def advance(self, timestamp: Fraction | None) -> float:
        """Return the next frame's time. Without a `timestamp` it is one `frame_interval` after the previous one."""
        extrapolated = self._time + self._frame_interval
        if timestamp is None:
            self._time = extrapolated
            return float(self._time)
        if self._origin is None or timestamp - self._origin < self._time - _MAX_TIMESTAMP_JITTER:
            self._origin = timestamp - extrapolated
        time = timestamp - self._origin
        self._time = time if time > self._time else self._time + _MIN_FRAME_INTERVAL
        return float(self._time)


def _convert_to_fraction(rational: av.AVRational) -> Fraction:
    return Fraction(rational.numerator, rational.denominator)


def _open_container(path: Path) -> InputContainer:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    try:
        # The prefix keeps FFmpeg from parsing a name with a colon as a protocol.
        return av.open(f"file:{path}")
    except av.FFmpegError as error:
        raise InputError(f"{path}: not a video that can be decoded ({error.strerror}). Is it truncated?") from None


class VideoDecoder:
    """One pass through the video at `path`. Raises InputError if it has no decodable stream or exceeds MAX_PIXELS."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._container = _open_container(path)
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None or not stream.codec_context.width:
            self.close()
            raise InputError(f"{path}: not a video that can be decoded.")
        if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
            self.close()
            raise InputError(f"{path}: larger than the limit of {MAX_PIXELS // 10**6} megapixels.")
        self._stream = stream
        self._format_name = self._container.format.name
        self._is_elementary = bool(self._container.format.flags & av.format.Flags.no_timestamps.value)
        # For an elementary stream the demuxer reports its own default, and only the codec has the header's rate.
        frame_rate = stream.codec_context.framerate if self._is_elementary else stream.guessed_rate
        self.frame_rate = _convert_to_fraction(frame_rate) if frame_rate else DEFAULT_FRAME_RATE
        """Nominal, in frames/s."""
        self.has_timing = bool(frame_rate) or not self._is_elementary
        """The file has timestamps or states its frame rate."""
        self._has_corrupt_data = False
        self._demuxed_end = 0.0
        self._longest_gap = 0.0

    def close(self) -> None:
        """Close the file."""
        self._container.close()

    def _demux_packets(self) -> Iterator[av.Packet[av.VideoStream]]:
        """Yield the video packets, and track the end time of all streams: audio may outlast the video."""
        try:
            for packet in self._container.demux():
                timestamp = packet.dts if packet.pts is None else packet.pts
                if timestamp is not None and packet.time_base:
                    end = (timestamp + (packet.duration or 0)) * float(packet.time_base)
                    if self._demuxed_end:
                        self._longest_gap = max(self._longest_gap, end - self._demuxed_end)
                    self._demuxed_end = max(self._demuxed_end, end)
                if packet.stream_index == self._stream.index and packet.size:
                    self._has_corrupt_data |= packet.is_corrupt
                    yield cast("av.Packet[av.VideoStream]", packet)
        except av.FFmpegError:
            self._has_corrupt_data = True

    def _decode_packet(self, packet: av.Packet[av.VideoStream] | None) -> list[av.VideoFrame]:
        try:
            return self._stream.codec_context.decode(packet)
        except av.FFmpegError:
            self._has_corrupt_data = True
            return []

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        self._stream.codec_context.thread_type = "AUTO"
        self._stream.codec_context.options["max_pixels"] = str(MAX_PIXELS)
        for packet in self._demux_packets():
            yield from self._decode_packet(packet)
        yield from self._decode_packet(None)

    def _get_timestamp(self, frame: av.VideoFrame) -> Fraction | None:
        # AVI stores only decoding times, and FFmpeg's guess of the presentation times is wrong for B-frames.
        ticks = frame.dts if self._format_name == "avi" else frame.pts
        if ticks is None or self._is_elementary or not self._stream.time_base:
            return None
        return ticks * _convert_to_fraction(self._stream.time_base)

    def read_frames(self, frame_rate: float | None = None) -> Generator[tuple[float, Pixels]]:
        """Yield each frame's time in s and its upright RGB image. `frame_rate` overrides the file's timing."""
        clock = FrameClock(1 / Fraction(frame_rate or self.frame_rate))
        reformatter = VideoReformatter()
        size = (self._stream.codec_context.width, self._stream.codec_context.height)
        for frame in self._decode_frames():
            self._has_corrupt_data |= frame.is_corrupt
            image = reformatter.reformat(frame, *size, format="rgb24").to_ndarray()
            rotation = _OPENCV_ROTATIONS.get(frame.rotation % 360)
            upright = image if rotation is None else cv2.rotate(image, rotation)
            time = clock.advance(None if frame_rate else self._get_timestamp(frame))
            yield time, np.ascontiguousarray(upright, np.uint8)

    def _get_declared_end(self) -> float:
        """Return a lower bound on the declared end time, s: some formats count from the first frame, not from 0."""
        if self._format_name == "avi":
            # FFmpeg scales the duration of a truncated AVI down to the size of the file.
            return float(self._stream.frames * (self._stream.time_base or 0))
        if self._is_elementary:
            return 0.0
        return (self._container.duration or 0) / av.time_base

    def _is_container_intact(self) -> bool:
        """Check the formats whose demuxers drop an incomplete packet without an error."""
        if self._format_name == "mpegts":
            return any(self._path.stat().st_size % size == 0 for size in _TRANSPORT_PACKET_SIZES)
        return "matroska" not in self._format_name or matroska.is_intact(self._path)

    def find_damage(self) -> str | None:
        """After `read_frames` has finished, return a description of the file's damage, or None if it is intact."""
        declared_end = self._get_declared_end()
        # The last frame's duration may be unknown.
        if declared_end > self._demuxed_end + 1.5 * max(self._longest_gap, 1 / float(self.frame_rate)):
            return f"its data end at {self._demuxed_end:.3g} s of the declared {declared_end:.3g} s"
        if self._has_corrupt_data or not self._is_container_intact():
            return "it has incomplete or corrupt data"
        return None
