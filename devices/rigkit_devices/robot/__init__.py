"""Robot models: a serial chain with its collision shapes, from a URDF, an MJCF file, a DH table or a name."""

from rigkit_devices.robot.loading import RobotSettings, load_robot
from rigkit_devices.robot.model import Chain, Joint, RobotModel, Segment, Shape

__all__ = ["Chain", "Joint", "RobotModel", "RobotSettings", "Segment", "Shape", "load_robot"]
