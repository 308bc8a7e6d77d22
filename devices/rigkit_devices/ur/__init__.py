"""Universal Robots arms, CB3 and e-Series."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo(name, "actuator", summary, f"{__name__}.{target}")
        for name, target, summary in (
            ("ur", "driver:UR", "A Universal Robots arm, over RTDE"),
            ("ur.io", "io_driver:DigitalIO", "The digital inputs and outputs of a Universal Robots controller"),
        )
    ]


@rigkit.hookimpl
def rigkit_emulators() -> list[rigkit.EmulatorInfo]:
    return [
        rigkit.EmulatorInfo("ur", f"{__name__}.emulator:UREmulator"),
        rigkit.EmulatorInfo("ur.io", f"{__name__}.io_emulator:DigitalIOEmulator"),
    ]
