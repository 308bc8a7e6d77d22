"""The Robotiq FT 300 and FT 300-S force sensors."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo(name, "sensor", summary, f"{__name__}.driver:{class_name}")
        for name, class_name, summary in (
            ("ft300", "SerialFT300", "A Robotiq FT 300 force sensor on a serial port"),
            ("ft300.tcp", "NetworkFT300", "A Robotiq FT 300 force sensor, through a UR controller"),
        )
    ]


@rigkit.hookimpl
def rigkit_emulators() -> list[rigkit.EmulatorInfo]:
    return [
        rigkit.EmulatorInfo("ft300", f"{__name__}.emulator:SerialEmulator"),
        rigkit.EmulatorInfo("ft300.tcp", f"{__name__}.emulator:NetworkEmulator"),
    ]
