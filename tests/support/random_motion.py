"""Seeded random command sequences for the arms in the real data, judged by Pinocchio."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

import rigkit
from pinocchio_support import Judge

RATE = 125
DURATION = 2.0
COMMANDS = ("joint_target", "pose_target", "twist")
LIMITS = {"max_joint_speed": 2.0, "max_joint_acceleration": 8.0, "max_joint_jerk": 500.0}
ROBOTS = {
    "ur3e": ("ur/ur3e.urdf", [0, -1.2, 1.9, -2.2, -1.57, 0], 0.5),
    "fr3": ("franka_fr3/fr3.urdf", [0, 0.1, 0, -2.5, 0, 2.6, 0.8], 0.85),
    "iiwa14": ("kuka_iiwa_14/iiwa14.xml", [0, 0.7, 0, -1.7, 0, 0.7, 0], 0.85),
    "so101": ("robotstudio_so101/so101_new_calib.urdf", [0, -0.5, 0.3, 1.2, 0], 0.35),
}
"""The file, the joints to start at, and a size, m."""


class RandomCommands(rigkit.Policy):
    """Draws a new mode and new commands at random intervals, with no regard for obstacles."""

    inputs = {"joints": rigkit.Input(rigkit.Joints), "pose": rigkit.Input(rigkit.Pose, frame="base")}
    outputs = {
        "joint_target": rigkit.Output(rigkit.Joints),
        "pose_target": rigkit.Output(rigkit.Pose, frame="base"),
        "twist": rigkit.Output(rigkit.Twist, frame="base"),
        "mode": rigkit.Output(rigkit.Text),
    }
    lower = upper = size = None

    def reset(self, seed):
        self.next_time = 0.0

    def act(self, now, joints, pose):
        rng = self.rng
        if now >= self.next_time:
            self.next_time = now + rng.choice([0.02, 0.2, 0.8])
            orientation = Rotation.from_rotvec(rng.normal(0, 0.2, 3)) * Rotation.from_quat(pose[3:])
            self.commands = {
                "joint_target": np.clip(joints + rng.normal(0, 1.5, len(joints)), self.lower - 0.1, self.upper + 0.1),
                "pose_target": np.array([*(pose[:3] + rng.normal(0, 0.08 * self.size, 3)), *orientation.as_quat()]),
                "twist": rng.normal(0, [0.3 * self.size] * 3 + [0.5] * 3),
                "mode": COMMANDS[rng.choice(3, p=[0.6, 0.2, 0.2])],
            }
        return self.commands


class Outcome(NamedTuple):
    reason: str
    clearance: float
    """The smallest distance between two links, or a link and an obstacle, m."""
    limit_margin: float
    """The smallest distance of a joint from its limits."""
    derivative_ratio: float
    """The largest velocity, acceleration or jerk as a fraction of its limit."""


def run_sequences(data_directory, robot, seeds):
    """Yield the `Outcome` of each seed. An arm with an odd seed has servo lag, and with an even one none."""
    file, start, size = ROBOTS[robot]
    path = Path(data_directory, "robots", file)
    boxes = {"post": ([0.05, 0.05, size], [0.45 * size, 0.45 * size, size / 2])}
    obstacles = {name: {"box": sides, "position": centre} for name, (sides, centre) in boxes.items()}
    arm = {"urdf" if path.suffix == ".urdf" else "mjcf": str(path), "joints": start, "obstacles": obstacles, **LIMITS}
    arm |= {"max_speed": 1.0, "max_lead": 0.2, "stop_mode": "hold"}
    judge = Judge(path, rigkit.lowlevel.create_component("sim.arm", arm).model.chain.joint_names, boxes=boxes)
    policy = type("Commands", (RandomCommands,), {"lower": judge.lower, "upper": judge.upper, "size": size})
    for parity, servo in enumerate(({"delay": 0, "lag": 0}, {})):
        inputs = {name: f"policy.{name}" for name in RandomCommands.outputs}
        components = {
            "arm": {"use": "sim.arm", **arm, **servo, "inputs": inputs},
            "policy": {"use": policy, "inputs": {"joints": "arm.joints", "pose": "arm.pose"}},
        }
        rig = rigkit.Rig({"rate": RATE, "duration": DURATION, "components": components})
        samples = []
        rig.listen("arm.joints", samples.append)
        with rig:
            for seed in (seed for seed in seeds if seed % 2 == parity):
                samples.clear()
                rig.reset(seed)
                while rig.step():
                    pass
                yield _judge_motion(judge, np.array(samples), rig.so_far().reason)


def _judge_motion(judge, joints, reason):
    # Between these samples no joint moves by more than 0.02 rad.
    path_length = np.cumsum(np.abs(np.diff(joints, axis=0, prepend=joints[:1])).max(axis=1))
    indices = {*np.unique(path_length // 0.02, return_index=True)[1], len(joints) - 1}
    clearance = min(judge.measure_clearance(joints[index])[0] for index in indices)
    # The last sample follows `halt`, which ends the servo's lag at once.
    peaks = [np.abs(np.diff(joints[:-1], order, axis=0)).max() * RATE**order for order in (1, 2, 3)]
    return Outcome(reason, clearance, judge.measure_limit_margin(joints), max(np.divide(peaks, list(LIMITS.values()))))
