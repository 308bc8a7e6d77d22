"""The `ultrasound.confidence` analyzer."""

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

import rigkit
from rigkit import Analyzer, Attachment, Image, Input, InputError, Output, Pixels, Scalar, Vector
from rigkit_plugins.ultrasound.contact import MIN_COUPLED_ROUGHNESS, compute_roughness
from rigkit_plugins.ultrasound.geometry import convert_to_gray
from rigkit_plugins.ultrasound.random_walk import compute_confidence_map

_REDUCED_SIZE = (64, 96)
_MAX_EXACT_PIXELS = 2_500_000
# The bands, as fractions of the depth, that indicate contact. Deeper, bone and gas lower both values too.
_CONFIDENCE_BAND = (0, 0.1)
_ECHO_BAND = (0.04, 0.22)


def _average_strips(image: NDArray[np.floating], band: tuple[float, float], strip_count: int) -> NDArray[np.floating]:
    """Return the means of `strip_count` vertical strips of `image`, over the depth fractions in `band`."""
    top, bottom = (int(fraction * len(image)) for fraction in band)
    return np.asarray(cv2.resize(image[top : bottom + 1], (strip_count, 1), interpolation=cv2.INTER_AREA)[0])


class Confidence(Analyzer):
    """Computes a random-walk confidence map. The image must contain only the frame, with a column per scan line.

    A walk passes easily through the uniform noise of a poorly coupled line. So `lines` is lowered where the echo is
    weaker than that of the other lines, and is zero in air.
    """

    class Settings(rigkit.Settings):
        exact: bool = True
        """Solve at the frame's own size. Otherwise at 64 x 96, which takes about 4 ms."""
        alpha: float = Field(2.0, ge=0, le=100)
        """Attenuation with depth."""
        beta: float = Field(90.0, ge=0, le=1000)
        """How strongly an edge stops a walk."""
        gamma: float = Field(0.05, ge=0, le=10)
        """The cost of a lateral step."""

    settings: Settings
    inputs = {"image": Input(Image, "A B-mode frame, with the probe at the top")}
    outputs = {
        "map": Output(Image, "Confidence, from 0 to 255"),
        "lines": Output(Vector, "From left to right, the confidence just under the face", unit="1"),
        "mean": Output(Scalar, "The mean confidence", unit="1"),
    }

    def analyze(self, image: Pixels) -> dict[str, object]:
        settings = self.settings
        frame = convert_to_gray(image)
        if min(frame.shape) < 4 or (settings.exact and frame.size > _MAX_EXACT_PIXELS):
            raise InputError(
                f"the frame is {frame.shape[1]} x {frame.shape[0]} pixels. It must have at least 4 pixels per side, "
                "and with `exact` at most 2.5 megapixels."
            )
        solver_input = frame if settings.exact else cv2.resize(frame, _REDUCED_SIZE, interpolation=cv2.INTER_AREA)
        confidence = compute_confidence_map(np.asarray(solver_input), settings.alpha, settings.beta, settings.gamma)
        is_coupled = compute_roughness(frame) >= MIN_COUPLED_ROUGHNESS
        echo = _average_strips(frame.astype(np.float32), _ECHO_BAND, len(is_coupled))
        median_echo = np.median(echo[is_coupled]) if is_coupled.any() else 0
        relative_echo = (echo / max(median_echo, 1)).clip(max=1)
        lines = is_coupled * _average_strips(confidence, _CONFIDENCE_BAND, len(is_coupled)) * relative_echo
        findings: dict[str, object] = {
            "map": np.rint(255 * confidence).astype(np.uint8),
            "lines": lines.round(3),
            "mean": confidence.mean(),
        }
        if self.illustrates:
            findings["values"] = Attachment(".npy", lambda path: np.save(path, confidence))
        return findings
