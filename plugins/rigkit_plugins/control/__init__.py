"""Force control for a tool in contact with a surface."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    """Return the control components. The module and the class of each are named after it."""
    return [
        rigkit.ComponentInfo(name, role, summary, f"{__name__}.{name}:{name.title()}")
        for name, role, summary in (
            (
                "payload",
                "analyzer",
                "Removes weight and bias from a wrist wrench and moves it to the tool's tip",
            ),
            ("admittance", "policy", "Converts a desired wrench to motion on six axes; follows breathing"),
            ("orientation", "policy", "Keeps the tool normal to a surface by nulling torque"),
            ("sweep", "policy", "Slides the tool along a path once it is in contact"),
            ("friction", "analyzer", "Removes the estimated sliding friction from a contact wrench, and smooths it"),
            ("upright", "policy", "Rotates the tool to point straight down, or to a random tilt"),
            ("tour", "policy", "Moves the tool through a list of poses, and dwells at each"),
            ("handover", "policy", "A state machine that selects which policies are in control"),
        )
    ]


@rigkit.hookimpl
def rigkit_commands() -> list[rigkit.CommandInfo]:
    """Return the commands that set up a scan with an operator at the rig."""
    return [
        rigkit.CommandInfo("teach", "Teach a scan by guiding the arm by hand.", f"{__name__}.teach:run_command"),
        rigkit.CommandInfo(
            "check-force", "Check a force sensor by pushing on it.", f"{__name__}.push_test:run_command"
        ),
    ]
