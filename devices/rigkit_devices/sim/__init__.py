"""A simulated body on a table, and the devices that act on it."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo(f"sim.{name}", role, summary, f"{__name__}.{name}:{cls}")
        for name, cls, role, summary in (
            ("patient", "Patient", "world", "A soft, breathing body or phantom on a table"),
            ("arm", "SimArm", "actuator", "A UR or other serial arm, with delay and servo lag"),
            ("force_torque", "ForceTorque", "sensor", "A wrist sensor with payload, bias, drift and noise"),
            ("camera", "Camera", "sensor", "An RGB view of the arm, probe, table and body"),
            ("probe", "Probe", "sensor", "B-mode ultrasound frames from a linear probe"),
            ("tank", "Tank", "sensor", "B-mode frames of a water tank's floor, for calibration"),
            ("stereo", "Stereo", "sensor", "A height map of the table, as a calibrated stereo camera reconstructs it"),
            ("hand", "Hand", "sensor", "Someone who drags the probe away, or slides the body"),
            ("truth", "Truth", "sensor", "Where the tip and its target are, and the coupling, for rewards and metrics"),
        )
    ]


@rigkit.hookimpl
def rigkit_commands() -> list[rigkit.CommandInfo]:
    return [
        rigkit.CommandInfo("overlay", "Line a real camera up with the simulated one.", f"{__name__}.overlay:command")
    ]
