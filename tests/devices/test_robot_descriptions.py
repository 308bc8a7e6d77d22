"""The features and the errors of URDF, SRDF and MJCF files, on small descriptions."""

import os
import random
import re

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rigkit
from rigkit_devices.arm.cell import CellSettings
from rigkit_devices.robot import RobotSettings, load_robot
from rigkit_devices.robot.hulls import transform_points
from rigkit_devices.robot.kinematics import Kinematics
from robot_files import CUBE, LIMIT, MJCF, URDF, format_numbers, load_text, write_stl
from runners import run_cli


@pytest.fixture(autouse=True)
def assert_mujoco_is_silent(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    yield
    assert capfd.readouterr() == ("", "")
    assert not (tmp_path / "MUJOCO_LOG.TXT").exists()


def extend_urdf(text):
    return URDF.replace("</robot>", f"{text}</robot>")


def extend_mjcf(text):
    return MJCF.replace("</mujoco>", f"{text}</mujoco>")


def format_branch(name, parent, joint_type="revolute", collision=""):
    return (
        f'<link name="{name}">{collision}</link><joint name="{name}_joint" type="{joint_type}">'
        f'<parent link="{parent}"/><child link="{name}"/>{LIMIT}</joint>'
    )


def get_mesh_bounds(robot):
    shape = robot.shapes[-1]
    vertices = transform_points(shape.pose, shape.vertices)
    return np.array([vertices.min(axis=0), vertices.max(axis=0)])


CUBE_BOUNDS = pytest.approx(CUBE[[0, -1]], abs=1e-6)
LONG_CHAIN = "".join(format_branch(f"l{index + 1}", f"l{index}" if index else "lower") for index in range(11))
LOOP = '<joint name="tie" type="fixed"><parent link="{}"/><child link="{}"/></joint>'
ENTITIES = '<!DOCTYPE robot [<!ENTITY a {}>]><robot name="&a;"/>'
BAD_DESCRIPTIONS = [
    (URDF.replace("cube.stl", "ball.stl"), 'link "lower", the file "meshes/ball.stl" is missing'),
    (URDF.replace("meshes/cube", "package://other/cube"), 'package "other" to `package_paths`'),
    (URDF.replace("meshes/cube.stl", "https://example.invalid/a.stl"), "nothing is fetched"),
    (URDF.replace("meshes/cube.stl", "arm.urdf"), "arm.urdf has an unsupported format"),
    (URDF.replace('child link="lower"', 'child link="lowr"'), 'unknown link "lowr" as child. Did you mean "lower"'),
    (URDF.replace("0 0 0.3", "0 0 300"), "add up to 300 m, which looks like millimetres"),
    (URDF.replace('cube.stl"', 'cube.stl" scale="1000 1000 1000"'), "measures 40.0 m, which looks like millimetres"),
    (URDF.replace('cube.stl"', 'cube.stl" scale=".001 .001 .001"'), "Remove the scale for millimetres"),
    (URDF.replace("0.1 0.1 0.1", "100 100 100"), "box measures 100.0 m"),
    (
        URDF.replace('"-2" upper="2"', '"-170" upper="170"'),
        '"first" has the limits -170 to 170 rad, which look like deg',
    ),
    (URDF.replace('rpy="0 0 0"', 'rpy="90 0 0"'), "in degrees"),
    (URDF.replace('"-2" upper="2"', '"2" upper="-2"'), "empty range"),
    (URDF.replace(LIMIT, ""), 'revolute joint "first" has no limits'),
    (URDF.replace("continuous", "prismatic"), 'prismatic joint "second" has no limits'),
    (URDF.replace("continuous", "floating"), '"second" is a floating joint'),
    (URDF.replace("continuous", "planar"), '"second" is a planar joint'),
    (URDF.replace("continuous", "continous"), 'Did you mean "continuous"'),
    (URDF.replace("0 0 0.3", "0 0 0,3"), '<origin xyz> of the joint "second" is "0 0 0,3"'),
    (URDF.replace("0 0 0.3", "0 0 nan"), "finite numbers"),
    (URDF.replace('"0 1 0"', '"0 0 0"'), "is zero"),
    (URDF.replace("0 0 0.3", "0 0 ${length}"), "unexpanded xacro"),
    (URDF.replace(LIMIT, f'{LIMIT}<mimic joint="first"/>'), "form a cycle"),
    (URDF.replace(LIMIT, f'{LIMIT}<mimic joint="third"/>'), 'mimics "third"'),
    (URDF.replace("</link>", "", 1), "line 12 of arm.urdf is malformed XML"),
    (extend_urdf('<xacro:include filename="a"/>'), "<xacro:include> on line 12 is unexpanded xacro"),
    (extend_urdf(LOOP.format("foot", "lower")), '"tie" makes a closed loop'),
    (extend_urdf(LOOP.format("lower", "foot")), '"tie" makes a closed loop'),
    (extend_urdf('<link name="spare"/>'), "root links foot, spare"),
    (extend_urdf('<link name="foot"/>'), "defined 2 times"),
    (extend_urdf(LONG_CHAIN), "13 joints"),
    (extend_urdf(format_branch("a", "lower") + format_branch("b", "lower")), "`tip_link` to one of: lower, a, b"),
    (extend_urdf("<a>" * 200 + "</a>" * 200), "nests its elements"),
    (extend_urdf(" " * (8 << 20)), "larger than 8 MiB"),
    (ENTITIES.format('"text"'), 'XML entity "a"'),
    (ENTITIES.format('SYSTEM "meshes/cube.stl"'), 'XML entity "a"'),
    ("<mujoco/>", "Give an MJCF file as `mjcf`"),
    ("", "malformed XML"),
    (MJCF.replace("cube.stl", "cube.obj"), 'the file "cube.obj" is missing'),
    (MJCF.replace('mesh="cube"', 'mesh="ball"'), 'mesh "ball", which is missing'),
    (MJCF.replace('axis="0 1 0"', 'type="ball"'), '"second" is a ball joint'),
    (MJCF.replace('axis="0 1 0"', 'type="slide"'), 'prismatic joint "second" has no limits'),
    (MJCF.replace('"foot">', '"foot"><freejoint/>'), 'If "foot" is the base of the arm'),
    (MJCF.replace('range="-2 2"', 'range="-90 90"'), "look like degrees"),
    (MJCF.replace("0 0 0.3", "0 0 nan"), "finite"),
    (MJCF.replace("0 0 0.3", "0 0 300"), "millimetres"),
    (MJCF.replace('range="', 'rang="'), "MuJoCo rejects it: .*rang"),
    (MJCF.replace('stl"/>', 'stl"><plugin plugin="mujoco.sdf.torus"/></mesh>'), "runs no code"),
    (MJCF.replace("<worldbody>", '<worldbody><replicate count="99999"><site/></replicate>'), "expands to more than"),
    (extend_mjcf('<equality><connect body1="lower" anchor="0 0 0"/></equality>'), '"first" is in a closed loop'),
    (extend_mjcf('<equality><joint joint1="first" joint2="second" polycoef="0 1 1 0 0"/></equality>'), "linear"),
    (extend_mjcf('<include file="arm.xml"/>'), "cycle: arm.xml -> arm.xml"),
    (extend_mjcf('<include file="hand.xml"/>'), '"hand.xml" is missing'),
]


@pytest.mark.parametrize(("text", "message"), BAD_DESCRIPTIONS, ids=[message for _, message in BAD_DESCRIPTIONS])
def test_bad_description_gets_an_error_that_names_the_cause(tmp_path, text, message):
    with pytest.raises(rigkit.InputError, match=rf"^arm\.(urdf|xml): .*{message}"):
        load_text(tmp_path, text)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tip_link": "lowr"}, '`tip_link` names the unknown link "lowr". Did you mean "lower"'),
        ({"base_link": "floor"}, '`base_link` names the unknown link "floor"'),
        ({"base_link": "lower", "tip_link": "upper"}, "moves on a branch"),
        ({"tip_link": "foot"}, "no moving joint"),
        ({"srdf": "absent.srdf"}, "absent.srdf does not exist"),
        ({"srdf": "meshes"}, "not a regular file"),
        ({"kinematics": "arm.urdf"}, "needs the joints shoulder_pan_joint"),
    ],
)
def test_setting_that_does_not_fit_the_description_is_named(tmp_path, settings, message):
    with pytest.raises(rigkit.InputError, match=message):
        load_text(tmp_path, URDF, **settings)


