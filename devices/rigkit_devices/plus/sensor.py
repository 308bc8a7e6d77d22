"""A PLUS sequence as a sensor."""

from collections.abc import Generator
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from rigkit import Flag, Image, Output, Pose, Wrench
from rigkit_devices.files.playback import Item, Playback
from rigkit_devices.plus.chains import MissingChainError
from rigkit_devices.plus.sequence import Sequence
from rigkit_devices.plus.transforms import TransformName, TransformSamples


class PlusSensor(Playback):
    """By default the pose is the probe's, relative to the reference marker if there is one. Invalid data is skipped."""

    class Settings(Playback.Settings):
        file: Path
        """An .igs.mha, .mhd, .igs.nrrd or .nhdr file."""
        transform: TransformName | None = None
        """The pose to play, such as StylusToTracker. Default: ProbeToReference, or else ProbeToTracker."""

    settings: Settings

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._sequence = Sequence(settings.file)
        self._pose_warnings: list[str] = []
        self.outputs = {"image": Output(Image, "B-mode", frame="probe")} if self._sequence.width else {}
        self._poses = self._resolve_poses()
        if self._poses is not None:
            self.outputs["pose"] = Output(Pose, "The probe's pose", frame="base")
            self.outputs["tracked"] = Output(Flag, "This frame's pose is valid")
        if "Wrench" in self._sequence.fields:
            self.outputs["wrench"] = Output(Wrench, "Contact force", frame="tool")

    def _resolve_poses(self) -> TransformSamples | None:
        sequence = self._sequence
        try:
            resolution = sequence.resolve_poses(self.settings.transform)
        except MissingChainError as error:
            message = f"{error} Set `transform` to the pose to play."
            if self.settings.transform or not (sequence.width or "Wrench" in sequence.fields):
                raise MissingChainError(message) from error
            if sequence.list_transforms():
                self._pose_warnings = [message]
            return None
        self._pose_warnings = resolution.warnings
        return resolution.samples

    def open(self) -> None:
        for warning in self._pose_warnings:
            self.warn(warning)

    def items(self) -> Generator[Item]:
        sequence = self._sequence
        images = sequence.read_images() if sequence.width else [None] * sequence.frame_count
        has_image = sequence.get_validity("ImageStatus")
        has_wrench = sequence.get_validity("WrenchStatus")
        previous_time = -np.inf
        for index, (time, image) in enumerate(zip(sequence.times.tolist(), images, strict=True)):
            if time <= previous_time:
                self.warn(f"frame {index} is skipped, since its time does not advance")
                continue
            previous_time = time
            outputs: dict[str, object] = {"image": image} if image is not None and has_image[index] else {}
            if self._poses is not None:
                outputs["tracked"] = self._poses.valid[index]
                if self._poses.valid[index]:
                    matrix = self._poses.matrices[index]
                    outputs["pose"] = np.append(matrix[:3, 3], Rotation.from_matrix(matrix[:3, :3]).as_quat())
            if "wrench" in self.outputs and has_wrench[index]:
                outputs["wrench"] = sequence.parse_numbers("Wrench", [index], 6)[0]
            yield time - sequence.times[0], outputs
