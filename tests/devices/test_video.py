"""`files.video` against the times at which frames were encoded."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import rigkit
from paths import FIXTURE_ROOT
from rigkit_devices.files.video_decoder import FrameClock

FIXTURES = FIXTURE_ROOT / "videos"
CONSTANT_TIMES = [index / 10 for index in range(12)]
VARIABLE_TIMES = [0, 0.02, 0.04, 0.06, 0.08, 0.1, 0.3, 0.5, 0.7, 0.9, 1.1, 1.3]
ENCODER_OPTIONS = {
    "libx264": {"x264-params": "bframes=2:b-adapt=0:scenecut=0"},
    "libx265": {"x265-params": "log-level=none:pools=none:b-adapt=0"},
}


def write_video(name, codec, times, start=0, audio_duration=0, rotation=0):
    """Frame N has a brightness of about 20 N. H.264 and HEVC get B-frames."""
    rng = np.random.default_rng(0)
    time_base = Fraction(1, 10 if times == CONSTANT_TIMES else 1000)
    options = ENCODER_OPTIONS.get(codec, {})
    with av.open(name, "w", options={"movflags": "faststart"} if name.endswith("mp4") else {}) as container:
        pixel_format = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream = container.add_stream(codec, 10, options, width=64, height=48, pix_fmt=pixel_format)
        stream.codec_context.time_base = time_base
        if rotation:
            stream.set_display_rotation(rotation)
        if audio_duration:
            audio = container.add_stream("pcm_s16le", 8000, layout="mono")
        for index, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(rng.integers(20 * index, 20 * index + 30, (48, 64, 3), np.uint8))
            frame.time_base = time_base
            frame.pts = round((start + time) / time_base)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        for second in range(audio_duration):
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), layout="mono")
            silence.sample_rate = 8000
            silence.pts = 8000 * second
            container.mux(audio.encode(silence))
    return name


def read_video(file, **settings):
    """Return the times, the images and the warnings."""
    sensor = rigkit.lowlevel.create_component("files.video", {"file": str(file), **settings})
    items = list(sensor.items())
    return [time for time, _ in items], [outputs["image"] for _, outputs in items], list(sensor.warnings)


@pytest.mark.slow
def test_elementary_stream_plays_at_the_rate_in_its_header():
    Path("s.yaml").write_text(f"components: {{camera: {{use: files.video, file: '{FIXTURES / 'clip.h264'}'}}}}")
    assert rigkit.run("s.yaml", out="run").warnings == []
    assert rigkit.Recording("run")["camera.image"].stamps == pytest.approx(np.arange(20) / 10)


def test_intact_variable_rate_file_is_not_reported_as_damaged():
    times, _, warnings = read_video(FIXTURES / "clip.mkv")
    assert (len(times), times[-1], warnings) == (40, 1.967, [])


@pytest.mark.parametrize(
    ("name", "codec", "times", "options"),
    [
        ("a.h264", "libx264", CONSTANT_TIMES, {}),
        ("a.hevc", "libx265", CONSTANT_TIMES, {}),
        ("a.avi", "libx264", CONSTANT_TIMES, {}),
        ("a.avi", "mjpeg", VARIABLE_TIMES, {}),
        ("a.mkv", "libx264", CONSTANT_TIMES, {"audio_duration": 3}),
        ("a.mkv", "libx264", VARIABLE_TIMES, {"start": 5}),
        ("a.mp4", "libx264", VARIABLE_TIMES, {"start": 5}),
        ("a.ts", "libx264", VARIABLE_TIMES, {"start": 5}),
        ("a.webm", "libvpx", VARIABLE_TIMES, {}),
    ],
)
def test_frames_keep_their_order_and_times(name, codec, times, options):
    actual_times, images, warnings = read_video(write_video(name, codec, times, **options))
    assert actual_times == pytest.approx(times)
    assert np.mean(images, axis=(1, 2, 3)) == pytest.approx(20 * np.arange(12) + 15, abs=5)
    assert warnings == []


def test_stream_without_timing_asks_for_the_frame_rate():
    file = write_video("a.mjpeg", "mjpeg", CONSTANT_TIMES)
    assert "Set `frame_rate`" in read_video(file)[2][0]
    times, _, warnings = read_video(file, frame_rate=10)
    assert (times, warnings) == (pytest.approx(CONSTANT_TIMES), [])


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.avi", "a.ts"])
def test_truncation_at_any_frame_is_reported(name):
    data = Path(write_video(name, "libx264", CONSTANT_TIMES if name == "a.avi" else VARIABLE_TIMES)).read_bytes()
    with av.open(name) as container:
        positions = [packet.pos for packet in container.demux() if packet.size]
    for position in positions[4:]:
        Path(name).write_bytes(data[: position + 7])
        times, _, warnings = read_video(name)
        assert len(times) < 12
        assert "truncated or damaged" in warnings[0]


def test_rotated_video_is_upright_as_in_opencv():
    file = write_video("a.mp4", "libx264", CONSTANT_TIMES, rotation=90)
    expected = cv2.VideoCapture(file).read()[1][..., ::-1]
    assert expected.shape == (64, 48, 3)
    assert np.abs(read_video(file)[1][0].astype(int) - expected).max() <= 2


def test_times_increase_across_repeated_missing_and_restarted_timestamps():
    clock = FrameClock(Fraction(1))
    assert [clock.advance(stamp) for stamp in (50, 51, 51, 52, None, 0, 3)] == [0, 1, 1.001, 2, 3, 4, 7]
