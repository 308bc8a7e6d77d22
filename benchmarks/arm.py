"""The cost of a tick of a 7-joint arm that tracks a moving pose, beside one differential IK step of pink and of mink.

It needs the FR3's URDF under RIGKIT_DATA. Each figure is CPU time, and the best of several interleaved rounds.
"""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import mink
import mujoco
import numpy as np
import pink
import pinocchio

import rigkit
from rigkit import Array

ROUND_COUNT = 7
RATE = 125
TICK_COUNT = 2000
TIP = "fr3_link7"
HOME = [0.0, -0.4, 0.0, -2.3, 0.0, 1.9, 0.8]
OBSTACLES = {"wall": {"box": [0.05, 1, 1], "position": [0.7, 0, 0.5]}}


def create_poses(start: Array) -> list[Array]:
    """Return a pose for each tick, on a circle of 0.1 m radius through `start`, at 0.15 m/s."""
    angles = np.arange(TICK_COUNT + 1) * 1.5 / RATE
    return [start + np.array([0, 0.1 * np.sin(angle), 0.1 * np.cos(angle) - 0.1, 0, 0, 0, 0]) for angle in angles]


def time_rigkit(arm: dict[str, object], poses: list[Array]) -> float:
    remaining_poses = iter(poses)

    class Circle(rigkit.Policy):
        outputs = {"pose": rigkit.Output(rigkit.Pose, frame="base")}

        def act(self) -> Array:
            return next(remaining_poses)

    components = {"circle": {"use": Circle}, "arm": {"use": "sim.arm", **arm, "inputs": {"pose_target": "circle.pose"}}}
    scenario = {"rate": RATE, "components": components, "limits": [{"signal": "arm.pose", "min_z": 0.05}]}
    with rigkit.Rig(scenario) as rig:
        rig.step()
        seconds = time_steps(lambda pose: rig.step(), poses[1:])
        assert rig.phase == "run"
        assert np.linalg.norm(rig["arm.pose"][:3] - poses[-1][:3]) < 0.03
    return seconds


def time_steps(step: Callable[[object], object], targets: list) -> float:
    start = time.process_time()
    for target in targets:
        step(target)
    return (time.process_time() - start) / len(targets)


def time_pink(urdf: Path, poses: list[Array]) -> float:
    model = pinocchio.buildModelFromUrdf(str(urdf))
    configuration = pink.Configuration(model, model.createData(), np.array([*HOME, 0.02, 0.02]))
    task = pink.FrameTask(TIP, position_cost=1.0, orientation_cost=1.0)

    def solve_step(target: pinocchio.SE3) -> None:
        task.set_target(target)
        velocity = pink.solve_ik(configuration, [task], 1 / RATE, solver="daqp", damping=1e-6)
        configuration.integrate_inplace(velocity, 1 / RATE)

    return time_steps(solve_step, [pinocchio.XYZQUATToSE3(pose) for pose in poses])


def time_mink(urdf: Path, poses: list[Array]) -> float:
    configuration = mink.Configuration(mujoco.MjModel.from_xml_path(str(urdf)), np.array([*HOME, 0.02, 0.02]))
    task = mink.FrameTask(TIP, "body", position_cost=1.0, orientation_cost=1.0)

    def solve_step(target: mink.SE3) -> None:
        task.set_target(target)
        configuration.integrate_inplace(mink.solve_ik(configuration, [task], 1 / RATE, "daqp", 1e-6), 1 / RATE)

    return time_steps(solve_step, [mink.SE3(np.array([pose[6], *pose[3:6], *pose[:3]])) for pose in poses])


def rows() -> Iterator[tuple[str, str, str]]:
    if "RIGKIT_DATA" not in os.environ:
        yield "7-joint arm", "not measured: RIGKIT_DATA is not set", ""
        return
    urdf = Path(os.environ["RIGKIT_DATA"], "robots", "franka_fr3", "fr3.urdf")
    arm = {"urdf": str(urdf), "tip_link": TIP, "joints": HOME, "obstacles": OBSTACLES}
    poses = create_poses(rigkit.lowlevel.create_component("sim.arm", arm).model.create_kinematics().compute_pose(HOME))
    rounds = [(time_rigkit(arm, poses), time_pink(urdf, poses), time_mink(urdf, poses)) for _ in range(ROUND_COUNT)]
    own_time, *peer_times = map(min, zip(*rounds, strict=True))
    yield "7-joint arm: rigkit's tick with IK, smoothing, collision checks and guard", f"{own_time * 1e6:.1f} us", ""
    for name, seconds in zip(("pink", "mink"), peer_times, strict=True):
        yield f"7-joint arm: {name}'s IK step", f"{seconds * 1e6:.0f} us", f"{seconds / own_time:.1f} x rigkit's tick"
