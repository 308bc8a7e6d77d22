from .base import Arm as Arm
from .collision import CollisionChecker as CollisionChecker
from .joint_arm import JointArm as JointArm
from .model import ArmModel as ArmModel
