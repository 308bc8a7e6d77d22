"""The base class of every arm, simulated or real, and serial-chain kinematics."""

from rigkit_devices.arm.base import Arm

__all__ = ["Arm"]
