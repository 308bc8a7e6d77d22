"""Analyzers, policies and the evaluation for robotic ultrasound."""

import rigkit

_COMPONENTS = (
    ("contact", "analyzer", "contact:Contact", "The coupled fraction of the probe's face, from a B-mode frame"),
    ("confidence", "analyzer", "confidence:Confidence", "A random-walk confidence map of a B-mode frame"),
    ("match", "analyzer", "match:Match", "Finds an anatomical template in a B-mode frame"),
    ("volume", "analyzer", "volume:Volume", "Compounds a run's or a PLUS file's frames into a 3-D volume"),
    ("guide", "policy", "guide:Guide", "Corrects in-plane tilt and force from the confidence map"),
    ("seek", "policy", "seek:Seek", "Slides the probe until a template matches, and centres it"),
    ("metrics", "analyzer", "metrics:ScanMetrics", "Force, tilt and contact metrics of a scan"),
    ("success", "analyzer", "success:Success", "Success, time to image and path efficiency of an approach"),
    ("imaging", "analyzer", "success:Imaging", "Coupling metrics of the frames of a sweep"),
    ("found", "analyzer", "success:Found", "When a template was centred, and how long it was held"),
    ("approach_reward", "analyzer", "rewards:ApproachReward", "Rewards progress to the target, and imaging it"),
    ("torque_reward", "analyzer", "rewards:TorqueReward", "Minus the squared torque, and a bonus if it is small"),
    ("planner", "policy", "planner:Planner", "Locates the body in a height map and moves to it"),
)


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    """Return the `ultrasound.*` components."""
    return [
        rigkit.ComponentInfo(f"ultrasound.{name}", role, summary, f"{__name__}.{target}")
        for name, role, target, summary in _COMPONENTS
    ]


@rigkit.hookimpl
def rigkit_commands() -> list[rigkit.CommandInfo]:
    """Return the evaluation command."""
    return [
        rigkit.CommandInfo(
            "evaluate ultrasound-autonomous",
            "Compare the ultrasound robot's agents with classical control.",
            f"{__name__}.evaluation:run_command",
        ),
    ]


@rigkit.hookimpl
def rigkit_sections() -> list[rigkit.SectionInfo]:
    """Return the report section with slices through the scanned volume."""
    return [rigkit.SectionInfo("The scanned volume", f"{__name__}.section:render_volume_section")]
