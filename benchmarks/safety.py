"""Prints the worst cases in docs/safety.md, in simulation. The real breathing traces need RIGKIT_DATA."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from hazards import (
    FORCE_LIMIT,
    SHAPES,
    CartesianArm,
    draw_channel_fault,
    draw_cough,
    draw_hazard,
    draw_tissue,
    run_scan,
)

type ArgumentSampler = Callable[[np.random.Generator], dict[str, object]]
WEIGHTLESS = {"wrist.mass": 0, "contact.mass": 0}


def print_row(label: str, draw: ArgumentSampler, run_count: int = 100) -> None:
    """Run `run_count` scans whose arguments `draw` gives, and print the worst outcome."""
    summaries = [run_scan(**{"seed": seed} | draw(np.random.default_rng(seed))) for seed in range(run_count)]
    completed = [summary for summary in summaries if summary.status == "completed"]
    unsafe_count = sum(
        summary.metrics["force_peak_n"] > FORCE_LIMIT or summary.metrics["force_final_n"] > 0.5 for summary in completed
    )
    peak, final = (max(summary.metrics[key] for summary in summaries) for key in ("force_peak_n", "force_final_n"))
    print(f"| {label} | {run_count} | {len(completed)} | {unsafe_count} | {peak:.1f} | {final:.1f} |", flush=True)


def draw_scale(rng: np.random.Generator, factor: float, time: float, settings: dict[str, object]) -> dict[str, object]:
    bias = {"wrist.bias": [0] * 6} if rng.random() < 0.5 else {}
    return {"settings": draw_tissue(rng) | bias | settings, "faults": [f"wrist:scale={factor}@{time:.3f}"]}


def draw_restart(rng: np.random.Generator) -> dict[str, object]:
    stiffness = rng.uniform(250, 15_000)
    arm = {"use": CartesianArm, "home": [0.31, 0, 0.1 - rng.uniform(2, 10) / stiffness]}
    block = {"patient.shape": "block", "patient.stiffness": stiffness, "patient.breathing": None}
    return {"settings": block | {"arm": arm}}


def draw_hard_landing(rng: np.random.Generator, min_stiffness: float, max_stiffness: float) -> dict[str, object]:
    surface = {"patient.stiffness": rng.uniform(min_stiffness, max_stiffness), "patient.shape": str(rng.choice(SHAPES))}
    start = {"arm.start": [0.31, 0, rng.uniform(0.115, 0.12)], "arm.start_rotation": draw_tilt(rng)}
    return {"settings": surface | start | {"patient.breathing": None}}


def draw_tilt(rng: np.random.Generator) -> list[float]:
    return [*(rng.uniform(-0.1, 0.1, 2) * (rng.random() < 0.7)).tolist(), 0.0]


def draw_table_landing(rng: np.random.Generator) -> dict[str, object]:
    start = {"arm.start": [0.31, 0, rng.uniform(0.02, 0.03)], "arm.start_rotation": draw_tilt(rng)}
    return {"settings": {"patient.position": [0.9, 0.5]} | start}


def draw_obstructed_back_off(rng: np.random.Generator) -> dict[str, object]:
    body = {"patient.position": [0.5, 0], "patient.height": 0.15, "patient.shape": "block"}
    arm = {"arm.model": "ur5", "arm.start": [0.5, rng.uniform(0.145, 0.16), 0.06]}
    settings = {"patient.stiffness": rng.uniform(250, 3000), "arm.start_rotation": [rng.uniform(0.7, 1.3), 0, 0]}
    return {"settings": body | arm | settings, "duration": rng.uniform(0.7, 2)}


def draw_flipped_tool(rng: np.random.Generator) -> dict[str, object]:
    settings = draw_tissue(rng)
    settings["arm"] = {"use": CartesianArm, "flipped": True, "home": settings.pop("arm.start")}
    return {"settings": settings, "duration": rng.uniform(0.6, 2)}


def draw_healthy_run(rng: np.random.Generator, traces: list[Path]) -> dict[str, object]:
    settings = draw_tissue(rng) | {"wrist.noise": float(rng.choice([0.1, 1, 1]))}
    if traces and rng.random() < 0.7:
        trace = {"file": str(traces[rng.integers(len(traces))]), "time": "Timestamp", "time_unit": "ms", "unit": "mm"}
        settings |= {"patient.breathing": trace, "arm.start": [0.31, 0, rng.uniform(0.13, 0.145)]}
    return {"settings": settings, "duration": 30}


def print_table() -> None:
    print("| Situation | Runs | Completed | Completed and unsafe | Peak (N) | Left (N) |\n|---|---|---|---|---|---|")
    print_row(
        "Stuck or saturated", lambda rng: {"settings": draw_tissue(rng), "faults": [draw_channel_fault(rng)]}, 300
    )
    print_row("Scaled by 0.1 from the start", lambda rng: draw_scale(rng, 0.1, 0, {}))
    print_row("Scaled by 0.1 during the run", lambda rng: draw_scale(rng, 0.1, rng.uniform(0.1, 9), {}), 200)
    print_row("Scaled by 0.5 during the run", lambda rng: draw_scale(rng, 0.5, rng.uniform(0.1, 9), {}))
    weightless = WEIGHTLESS | {"patient.stiffness": 1500}
    print_row("Scaled by 0.1 from the start, no payload, 1500 N/m", lambda rng: draw_scale(rng, 0.1, 0, weightless))
    print_row("Start in 2 to 10 N of contact", draw_restart)
    print_row("Back-off towards the body", draw_obstructed_back_off)
    print_row("Flipped tool", draw_flipped_tool)
    print_row("3,000 to 15,000 N/m", lambda rng: draw_hard_landing(rng, 3000, 15_000))
    print_row("15,000 to 50,000 N/m", lambda rng: draw_hard_landing(rng, 15_000, 50_000))
    print_row("50,000 to 100,000 N/m", lambda rng: draw_hard_landing(rng, 50_000, 100_000))
    print_row("The bare table", draw_table_landing)
    with tempfile.TemporaryDirectory() as directory:
        for stiffness in (500, 1500, 3000):
            trace = Path(directory, "cough.csv")
            print_row(f"A cough, {stiffness} N/m", lambda rng, k=stiffness, path=trace: draw_cough(rng, path, k), 10)
    print_row("Random faults, poses and surfaces", draw_hazard, 1000)
    data_directory = os.environ.get("RIGKIT_DATA")
    traces = sorted(Path(data_directory, "ultrasound/breathing").glob("*-1-[NO]-*.csv")) if data_directory else []
    print_row("Healthy", lambda rng: draw_healthy_run(rng, traces), 500)


if __name__ == "__main__":
    print_table()
