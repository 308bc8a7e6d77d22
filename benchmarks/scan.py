"""How much faster than real time `ultrasound-scan` runs: simulated seconds over `wall_s`, best of several."""

import tempfile
from collections.abc import Iterator

import mujoco_scan
import rigkit

ROUND_COUNT = 5
DURATION = 60


def measure_real_time_factor(has_images_and_recording: bool) -> float:
    plan = rigkit.load("ultrasound-scan", profiles=[] if has_images_and_recording else ["no-images"], duration=DURATION)
    with tempfile.TemporaryDirectory() as output_directory:
        summary = rigkit.Rig(plan, out=output_directory, record=has_images_and_recording).run()
    assert summary.status == "completed", summary.reason
    return summary.time_s / summary.wall_s


def rows() -> Iterator[tuple[str, str, str]]:
    rounds = [
        (mujoco_scan.measure_real_time_factor(DURATION), measure_real_time_factor(False)) for _ in range(ROUND_COUNT)
    ]
    mujoco_factor, rigkit_factor = map(max, zip(*rounds, strict=True))
    yield "Scan: MuJoCo arm, soft contact, Python admittance", f"{mujoco_factor:.0f} x real time", ""
    yield (
        "Scan: rigkit, no images, no recording",
        f"{rigkit_factor:.0f} x real time",
        f"{rigkit_factor / mujoco_factor:.1f} x MuJoCo",
    )
    full_factor = max(measure_real_time_factor(True) for _ in range(3))
    yield "Scan: rigkit, images and recording", f"{full_factor:.0f} x real time", ""
