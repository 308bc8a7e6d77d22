"""The nodes that the viewer creates for arms."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rigkit
from arm_support import create_scenario
from rigkit.kit import solids
from rigkit.tools.viewer.history import History
from rigkit.tools.viewer.scene import Scene
from robot_files import write_random_mjcf


class RecordingScene:
    """Records the nodes that are added, in place of viser's scene."""

    def __init__(self):
        self.nodes = {}

    def __getattr__(self, method):
        def add_node(name, *_, position=(0, 0, 0), wxyz=(1, 0, 0, 0), **options):
            self.nodes[name] = SimpleNamespace(name=name, method=method, position=position, wxyz=wxyz, **options)
            return self.nodes[name]

        return add_node

    def compute_world_position(self, name):
        position = np.zeros(3)
        while name:
            node = self.nodes[name]
            position = Rotation.from_quat(node.wxyz, scalar_first=True).apply(position) + node.position
            name = name.rpartition("/")[0]
        return position


def draw_scene(manifest, values):
    history = History(manifest)
    history.add_samples((name, 0.0, 0.0, value) for name, value in values.items())
    recorded = RecordingScene()
    Scene(SimpleNamespace(scene=recorded, initial_camera=SimpleNamespace()), history).update_nodes()
    return recorded


def test_each_arm_and_its_pose_are_drawn_at_its_own_base(tmp_path):
    write_random_mjcf(tmp_path / "arm.xml", np.random.default_rng(0))
    bases = {"arm": (1, 0, 0.2, 0, 0, 1, 0), "other": (-2, 1, 0, 0, 0, 0.6, 0.8)}
    obstacles = {"crate": {"box": (0.1, 0.1, 0.1), "position": (0, -1, 0)}}
    scenario = create_scenario({"model": "ur5e", "base_pose": bases["arm"], "obstacles": obstacles}, twist=[0] * 6)
    other = {"mjcf": tmp_path / "arm.xml", "tip_link": "tip", "base_pose": bases["other"], "table": -3}
    scenario["components"]["other"] = {"use": "sim.arm", **other, "inputs": {"twist": "script.twist"}}
    manifest = json.loads(json.dumps(rigkit.Rig(scenario).describe()))
    assert len(json.dumps(manifest["components"]["arm"]["solids"])) < 10_000
    values = {}
    expected_tips = []
    for name, base in bases.items():
        settings = {key: value for key, value in scenario["components"][name].items() if key not in ("use", "inputs")}
        arm = rigkit.lowlevel.create_component("sim.arm", settings).model
        values[f"{name}.joints"] = joints = np.linspace(0.05, 0.15, len(arm.chain.joints))
        values[f"{name}.pose"] = pose = arm.create_kinematics().compute_pose(joints)
        expected_tips.append(Rotation.from_quat(base[3:]).apply(pose[:3]) + base[:3])
        # A marker at the tip shows where the drawn chain ends.
        (solid,) = manifest["components"][name]["solids"]
        solid["shapes"].append((len(solid["segments"]) - 1, "box", (*solid["tip"], 0, 0, 0, 1), (0.01, 0.01, 0.01)))
    scene = draw_scene(manifest, values)
    boxes = [scene.compute_world_position(name) for name, node in scene.nodes.items() if node.method == "add_box"]
    axes = [scene.compute_world_position(name) for name, node in scene.nodes.items() if getattr(node, "visible", False)]
    assert np.array(axes) == pytest.approx(np.array(expected_tips))
    for expected in (*expected_tips, (0, -1, 0)):
        assert np.linalg.norm(np.subtract(boxes, expected), axis=1).min() < 2e-4


def test_chain_of_a_stored_recording_is_drawn_at_its_base_pose():
    manifest = rigkit.Rig(create_scenario({}, twist=[0] * 6)).describe()
    chain = solids.create_chain([(0.3, 0.0, 0.0, 0.0), (0.2, 0.0, 0.0, 0.0)], "joints") | {
        "base_pose": (1, 0, 0, 0, 0, 0, 1)
    }
    manifest["components"]["arm"]["solids"] = [chain]
    scene = draw_scene(manifest, {"arm.joints": np.array([np.pi / 2, 0])})
    last_end = [name for name in scene.nodes if name.endswith("/end")][-1]
    assert scene.compute_world_position(last_end) == pytest.approx((1, 0.5, 0))
