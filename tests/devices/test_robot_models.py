"""Robot models against Pinocchio and coal: the makers' descriptions, generated chains and the built-in models."""

import functools
import pickle
from math import pi
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

import rigkit
from pinocchio_support import Judge
from rigkit_devices.arm.collision import MAX_DISTANCE, CollisionChecker
from rigkit_devices.robot import RobotSettings, load_robot
from rigkit_devices.robot.kinematics import Kinematics
from rigkit_devices.robot.universal_robots import JOINT_NAMES, UR_MODELS
from robot_files import format_numbers, get_file_settings, write_random_mjcf, write_random_urdf

SO101_URDF = "robotstudio_so101/so101_new_calib.urdf"
MEASURED_URS = ("ur3", "ur3e", "ur5e", "ur10e")
# The joint count, the tip, and the joint outside the chain with its range.
DESCRIPTIONS = {
    **{f"ur/{model}.urdf": (6, "tool0", None) for model in MEASURED_URS},
    "franka_fr3/fr3.urdf": (7, "fr3_hand_tcp", ("fr3_finger_joint1", 0, 0.04)),
    "kuka_iiwa_14/iiwa14.xml": (7, "attachment_site", None),
    "robotstudio_so101/so101.xml": (5, "gripperframe", ("gripper", -0.174533, 1.7453292)),
    SO101_URDF: (5, "gripper_frame_link", ("gripper", -0.174533, 1.74533)),
}
create_judge = functools.cache(Judge)


def create_arm(settings):
    return rigkit.lowlevel.create_component("sim.arm", settings).model


def sample_joints(chain, count, seed=0):
    limits = np.clip([(joint.lower, joint.upper) for joint in chain.joints], -2 * pi, 2 * pi)
    return np.random.default_rng(seed).uniform(*limits.T, (count, len(limits)))


def compute_transform(kinematics, joints):
    return convert_pose(kinematics.compute_pose(joints))


def assert_kinematics_agree(chain, judge, tolerance=1e-9):
    kinematics = Kinematics(chain)
    for joints in sample_joints(chain, 20):
        assert np.abs(compute_transform(kinematics, joints) - judge.compute_transform(joints)).max() < tolerance
        assert np.abs(kinematics.compute_jacobian(joints) - judge.compute_jacobian(joints)).max() < tolerance


def measure_distances(checker, joints):
    return {frozenset(pair): value for pair, value in checker.measure_distances(joints).items() if "tool" not in pair}


def measure_least_distances(judge, joints, other_joint):
    """Return the judge's distances, each the least over the range of `other_joint`. An overlap counts as zero."""
    rows = []
    for position in np.linspace(*other_joint[1:], 13) if other_joint else [None]:
        judge.other_joints = {other_joint[0]: position} if other_joint else {}
        rows.append(judge.measure_distances(joints))
    return {pair: np.clip(min(row[pair] for row in rows), 0, MAX_DISTANCE) for pair in rows[0]}


def assert_distances_agree(arm, judge, other_joint=None):
    checker = CollisionChecker(arm)
    for joints in sample_joints(arm.chain, 5 if other_joint else 12):
        actual = {pair: max(value, 0) for pair, value in measure_distances(checker, joints).items()}
        expected = measure_least_distances(judge, joints, other_joint)
        assert actual == pytest.approx({pair: expected[pair] for pair in actual}, abs=0.001)
        # A link that only turns about the vertical cannot approach the table, and is not checked against it.
        for pair in expected.keys() - actual.keys():
            assert "table" in pair
            assert judge.measure_distances(np.zeros_like(joints))[pair] == pytest.approx(expected[pair], abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_makers_description_agrees_with_pinocchio_and_coal(data, name):
    joint_count, tip_link, other_joint = DESCRIPTIONS[name]
    path = data / "robots" / name
    arm = create_arm(get_file_settings(path))
    judge = create_judge(path, arm.chain.joint_names, tip_link=tip_link)
    assert len(arm.chain.joints) == joint_count
    assert [joint.lower for joint in arm.chain.joints] == pytest.approx(judge.lower)
    assert [joint.upper for joint in arm.chain.joints] == pytest.approx(judge.upper)
    if path.suffix == ".urdf":
        assert [joint.max_speed for joint in arm.chain.joints] == pytest.approx(judge.max_speeds)
    assert_kinematics_agree(arm.chain, judge)
    assert_distances_agree(arm, judge, other_joint)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("name", "write_file"), [("a.urdf", write_random_urdf), ("a.xml", write_random_mjcf)])
