"""Prints the table of docs/arms.md: 1,000 random command sequences, judged by Pinocchio. It needs RIGKIT_DATA."""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from random_motion import ROBOTS, run_sequences

SEQUENCE_COUNT = 1000

if __name__ == "__main__":
    print("| Arm | Stopped short of a collision | Least distance | Least joint margin | Largest derivative |")
    print("|---|---|---|---|---|")
    for robot in ROBOTS:
        outcomes = list(run_sequences(os.environ["RIGKIT_DATA"], robot, range(SEQUENCE_COUNT // len(ROBOTS))))
        reasons, clearances, margins, ratios = zip(*outcomes, strict=True)
        stop_count = sum("would collide" in reason for reason in reasons)
        print(
            f"| {robot} | {stop_count} of {len(outcomes)} | {min(clearances) * 1000:.1f} mm | {min(margins):.1e} rad "
            f"| {max(ratios):.6f} of its limit |",
            flush=True,
        )
