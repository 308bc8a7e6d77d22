"""Locates each frame in the volume's coordinate frame, from the transforms of all inputs."""

from collections.abc import Sequence

import numpy as np

from rigkit import InputError
from rigkit_devices.plus.chains import DEFAULT_REFERENCE_FRAMES, MissingChainError, Resolution, resolve_chain
from rigkit_devices.plus.config import Config
from rigkit_devices.plus.sources import Frames
from rigkit_devices.plus.transforms import (
    PIXEL_SCALE,
    Provider,
    Transform,
    TransformSamples,
    is_rigid,
    split_transform_name,
)


def _collect_transforms(frames: Frames, config: Config, image_frame: str) -> list[Transform]:
    # As in PLUS, a tracked transform replaces a static one of the same name. A probe calibration is the exception.
    tracked_endpoints = {transform.endpoints for transform in frames.transforms}
    static_transforms = [
        transform
        for transform in config.transforms
        if image_frame in transform.endpoints or transform.endpoints not in tracked_endpoints
    ]
    image_to_probe = frames.get_image_to_probe(config)
    if image_to_probe is not None and not any(image_frame in transform.endpoints for transform in static_transforms):
        samples = TransformSamples(image_to_probe[None] @ np.linalg.inv(PIXEL_SCALE), np.ones(1, bool))
        static_transforms.append(Transform("Image", "Probe", Provider.CALIBRATION, lambda: samples))
    return static_transforms + frames.transforms


def _select_endpoints(frames: Frames, config: Config, transform_name: str | None) -> tuple[str, Sequence[str]]:
    """Return the image's coordinate frame, and the candidates for the volume's in order of preference."""
    options = config.reconstruction
    endpoints = split_transform_name(transform_name or "")
    if endpoints:
        return endpoints[0], endpoints[1:]
    if options.reference_frame is None:
        return options.image_frame, DEFAULT_REFERENCE_FRAMES
    # A run has no reference marker, but a PLUS device set that names one still holds its probe calibration.
    is_run = frames.tool is not None
    return options.image_frame, [options.reference_frame, "Tracker"] if is_run else [options.reference_frame]


def locate_frames(frames: Frames, config: Config, transform_name: str | None = None) -> Resolution:
    """Return one matrix per frame, from a pixel (column, row, 0, 1) to the volume's coordinate frame in metres.

    `transform_name`, such as ImageToTracker, overrides the coordinate frames of `config`. A frame is valid if its image
    and every transform of the chain are. Raises InputError if the chain is missing or ambiguous, or no frame is valid.
    """
    source, targets = _select_endpoints(frames, config, transform_name)
    time_offset = frames.get_time_offset(config)

    def sample_transform(transform: Transform) -> TransformSamples:
        samples = transform.load()
        if transform.provider is Provider.SEQUENCE:
            # A pixel scale belongs to its own frame, whereas a tracked pose is subject to the time offset.
            is_pose = transform.endpoints & set(targets) or is_rigid(samples.matrices).all()
            if not (time_offset and is_pose):
                return samples
        return samples.resample(frames.times + time_offset)

    try:
        resolution = resolve_chain(_collect_transforms(frames, config, source), source, targets, sample_transform)
    except MissingChainError as error:
        raise InputError(
            f"{frames.path}: {error} Give a calibration (PLUS's XML, or the file of `rigkit calibrate image`), the "
            "`poses` if they are in another file, or the `transform` to use."
        ) from error
    reference_frame = config.reconstruction.reference_frame
    if transform_name is None and reference_frame not in (None, resolution.target):
        resolution.warnings.append(f'ReferenceCoordinateFrame="{reference_frame}" is ignored: a run has no such frame')
    valid = resolution.samples.valid & frames.has_image
    if not valid.any():
        raise InputError(f"{frames.path}: no frame has both a valid image and a valid {source}To{resolution.target}.")
    matrices = np.broadcast_to(resolution.samples.matrices @ PIXEL_SCALE, (len(valid), 4, 4))
    return resolution._replace(samples=TransformSamples(matrices, valid))
