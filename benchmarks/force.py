"""Prints the force and tilt table of docs/ultrasound.md. The real traces need RIGKIT_DATA."""

import os
import tempfile
from pathlib import Path

import rigkit

STIFFNESSES = (500, 1500, 3000)
SEEDS = range(5)


def print_row(
    label: str, settings: dict[str, object], stiffnesses: tuple[int, ...] = STIFFNESSES, duration: int = 60
) -> None:
    """Run the scan for `duration` seconds at each of `stiffnesses`, N/m, and SEEDS, and print the worst metrics."""
    summaries = []
    for stiffness in stiffnesses:
        for seed in SEEDS:
            overrides = settings | {"patient.stiffness": stiffness}
            plan = rigkit.load(
                "ultrasound-scan", profiles=["no-images"], settings=overrides, seed=seed, duration=duration
            )
            plan.warnings.clear()
            summaries.append(rigkit.Rig(plan).run())
    means, deviations, peaks, tilts = (
        [value for summary in summaries if (value := summary.metrics[key]) is not None]
        for key in ("force_mean_n", "force_sd_n", "force_peak_n", "tilt_mean_deg")
    )
    stop_count = sum(summary.status != "completed" for summary in summaries)
    assert all(summary.metrics["force_final_n"] == 0 for summary in summaries)
    worst = f"{max(deviations):.2f} | {max(peaks):.1f} | {max(tilts):.1f}"
    print(f"| {label} | {min(means):.2f} to {max(means):.2f} | {worst} | {stop_count} of {len(summaries)} |")


print("| Breathing and settings | Mean (N) | Sd (N) | Peak (N) | Tilt (deg) | Stops |")
print("|---|---|---|---|---|---|")
print_row("20 mm sine (the default)", {})
print_row("20 mm sine, `sweep.speed=0`", {"sweep.speed": 0})
print_row("20 mm sine, `wrist.noise=1`", {"wrist.noise": 1})
print_row("20 mm sine, `patient.friction=0.2`", {"patient.friction": 0.2})
print_row("20 mm sine, for an hour at 1500 N/m", {}, stiffnesses=(1500,), duration=3600)
print_row("Still, at 250, 6000 and 15,000 N/m", {"patient.breathing": None}, stiffnesses=(250, 6000, 15_000))
with tempfile.TemporaryDirectory() as directory:
    calibration = Path(directory, "calibration.json")
    calibration.write_text('{"latency": {"delay": 0.23, "lag": 0.02}}')
    slow_arm = {"arm.delay": 28, "arm.calibration": calibration}
    print_row("20 mm sine, a calibrated latency of 250 ms, at 500 and 1500 N/m", slow_arm, stiffnesses=(500, 1500))
print_row("15 mm sine, `control.law=fixed`", {"patient.breathing.depth": 0.015, "control.law": "fixed"})
data_directory = os.environ.get("RIGKIT_DATA")
if data_directory:
    for code, name in {"N": "quiet", "O": "slow and deep", "T": "talking", "LT": "laughing"}.items():
        (file,) = Path(data_directory, "ultrasound/breathing").glob(f"*-1-{code}-*.csv")
        trace = {"file": file, "time": "Timestamp", "time_unit": "ms", "column": "z", "unit": "mm"}
        print_row(f"Real, {name} ({code})", {"patient.breathing": trace})
        print_row(f"Real, {code}, `arm.lag=0.08`", {"patient.breathing": trace, "arm.lag": 0.08})
        if code in ("T", "LT"):
            trace_duration = int(file.stem.split("-")[-2])
            print_row(f"Real, {code}, the whole trace", {"patient.breathing": trace}, duration=trace_duration)
        else:
            print_row(f"Real, {code}, `control.law=fixed`", {"patient.breathing": trace, "control.law": "fixed"})
