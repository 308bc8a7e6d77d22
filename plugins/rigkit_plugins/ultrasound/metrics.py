"""The metrics of a scan, kept as running sums so that memory does not grow with the run's duration."""

from math import degrees, hypot, inf, sqrt

from pydantic import Field

import rigkit
from rigkit import Analyzer, Array, Flag, Input, Scalar, Wrench


class ScanMetrics(Analyzer):
    """Measures the force's magnitude and the tilt. Means span from `after` the first contact until the back-off."""

    class Settings(rigkit.Settings):
        touch: float = Field(0.5, gt=0, le=50)
        """The force that counts as contact, N."""
        after: float = Field(3.0, ge=0, le=600)
        """The time after the first contact that is excluded from the means, s."""

    settings: Settings
    inputs = {
        "wrench": Input(Wrench, "The contact wrench", frame="tool"),
        "tilt": Input(Scalar, "The probe's tilt from the skin's normal", unit="rad", optional=True),
        "during": Input(Flag, "Samples count towards the means only while this is true", optional=True),
    }
    quick = True

    def reset(self, seed: int) -> None:
        self._contact_threshold = self.settings.touch
        self._start_time = inf
        self._sample_count = 0
        self._contact_count = 0
        self._tilt_count = 0
        self._force_sum = 0.0
        self._squared_force_sum = 0.0
        self._tilt_sum = 0.0
        self._peak_force = 0.0
        self._last_force: float | None = None

    def analyze(self, now: float, phase: str, wrench: Array, tilt: float | None, during: bool | None) -> None:
        fx, fy, fz, _, _, _ = wrench.tolist()
        force = hypot(fx, fy, fz)
        self._last_force = force
        if force > self._peak_force:
            if force >= self._contact_threshold > self._peak_force:
                self._start_time = now + self.settings.after
            self._peak_force = force
        if now >= self._start_time and phase == "run" and during is not False:
            self._sample_count += 1
            self._contact_count += force >= self._contact_threshold
            self._force_sum += force
            self._squared_force_sum += force * force
            if tilt is not None:
                self._tilt_count += 1
                self._tilt_sum += tilt

    def metrics(self) -> dict[str, float | None]:
        """Return the metrics. Each is None if the run ended before it had a sample."""
        sample_count = self._sample_count
        mean = self._force_sum / sample_count if sample_count else 0.0
        variance = max(self._squared_force_sum / sample_count - mean * mean, 0.0) if sample_count else 0.0
        return {
            "force_mean_n": mean if sample_count else None,
            "force_sd_n": sqrt(variance) if sample_count else None,
            "tilt_mean_deg": degrees(self._tilt_sum / self._tilt_count) if self._tilt_count else None,
            "contact_fraction": self._contact_count / sample_count if sample_count else None,
            "force_peak_n": None if self._last_force is None else self._peak_force,
            "force_final_n": self._last_force,
        }
