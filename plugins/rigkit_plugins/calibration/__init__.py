"""Calibration of a tool on an arm: its payload, tip, image plane and timing."""

import rigkit

CALIBRATION_TYPES = {
    "payload": "The tool's mass and centre, the force sensor's biases, and gravity in the base frame.",
    "tip": "Where the tool's tip is, from pivoting about it.",
    "time": "The time from an ultrasound frame's stamp to its pose.",
    "image": "Where the ultrasound frame lies on the probe.",
    "latency": "How late the arm follows its commands.",
}


@rigkit.hookimpl
def rigkit_commands() -> list[rigkit.CommandInfo]:
    summary = "Compute a payload, tip, time, image or latency calibration from a run or a log."
    return [rigkit.CommandInfo("calibrate", summary, f"{__name__}.command:run_command")]
