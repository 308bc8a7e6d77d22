"""How a run ended, and what it measured."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from rigkit._core.engine.loop import Status

EXIT_CODES = {"completed": 0, "safety_stop": 3, "fault": 3, "interrupted": 130}


@dataclass
class Summary:
    """The result of a run, and the content of its `summary.json`. Times are in seconds."""

    status: Status = "interrupted"
    reason: str = "the run has not ended: it is still going, or its process was killed"
    time_s: float = 0.0
    """The run's own time at its last tick, the stop included."""
    wall_s: float = 0.0
    """The loop alone: not opening, closing or the report."""
    ticks: int = 0
    missed_ticks: int = 0
    metrics: dict[str, Any] = field(default_factory=dict)
    metrics_source: Literal["true state", "measured", "mixed"] | None = None
    stop_s: float | None = None
    """When the stop began."""
    scenario: str = ""
    seed: int = 0
    clock: Literal["virtual", "wall"] = "virtual"
    real_time_priority: bool = False
    real: list[str] = field(default_factory=list)
    """The components that touched hardware."""
    emulated: list[str] = field(default_factory=list)
    """The drivers that talked to an emulator."""
    tick_us: dict[str, float] | None = None
    """How long a tick's work took: median, p99 and max."""
    late_us: dict[str, float] | None = None
    """On wall time, how long after its deadline a tick began."""
    dropped_messages: int = 0
    warnings: list[str] = field(default_factory=list)
    folder: str | None = None
    """Where the run was written."""

    @property
    def exit_code(self) -> int:
        """What `rigkit run` exits with."""
        return EXIT_CODES[self.status]

    def add_failure(self, cause: str) -> None:
        """Append `cause` to the reason. The status becomes `fault`, unless it is `safety_stop`."""
        if cause not in self.reason:
            self.reason += f"; then {cause}"
        if self.status != "safety_stop":
            self.status = "fault"

    def to_json(self) -> str:
        """Return the text of `summary.json`."""
        return json.dumps(asdict(self), indent=2)
