"""Frames and the probe's poses, from a run or from PLUS files, behind one interface."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from rigkit import Array, InputError, Pixels, Recording, SignalType
from rigkit.kit.reader import Reader
from rigkit_devices.arm.calibration import Calibration
from rigkit_devices.plus.config import Config, convert_calibration
from rigkit_devices.plus.sequence import Sequence
from rigkit_devices.plus.track import Mask, Track, convert_to_matrices, find_intervals
from rigkit_devices.plus.transforms import Provider, Transform, TransformSamples

SUFFIXES = (".mha", ".mhd", ".nrrd", ".nhdr")


class ToolMount(NamedTuple):
    """The tip's position (m) and rotation matrix in the flange's frame."""

    position: Array
    rotation: Array


@dataclass(frozen=True)
class Frames:
    """The frames of a run or a sequence file. Images and poses are read on demand."""

    path: Path
    times: Array
    has_image: Mask
    size: tuple[int, int]
    """Width and height."""
    pictures: Callable[[Mask], Iterator[Pixels]]
    """Yields the images that a mask selects, in order."""
    read_track: Callable[[], Track]
    """Returns the probe's poses."""
    transforms: list[Transform]
    pixel_size: float | None = None
    """In metres, if a run recorded it."""
    tool: ToolMount | None = None
    """Set for a run, and None for a sequence."""
    config: Config = field(default_factory=Config)
    """The calibration that a run was recorded with."""
    interpolate_wrenches: Callable[[Array], tuple[Array, Mask] | None] = lambda times: None

    def attach_poses(self, path: Path | None) -> Frames:
        """Return these frames with the poses of the sequence file at `path`, or unchanged if `path` is None."""
        if path is None:
            return self
        sequence = Sequence(path)
        pose_transforms = sequence.list_transforms(Provider.POSE_LOG)
        if not pose_transforms:
            raise InputError(f"{path} is given as `poses`, but has no transforms.")
        own_transforms = [transform for transform in self.transforms if transform.provider is Provider.SEQUENCE]
        return replace(self, read_track=sequence.read_track, transforms=own_transforms + pose_transforms)

    def get_image_to_probe(self, config: Config) -> Array | None:
        """Return the matrix from a pixel to the probe's frame in metres, or None if it needs named transforms.

        `config.image` takes precedence over the run's own calibration, and that over the run's nominal image plane.
        """
        image = config.image or self.config.image
        if image is not None:
            matrix = np.array(image.matrix)
            if image.tool is not None and self.tool is not None:  # The tip may have been recalibrated since.
                matrix[:3, 3] += self.tool.rotation.T @ (np.array(image.tool) - self.tool.position)
            return matrix
        if self.pixel_size is None:
            return None
        # The tool's x-z plane, with the centre of the image's top edge at the tip.
        matrix = np.array([[1, 0, 0, (1 - self.size[0]) / 2], [0, 0, -1, 0], [0, 1, 0, 0.5], [0, 0, 0, 1]])
        matrix[:3] *= self.pixel_size
        return matrix

    def get_time_offset(self, config: Config) -> float:
        """Return the time offset of `config`, or else the run's own, or else 0, in seconds."""
        return (self.config.time_offset or 0.0) if config.time_offset is None else config.time_offset


class Sweep(SignalType):
    """All the `Frames` of a run or a PLUS file, as `rigkit analyze` reads them."""

    @classmethod
    def clean(cls, value: object) -> Frames:
        if not isinstance(value, Frames):
            raise ValueError(f"a sweep is Frames, not {type(value).__name__}")
        return value


def _read_sequence_frames(sequence: Sequence) -> Frames:
    def read_images(mask: Mask) -> Iterator[Pixels]:
        return (image for image, is_selected in zip(sequence.read_images(), mask, strict=True) if is_selected)

    if not sequence.width:
        raise InputError(f"{sequence.path} holds poses, and no frames. Give it as `poses`, with the frames' file.")
    return Frames(
        path=sequence.path,
        times=sequence.times,
        has_image=sequence.get_validity("ImageStatus"),
        size=(sequence.width, sequence.height),
        pictures=read_images,
        read_track=sequence.read_track,
        transforms=sequence.list_transforms(),
    )


