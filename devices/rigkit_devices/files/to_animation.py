"""Exports a run's images, side by side and sped up, as an animated WebP."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from rigkit import Array, InputError, Recording
from rigkit.kit.picture import convert_for_display

_MAX_FRAMES = 240
_MAX_PANELS = 4
_FRAME_DURATION_MS = 80
_PANEL_HEIGHT = 288
_CAPTION_HEIGHT = 26


def _select_samples(recording: Recording, signal_names: list[str], frame_times: Array) -> dict[str, dict[int, bytes]]:
    """Return, by signal and frame index, the last sample since the previous frame. Only these need decoding."""
    samples: dict[str, dict[int, bytes]] = {}
    for chunk in recording.chunks(signal_names):
        for name, series in chunk.items():
            frame_indices = np.searchsorted(frame_times, series.times).tolist()
            samples.setdefault(name, {}).update(zip(frame_indices, series.values, strict=True))
    return samples


def _render_panel(recording: Recording, signal_name: str, encoded: bytes) -> Image.Image:
    image = Image.fromarray(convert_for_display(recording.decode(signal_name, [encoded])[0])).convert("RGB")
    return image.resize((max(round(image.width * _PANEL_HEIGHT / image.height), 1), _PANEL_HEIGHT))


def write(recording: Recording, output_directory: Path) -> None:
    """Write run.webp in `output_directory`. A frame's caption has its time and the latest value of each text signal.

    Raises InputError if `recording` contains no images.
    """
    message_types = {name: signal["message"] for name, signal in recording.signals.items()}
    image_names = [name for name, message_type in message_types.items() if message_type == "image"][:_MAX_PANELS]
    text_names = [name for name, message_type in message_types.items() if message_type == "text"]
    frame_count = min(_MAX_FRAMES, int(recording.end_time * 1000 / _FRAME_DURATION_MS) + 2)
    frame_times = np.linspace(0, recording.end_time, frame_count)
    samples = _select_samples(recording, image_names + text_names, frame_times)
    panels = {
        name: _render_panel(recording, name, next(iter(samples[name].values())))
        for name in image_names
        if name in samples
    }
    if not panels:
        raise InputError(f"{recording.path} contains no images.")
    left_edges = np.cumsum([0, *(panel.width for panel in panels.values())]).tolist()
    frames = []
    captions: dict[str, str] = {}
    for index, time in enumerate(frame_times):
        for name in (name for name in samples if index in samples[name]):
            if name in panels:
                panels[name] = _render_panel(recording, name, samples[name][index])
            else:
                captions[name] = " ".join(recording.decode(name, [samples[name][index]])[0][:200].split())
        frame = Image.new("RGB", (left_edges[-1], _PANEL_HEIGHT + _CAPTION_HEIGHT), "#1c232b")
        for left_edge, panel in zip(left_edges, panels.values(), strict=False):
            frame.paste(panel, (left_edge, 0))
        caption = "    ".join([f"{time:04.1f} s", *captions.values()])
        ImageDraw.Draw(frame).text((8, _PANEL_HEIGHT + 3), caption, font_size=16)
        frames.append(frame)
    output_path = output_directory / "run.webp"
    frames[0].save(
        output_path, save_all=True, append_images=frames[1:], duration=_FRAME_DURATION_MS, loop=0, quality=55
    )
