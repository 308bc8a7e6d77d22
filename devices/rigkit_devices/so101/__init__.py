"""The SO-101 arm on a Feetech bus."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo(
            "so101", "actuator", "An SO-101 follower arm with its gripper", f"{__name__}.follower:Follower"
        ),
        rigkit.ComponentInfo(
            "so101.leader", "sensor", "An SO-101 leader arm, which is moved by hand", f"{__name__}.leader:Leader"
        ),
    ]


@rigkit.hookimpl
def rigkit_emulators() -> list[rigkit.EmulatorInfo]:
    return [
        rigkit.EmulatorInfo("so101", f"{__name__}.emulator:FollowerEmulator"),
        rigkit.EmulatorInfo("so101.leader", f"{__name__}.emulator:LeaderEmulator"),
    ]


@rigkit.hookimpl
def rigkit_commands() -> list[rigkit.CommandInfo]:
    return [
        rigkit.CommandInfo("calibrate-so101", "Calibrate an SO-101's servos.", f"{__name__}.commands:calibrate_arm"),
        rigkit.CommandInfo("release-so101", "Switch an SO-101's torque off.", f"{__name__}.commands:release_arm"),
    ]
