"""The section of a run's report that shows slices through the scanned volume."""

import rigkit
from rigkit import Pixels

_MAX_DURATION = 600.0
"""A longer run's poses would take more memory than the rest of its report, s."""
_COMMAND_HINT = "`rigkit analyze ultrasound.volume RUN --out DIR` writes it from every frame, for 3D Slicer."


def render_volume_section(recording: rigkit.Recording) -> tuple[str, dict[str, Pixels]] | None:
    """Return the section's note and its slices by caption, or None if `recording` lacks a probe or an arm."""
    if not {"probe", "base"} <= {signal["frame"] for signal in recording.signals.values()}:
        return None
    if recording.end_time > _MAX_DURATION:
        return _COMMAND_HINT, {}
    from rigkit_devices.plus.sources import read_run_frames
    from rigkit_plugins.ultrasound.volume import Volume, extract_slices

    try:
        grid, frame_count = Volume(Volume.Settings()).reconstruct_grid(read_run_frames(recording), is_preview=True)
    except rigkit.InputError as error:
        return f"There is no volume: {str(error).replace(str(recording.path), 'the run')}", {}
    extent = " x ".join(f"{side * grid.spacing * 1000:.0f}" for side in grid.voxels.shape[::-1])
    note = f"{frame_count} frames in {extent} mm, in the base frame, so breathing blurs it. {_COMMAND_HINT}"
    return note, {f"{name} plane": image for name, image in extract_slices(grid).items()}
