"""Times confidence maps against MONAI's, and compounding, on one core. The frames are simulated."""

import tempfile
from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import cv2
import torch

import rigkit
from measuring import RIGKIT, measure_command, measure_interleaved, measure_minimum_time
from rigkit_devices.plus.sources import read_run_frames
from rigkit_plugins.ultrasound.random_walk import compute_confidence_map


def rows() -> Iterator[tuple[str, str, str]]:
    """Yield the label, the result and the comparison of each measurement."""
    # MONAI 1.6 marks networks, which are not used here, with a decorator that torch 2.16 no longer has.
    with patch.object(torch.jit, "interface", lambda cls: cls, create=True):
        from monai.data.ultrasound_confidence_map import UltrasoundConfidenceMap

    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as run_directory:
        plan = rigkit.load("ultrasound-scan", settings={"camera": None, "probe.pixel": 0.0001}, duration=10)
        rigkit.Rig(plan, out=run_directory).run()
        frames = read_run_frames(rigkit.Recording(run_directory))
        full_frame = next(frames.pictures(frames.times > 5))
        volume = rigkit.lowlevel.create_component("ultrasound.volume")
        _, frame_count = volume.reconstruct_grid(frames)
        frame_rate = frame_count / measure_minimum_time(lambda: volume.reconstruct_grid(frames), 1)
        yield "Compounding 500 x 600 frames from a run", f"{frame_rate:.0f} frames/s", ""
        yield (
            "`ultrasound.volume` on that run",
            str(measure_command(RIGKIT, "analyze", "ultrasound.volume", run_directory)),
            "",
        )
    for frame in (full_frame, cv2.resize(full_frame, (200, 240)), cv2.resize(full_frame, (64, 96))):
        rigkit_time, monai_time = measure_interleaved(
            partial(compute_confidence_map, frame), partial(UltrasoundConfidenceMap(), frame)
        )
        size = " x ".join(map(str, frame.shape[::-1]))
        speedup = monai_time / rigkit_time
        yield f"Confidence map, {size}", f"{rigkit_time * 1000:.0f} ms", f"{speedup:.1f} x MONAI's speed"