def test_generated_chain_agrees_with_pinocchio_and_coal(tmp_path, name, write_file, seed):
    write_file(path := tmp_path / name, np.random.default_rng(seed))
    obstacles = {"crate": {"box": (0.1, 0.2, 0.3), "position": (0.3, 0.1, 0.0)}}
    arm = create_arm(get_file_settings(path) | {"tip_link": "tip", "obstacles": obstacles, "table": -0.3})
    boxes = {"crate": tuple(obstacles["crate"].values())}
    judge = Judge(path, arm.chain.joint_names, tip_link="tip", boxes=boxes, table=-0.3)
    assert_kinematics_agree(arm.chain, judge)
    assert_distances_agree(arm, judge)


@pytest.mark.parametrize(
    ("scene", "robot"),
    [("kuka_iiwa_14/scene.xml", "iiwa14.xml"), ("robotstudio_so101/scene_box.xml", "so101.xml")],
)
def test_scene_has_the_robot_without_its_floor_and_free_objects(data, scene, robot):
    path = data / "robots" / scene
    actual, expected = (load_robot(RobotSettings(mjcf=file)) for file in (path, path.with_name(robot)))
    assert actual.chain == expected.chain
    assert [shape.link for shape in actual.shapes] == [shape.link for shape in expected.shapes]


def test_home_comes_from_the_srdf_or_the_key(data):
    fr3 = load_robot(RobotSettings(urdf=data / "robots/franka_fr3/fr3.urdf"))
    assert fr3.home == pytest.approx(np.radians([0, -45, 0, -135, 0, 90, 45]))
    iiwa = load_robot(RobotSettings(mjcf=data / "robots/kuka_iiwa_14/scene.xml"))
    assert iiwa.home == (0, 0.785398, 0, -1.5708, 0, 0, 0)


def test_gripper_linkage_is_a_closed_loop_unless_it_is_outside_the_chain(data, tmp_path):
    gripper = data / "robots/robotiq_2f85/2f85.xml"
    with pytest.raises(rigkit.InputError, match="closed loop"):
        load_robot(RobotSettings(mjcf=gripper, tip_link="right_pad"))
    (tmp_path / "arm.xml").write_text(
        f'<mujoco><asset><model name="gripper" file="{gripper}"/></asset><worldbody><body><joint name="turn"/>'
        '<attach model="gripper" body="base_mount" prefix="2f85/"/></body></worldbody></mujoco>'
    )
    robot = load_robot(RobotSettings(mjcf=tmp_path / "arm.xml"))
    assert robot.chain.joint_names == ("turn",)
    assert robot.chain.flange[2] == pytest.approx(0.156, abs=0.001)
    assert {"2f85/base", "2f85/left_pad", "2f85/right_coupler"} <= {shape.link for shape in robot.shapes}


@pytest.mark.slow
@pytest.mark.parametrize("model", [*MEASURED_URS, "so101"])
def test_built_in_model_has_the_makers_kinematics_and_encloses_its_meshes(data, model):
    name = SO101_URDF if model == "so101" else f"ur/{model}.urdf"
    _, tip_link, other_joint = DESCRIPTIONS[name]
    arm = create_arm({"model": model})
    if model == "so101":
        judge = create_judge(data / "robots" / name, arm.chain.joint_names, tip_link=tip_link)
    else:
        judge = Judge(data / "robots" / name, JOINT_NAMES, tip_link=tip_link, base_link="base")
    # The SO-101's URDF rounds its right angles to four decimals.
    assert_kinematics_agree(arm.chain, judge, 3e-5 if other_joint else 1e-9)
    shapes = arm.load_robot().shapes
    for position in np.linspace(*other_joint[1:], 5) if other_joint else [None]:
        judge.other_joints = {other_joint[0]: position} if other_joint else {}
        for segment_index, points in judge.list_mesh_points(np.zeros(len(arm.chain.joints))):
            origin = np.eye(4)
            for segment in arm.chain.segments[: segment_index + 1]:
                origin = origin @ convert_pose(segment.origin)
            heights = [
                measure_heights(shape, origin, points) for shape in shapes if shape.segment_index == segment_index
            ]
            assert np.min(heights, axis=0).max() <= 0


def convert_pose(pose):
    return np.vstack([np.column_stack([Rotation.from_quat(pose[3:]).as_matrix(), pose[:3]]), (0, 0, 0, 1)])


def measure_heights(shape, origin, points):
    """Return how far each of `points` is outside the faces of the box or mesh `shape`, whose segment is at `origin`."""
    transform = origin @ convert_pose(shape.pose)
    points = (points - transform[:3, 3]) @ transform[:3, :3]
    if shape.type == "box":
        return (np.abs(points) - shape.size).max(axis=1)
    planes = ConvexHull(shape.vertices).equations
    return (points @ planes[:, :3].T + planes[:, 3]).max(axis=1)


