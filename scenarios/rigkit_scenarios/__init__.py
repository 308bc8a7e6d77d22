"""The scenarios that ship with rigkit, to run by name."""

from pathlib import Path

import rigkit

_SUMMARIES = {
    "arm-waypoints": "An arm goes home, picks up an object along straight lines, and returns. Profiles change the arm",
    "calibrate-payload": "Rotates the tool in free air, for `rigkit calibrate payload`",
    "calibrate-tip": "Pivots the tool's tip in a divot, for `rigkit calibrate tip`",
    "calibrate-timing": "Moves the probe up and down in a water tank, for `rigkit calibrate time` and `latency`",
    "calibrate-image": "Images a water tank's floor from many poses, for `rigkit calibrate image`",
    "ct-lesions": "Finds and measures liver lesions in CT scans, generated or your own",
    "nao-digits": "A NAO finds cards of handwritten digits and says them",
    "obstacle-location": "Tracks moving obstacles from the wave that they scatter",
    "ultrasound-scan": "A simulated UR3 holds 10 N on a breathing body and sweeps an ultrasound probe over it",
    "ultrasound-autonomous": "Two learned agents find a body, touch it, align the probe and sweep",
    "ultrasound-guided": "The scan, with in-plane tilt and force set by the image's confidence map",
    "ultrasound-spine": "The robot reaches a back, searches for the spine's template, centres on it and holds",
    "ultrasound-trial": "One approach to a random phantom, as `rigkit evaluate ultrasound-autonomous` runs it",
    "ultrasound-approach": "Trains the agent that finds the body from a camera image",
    "ultrasound-orientation": "Trains the agent that aligns the probe from the wrist's force and torque",
}


@rigkit.hookimpl
def rigkit_scenarios() -> list[rigkit.ScenarioInfo]:
    """Return each shipped scenario's name, summary and file."""
    directory = Path(__file__).parent
    return [rigkit.ScenarioInfo(name, summary, directory / f"{name}.yaml") for name, summary in _SUMMARIES.items()]
