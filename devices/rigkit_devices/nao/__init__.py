"""The NAO robot's camera, head and voice: a driver, its emulator, and a simulated robot in a room."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo(name, role, summary, f"{__name__}.{target}")
        for name, role, target, summary in (
            ("nao", "actuator", "driver:Nao", "A NAO's camera, head and speech, through `qi`"),
            ("sim.nao", "actuator", "simulated:SimNao", "A NAO that looks around a `sim.room` and speaks"),
            ("sim.room", "world", "room:Room", "A cluttered room in which cards of handwritten digits are shown"),
        )
    ]


@rigkit.hookimpl
def rigkit_emulators() -> list[rigkit.EmulatorInfo]:
    return [rigkit.EmulatorInfo("nao", f"{__name__}.emulator:NaoEmulator")]