def test_settings_that_exclude_each_other_are_named():
    with pytest.raises(ValueError, match="only one of `urdf` and `dh`"):
        RobotSettings(urdf="arm.urdf", dh=[{}])
    with pytest.raises(rigkit.InputError, match="`tip_link` needs `urdf` or `mjcf`"):
        load_robot(RobotSettings(model="ur3", tip_link="tool0"))
    with pytest.raises(rigkit.InputError, match="needs a UR's `model`"):
        load_robot(RobotSettings(model="so101", kinematics="calibration.yaml"))


@pytest.mark.slow
def test_command_line_reports_a_missing_mesh_without_a_traceback(tmp_path):
    (tmp_path / "arm.urdf").write_text(URDF)
    (tmp_path / "rig.yaml").write_text("components:\n  arm: {use: sim.arm, urdf: arm.urdf}\n")
    result = run_cli("check", "rig.yaml", code=2)
    assert '"meshes/cube.stl" is missing' in " ".join(result.stderr.split())


@pytest.mark.parametrize("text", [URDF, MJCF], ids=["urdf", "mjcf"])
def test_damaged_description_loads_or_gets_an_input_error(tmp_path, text):
    rng = random.Random(0)
    values = list(re.finditer(r'(?<==")[^"]*', text))
    replacements = ["", "0", "-1", "inf", "1e308 1e308 1e308", "0 0 0", "1e-300 0 0", "world", "lower", "é\\/", "1 2"]
    error_count = 0
    for _ in range(60):
        value = rng.choice(values)
        try:
            robot = load_text(tmp_path, text[: value.start()] + rng.choice(replacements) + text[value.end() :])
        except rigkit.InputError:
            error_count += 1
        else:
            assert np.isfinite([segment.origin + segment.axis for segment in robot.chain.segments]).all()
    assert 10 < error_count < 57


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (URDF.replace("\n", "\r\n"), "utf-8-sig"),
        (URDF, "utf-16"),
        (f"\n {URDF}<!-- é -->", "cp1252"),
        (URDF.replace("meshes/cube.stl", r"Meshes\CUBE.STL"), "utf-8"),
        (URDF.replace("meshes/cube.stl", "package://renamed/meshes/cube.stl"), "utf-8"),
        (URDF.replace("meshes/cube.stl", "file://DIRECTORY/meshes/c%75be.stl"), "utf-8"),
        (extend_urdf('<gazebo><sensor:camera file="$(find x)"/></gazebo><transmission/>'), "utf-8"),
        (MJCF, "utf-16"),
        (MJCF.replace("<asset>", '<asset><mesh file="absent.stl"/><texture file="absent.png"/>'), "utf-8"),
        (extend_mjcf('<extension><plugin plugin="absent"/></extension><sensor><plugin/></sensor>'), "utf-8"),
    ],
    ids=range(10),
)
def test_variant_of_a_description_gives_the_same_model(tmp_path, text, encoding):
    robot = load_text(tmp_path, text.replace("DIRECTORY", tmp_path.as_posix()), encoding)
    assert [(joint.name, joint.upper) for joint in robot.chain.joints] == [("first", 2), ("second", np.inf)]
    assert Kinematics(robot.chain).compute_pose([0, 0]) == pytest.approx((0, 0, 0.5, 0, 0, 0, 1))
    assert get_mesh_bounds(robot) == CUBE_BOUNDS