@pytest.mark.parametrize("model", MEASURED_URS)
def test_built_in_ur_allows_what_the_makers_hulls_allow_with_room(data, model):
    judge = create_judge(data / f"robots/ur/{model}.urdf", JOINT_NAMES, tip_link="tool0")
    arm = create_arm({"model": model})
    checker = CollisionChecker(arm)
    margin = arm.settings.collision_margin
    for joints in sample_joints(arm.chain, 100):
        actual = measure_distances(checker, joints)
        assert actual[frozenset(("wrist_1_link", "wrist_3_link"))] > margin
        for pair, distance in judge.measure_distances(joints).items():
            names = frozenset(name.removesuffix("_inertia") for name in pair)
            if distance > 0.025 and names != {"shoulder_link", "table"}:
                assert actual[names] > margin, pair


@pytest.mark.parametrize("model", [*UR_MODELS, "so101"])
def test_built_in_model_is_clear_of_itself_in_ordinary_poses(model):
    arm = create_arm({"model": model})
    checker = CollisionChecker(arm)
    ur_poses = np.random.default_rng(0).uniform((0, -150, 30, -130, -120, -180), (0, 15, 110, -50, -60, 180), (10, 6))
    for joints in [arm.load_robot().home] if model == "so101" else np.radians(ur_poses):
        assert min(value for pair, value in measure_distances(checker, joints).items() if "table" not in pair) > 0.008
    assert {shape.segment_index for shape in arm.load_robot().shapes} == set(range(-1, len(joints)))


def write_calibration(data, directory, rng):
    """Write a perturbed calibration of the UR3e, and a URDF that has it built in. Returns both paths."""
    urdf = ElementTree.parse(data / "robots/ur/ur3e.urdf")
    for link in urdf.findall("link"):
        link[:] = []
    lines = ["kinematics:"]
    for name, joint_name in zip(
        ("shoulder", "upper_arm", "forearm", "wrist_1", "wrist_2", "wrist_3"), JOINT_NAMES, strict=True
    ):
        origin = urdf.find(f"joint[@name='{joint_name}']/origin")
        values = np.array(f"{origin.get('xyz')} {origin.get('rpy')}".split(), float) + rng.uniform(-0.002, 0.002, 6)
        origin.attrib = {"xyz": format_numbers(values[:3]), "rpy": format_numbers(values[3:])}
        keys = ("x", "y", "z", "roll", "pitch", "yaw")
        lines += [f"  {name}:", *(f"    {key}: {value}" for key, value in zip(keys, values, strict=True))]
    (directory / "calibration.yaml").write_text("\r\n".join(lines), "utf-8-sig")
    urdf.write(directory / "calibrated.urdf")
    return directory / "calibration.yaml", directory / "calibrated.urdf"


def test_factory_calibration_gives_the_kinematics_of_a_calibrated_urdf(data, tmp_path):
    calibration, urdf = write_calibration(data, tmp_path, np.random.default_rng(0))
    judge = Judge(urdf, JOINT_NAMES, tip_link="tool0", base_link="base")
    for settings in ({"model": "ur3e"}, {"urdf": data / "robots/ur/ur3e.urdf", "base_link": "base"}):
        assert_kinematics_agree(load_robot(RobotSettings(**settings, kinematics=calibration)).chain, judge)
    with pytest.raises(rigkit.InputError, match=r"wrist_1 in calibration\.yaml is .* another model"):
        load_robot(RobotSettings(model="ur3", kinematics=calibration))


@pytest.mark.parametrize("model", MEASURED_URS)
def test_default_calibration_is_the_nominal_geometry(data, model):
    path = data / f"robots/ur/config/{model}/default_kinematics.yaml"
    nominal, calibrated = (
        Kinematics(load_robot(RobotSettings(model=model, kinematics=file)).chain) for file in (None, path)
    )
    for joints in sample_joints(nominal.chain, 5):
        assert compute_transform(calibrated, joints) == pytest.approx(compute_transform(nominal, joints), abs=1e-8)


def test_prismatic_dh_row_adds_to_the_link_offset():
    rows = [
        {"a": 0.3, "alpha": pi / 2},
        {"type": "prismatic", "a": 0.1, "d": 0.05, "offset": pi / 2, "lower": 0, "upper": 0.4},
    ]
    chain = load_robot(RobotSettings(dh=rows)).chain
    assert [joint.unit for joint in chain.joints] == ["rad", "m"]
    assert Kinematics(chain).compute_pose([pi / 2, 0.2])[:3] == pytest.approx((0.25, 0.3, 0.1))
    with pytest.raises(ValueError, match="needs `lower` and `upper`"):
        RobotSettings(dh=[{"type": "prismatic"}])


def test_model_survives_pickling():
    robot = load_robot(RobotSettings(model="SO101"))
    restored = pickle.loads(pickle.dumps(robot))
    assert (restored.chain, restored.home, len(restored.shapes)) == (robot.chain, robot.home, len(robot.shapes))