def find_signal(recording: Recording, signal_type: str, frame: str, role: str = "sensor") -> str | None:
    """Return the name of the first measured signal of `signal_type` in `frame` from a component with `role`."""
    for name, metadata in recording.signals.items():
        is_measured = not (metadata["truth"] or metadata["applied"])
        if (metadata.get("type"), metadata["frame"]) == (signal_type, frame) and is_measured:
            roles = recording.manifest["components"][name.partition(".")[0]]["roles"]
            if role in roles:
                return name
    return None


def _interpolate_wrenches(recording: Recording, times: Array) -> tuple[Array, Mask] | None:
    """Return the measured contact wrench at `times` and its validity, or None if the run has none."""
    name = find_signal(recording, "wrench", "tool", "analyzer") or find_signal(recording, "wrench", "tool")
    if name is None or not len((series := recording[name]).stamps):
        return None
    intervals = find_intervals(series.stamps, times)
    wrenches = intervals.interpolate(series.values)
    return np.nan_to_num(wrenches), intervals.valid & np.isfinite(wrenches).all(axis=1)


def get_note(recording: Recording, key: str, default: object = None) -> Any:
    """Return the note `key` of the first component that has it, or `default`."""
    all_notes = (component.get("notes", {}) for component in recording.manifest["components"].values())
    return next((notes[key] for notes in all_notes if key in notes), default)


def read_tool_mount(recording: Recording) -> ToolMount:
    """Return the tool that the recorded arm was configured with."""
    rotation = Rotation.from_rotvec(get_note(recording, "tool_rotation", (0, 0, 0)))
    return ToolMount(np.array(get_note(recording, "tool", (0, 0, 0)), float), rotation.as_matrix())


def read_run_track(recording: Recording) -> Track:
    """Return the tool's poses in the arm's base frame. Raises InputError if the run has none."""
    name = find_signal(recording, "pose", "base")
    if name is None or not len((series := recording[name]).stamps):
        raise InputError(f"{recording.path} holds no pose of an arm.")
    is_finite = np.isfinite(series.values).all(axis=1)
    times, indices = np.unique(series.stamps[is_finite], return_index=True)
    return Track(times, convert_to_matrices(series.values[is_finite][indices]))


def read_run_frames(recording: Recording) -> Frames:
    """Return the frames of a run. Raises InputError if it has none."""
    name = find_signal(recording, "image", "probe")
    if name is None:
        raise InputError(f'{recording.path} holds no frames: no image is in the frame "probe".')
    stamps = []
    first_image = None
    for series in (chunk[name] for chunk in recording.chunks([name]) if name in chunk):
        stamps.append(series.stamps)
        if first_image is None:
            first_image = recording.decode(name, series.values[:1])[0]
    if first_image is None:
        raise InputError(f"{recording.path} ended before its first frame.")

    def read_images(mask: Mask) -> Iterator[Pixels]:
        encoded = (data for chunk in recording.chunks([name]) if name in chunk for data in chunk[name].values)
        for data in (data for data, is_selected in zip(encoded, mask, strict=False) if is_selected):
            image = recording.decode(name, [data])[0]
            if image.shape != first_image.shape:
                raise InputError(f"{recording.path}: its frames change size part-way.")
            yield image

    @cache
    def load_poses() -> TransformSamples:
        track = read_run_track(recording)
        return TransformSamples(track.poses, np.ones(len(track.times), bool), track.times)

    times = np.concatenate(stamps)
    return Frames(
        path=recording.path,
        times=times,
        has_image=np.ones(len(times), bool),
        size=first_image.shape[1::-1],
        pictures=read_images,
        read_track=partial(read_run_track, recording),
        transforms=[Transform("Probe", "Tracker", Provider.POSE_LOG, load_poses)],
        pixel_size=recording.manifest["components"][name.partition(".")[0]].get("notes", {}).get("pixel"),
        tool=read_tool_mount(recording),
        config=convert_calibration(Calibration(**get_note(recording, "calibration", {}))),
        interpolate_wrenches=partial(_interpolate_wrenches, recording),
    )


class SweepReader(Reader):
    suffixes = SUFFIXES

    def group(self, path: Path) -> list[Path]:
        return [path] if (path / "recording.mcap").is_file() else super().group(path)

    def stem(self, path: Path) -> str:
        return path.resolve().name if path.is_dir() else path.stem.removesuffix(".igs")

    def load(self, path: Path) -> Frames:
        if path.is_dir() or path.suffix.lower() == ".mcap":
            return read_run_frames(Recording(path))
        return _read_sequence_frames(Sequence(path))