def test_package_is_found_above_the_urdf_or_in_package_paths(tmp_path):
    write_stl(tmp_path / "source/near/part.stl", CUBE)
    write_stl(tmp_path / "share/far/part.stl", CUBE)
    for package, paths in (("near", []), ("far", ["share"]), ("far", ["share/far"])):
        text = URDF.replace("meshes/cube", f"package://{package}/part")
        assert get_mesh_bounds(load_text(tmp_path / "source/arm/urdf", text, package_paths=paths)) == CUBE_BOUNDS


COLLADA = f"""<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema"><asset><unit meter="0.001"/></asset>
<library_geometries><geometry id="g"><mesh><source id="s">
<float_array id="a">{format_numbers(500 * (CUBE - CUBE.mean(axis=0)))}</float_array>
<technique_common><accessor source="#a" stride="3"/></technique_common></source>
<vertices><input semantic="POSITION" source="#s"/></vertices></mesh></geometry></library_geometries>
<library_visual_scenes><visual_scene id="v"><node><rotate>0 0 1 90</rotate><translate>0 -10 0</translate>
<node><matrix>2 0 0 0 0 2 0 0 0 0 2 100 0 0 0 1</matrix><instance_geometry url="#g"/></node></node>
</visual_scene></library_visual_scenes><scene><instance_visual_scene url="#v"/></scene></COLLADA>"""
TEXT_MESHES = {
    "a.stl": "solid a\r\n" + "".join(f" vertex {format_numbers(row)}\r\n" for row in CUBE) + "endsolid a",
    "a.obj": "".join(f"v {format_numbers(row)}\nvn 0 0 1\n" for row in CUBE),
    "a.dae": COLLADA,
}


@pytest.mark.parametrize("name", TEXT_MESHES)
def test_text_mesh_is_read_unless_it_is_damaged(tmp_path, name):
    (tmp_path / name).write_text(TEXT_MESHES[name])
    assert get_mesh_bounds(load_text(tmp_path, URDF.replace("meshes/cube.stl", name))) == CUBE_BOUNDS
    (tmp_path / name).write_text(TEXT_MESHES[name].replace(".", ",", 3))
    with pytest.raises(rigkit.InputError, match=f"the mesh {name} cannot be read"):
        load_text(tmp_path, URDF.replace("meshes/cube.stl", name))


