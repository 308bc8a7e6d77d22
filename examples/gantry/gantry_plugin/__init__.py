"""Another make of arm and force sensor for the ultrasound scan. Both are made up, and run in simulation."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo(
            "gantry", "actuator", "An XYZ gantry with a three-axis wrist", f"{__name__}.drivers:Gantry"
        ),
        rigkit.ComponentInfo("gantry.cell", "sensor", "The gantry's six-axis load cell", f"{__name__}.drivers:Cell"),
    ]
