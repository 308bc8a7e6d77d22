"""Motion through waypoints."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    """Return the motion components."""
    summary = "Moves an arm and its gripper through checked joint and Cartesian waypoints"
    return [rigkit.ComponentInfo("trajectory", "policy", summary, f"{__name__}.trajectory:Trajectory")]