def test_flat_mesh_gets_a_thickness(tmp_path):
    (tmp_path / "a.obj").write_text("v 0 0 0\nv 0.1 0 0\nv 0 0.1 0\n")
    bounds = get_mesh_bounds(load_text(tmp_path, URDF.replace("meshes/cube.stl", "a.obj")))
    assert bounds == pytest.approx(np.array([(0, 0, 0), (0.1, 0.1, 0)]), abs=1e-4)


def test_mjcf_references_anchors_and_equalities_agree_with_mujoco(tmp_path):
    text = """<mujoco><asset>
    <mesh name="m" file="meshes/cube.stl" scale="1 2 3" refpos=".1 0 .05" refquat="1 1 0 0"/></asset>
    <worldbody><body pos="0 .1 .2" euler="10 20 30">
      <joint name="a" pos=".1 0 0" ref="20" range="-90 120"/><joint name="b" axis="1 0 0" pos="0 .1 0"/>
      <geom size=".01"/><body pos=".2 0 0">
        <joint name="c" type="slide" axis="0 1 1" ref=".05" range="-.1 .1"/><geom name="g" type="mesh" mesh="m"/>
        <site name="tcp" pos="0 0 .1" euler="0 40 0"/></body></body></worldbody>
    <equality><joint joint1="c" joint2="a" polycoef=".01 .1 0 0 0"/></equality></mujoco>"""
    robot = load_text(tmp_path, text)
    assert robot.chain.joint_names == ("a", "b")
    assert robot.chain.joints[0].upper == pytest.approx(np.radians(20) + 0.4)
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "arm.xml"))
    data = mujoco.MjData(model)
    data.qpos = (0.7, -1.1, 0.06 + 0.1 * (0.7 - np.radians(20)))
    mujoco.mj_forward(model, data)
    assert data.efc_pos[0] == pytest.approx(0)
    pose = Kinematics(robot.chain).compute_pose(data.qpos[:2])
    assert pose[:3] == pytest.approx(data.site_xpos[0], abs=1e-9)
    assert Rotation.from_quat(pose[3:]).as_matrix().ravel() == pytest.approx(data.site_xmat[0], abs=1e-9)
    vertices = Rotation.from_quat(model.geom("g").quat, scalar_first=True).apply(model.mesh_vert) + model.geom("g").pos
    assert get_mesh_bounds(robot) == pytest.approx(np.array([vertices.min(axis=0), vertices.max(axis=0)]), abs=1e-6)


def test_floating_base_works_once_it_is_the_base_link(tmp_path):
    text = MJCF.replace('"foot">', '"foot" pos="1 2 3"><freejoint/>')
    robot = load_text(tmp_path, text, base_link="foot")
    assert Kinematics(robot.chain).compute_pose([0, 0])[:3] == pytest.approx((0, 0, 0.5))
    assert [(shape.link, shape.segment_index) for shape in robot.shapes] == [("foot", -1), ("lower", 1)]


def test_pair_is_excluded_by_the_description_or_by_a_permanent_overlap(tmp_path):
    pair = {frozenset(("foot", "lower"))}
    assert not load_text(tmp_path, URDF).excluded_pairs
    assert not load_text(tmp_path, URDF.replace("0.1 0.1 0.1", "1 1 1")).excluded_pairs
    assert load_text(tmp_path, URDF.replace("0.1 0.1 0.1", "1 1 1.3")).excluded_pairs == pair
    assert load_text(tmp_path, MJCF.replace('"box"', '"box" contype="2" conaffinity="2"')).excluded_pairs == pair
    exclusion = '<contact><exclude body1="foot" body2="lower"/></contact>'
    assert load_text(tmp_path, extend_mjcf(exclusion)).excluded_pairs == pair
    (tmp_path / "arm.srdf").write_text('<robot><disable_collisions link1="lower" link2="foot"/></robot>')
    assert load_text(tmp_path, URDF).excluded_pairs == pair
    (tmp_path / "arm.srdf").write_text('<robot><disable_collisions link1="elbow" link2="foot"/></robot>')
    with pytest.raises(rigkit.InputError, match='another robot: it names the unknown link "elbow"'):
        load_text(tmp_path, URDF)


def test_model_is_cached_until_one_of_its_files_changes(tmp_path):
    robot = load_text(tmp_path, URDF)
    settings = CellSettings.model_validate_json(CellSettings(urdf="arm.urdf", table=0.3).model_dump_json())
    assert load_robot(settings) is robot
    write_stl(tmp_path / "meshes/cube.stl", 2 * CUBE)
    os.utime(tmp_path / "meshes/cube.stl", (0, 0))
    assert get_mesh_bounds(load_robot(settings)) / 2 == CUBE_BOUNDS
    (tmp_path / "arm.srdf").write_text('<robot><disable_collisions link1="lower" link2="foot"/></robot>')
    assert load_robot(settings).excluded_pairs
