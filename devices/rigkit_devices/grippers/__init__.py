"""Grippers: their contract, a simulated one and drivers."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo(name, "actuator", summary, f"{__name__}.{target}")
        for name, target, summary in (
            ("sim.gripper", "simulated:SimGripper", "A parallel gripper that stalls on an object and holds it"),
            ("robotiq", "robotiq:Robotiq", "A Robotiq 2F-85 gripper on a serial port"),
        )
    ]


@rigkit.hookimpl
def rigkit_emulators() -> list[rigkit.EmulatorInfo]:
    return [rigkit.EmulatorInfo("robotiq", f"{__name__}.robotiq_emulator:RobotiqEmulator")]
