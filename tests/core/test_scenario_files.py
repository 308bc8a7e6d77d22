"""Parsing, merging and compiling scenarios."""

import contextlib
import json
import re
from pathlib import Path

import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fake_components
import rigkit
from fake_components import make_chain_scenario
from runners import get_compile_errors, run_cli

HOLD_SCENARIO = """\
version: 1
rate: 125
duration: 8
components:
  patient: {use: sim.patient, stiffness: 1500}
  wrist:   {use: sim.force_torque, world: patient, rate: 100}
  arm:     {use: sim.arm, world: patient, inputs: {twist: control.twist}}
  contact: {use: payload, mass: 0.35, inputs: {wrench: wrist.wrench, pose: arm.pose}}
  control: {use: admittance, force: 10, inputs: {wrench: contact.wrench, pose: arm.pose}}
limits:
  - {signal: contact.wrench, force: 15}
profiles:
  hardware:
    patient: null
    arm: {use: not-installed, host: "${NOT_SET}"}
"""


def write_file(text, name="scan.yaml"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def get_setting(plan, name):
    component, _, key = name.partition(".")
    return getattr(plan.parts[component].component.settings, key)


def test_five_components_hold_ten_newtons():
    with rigkit.Rig(rigkit.load(write_file(HOLD_SCENARIO))) as rig:
        while rig.now < 7.9:
            rig.step()
        assert rig["patient.wrench"][2] == pytest.approx(-10, abs=0.3)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("stiffness", "stifness", 'scan.yaml:5: sim.patient has no setting "stifness". Did you mean "stiffness"?'),
        ("stiffness", "Stiffness", 'Did you mean "stiffness"?'),
        (
            "1500",
            "1.5",
            "scan.yaml:5: patient.stiffness is 1.5: it should be greater than or equal to 50.\n  The stiffness",
        ),
        ("1500", ".nan", "scan.yaml:5: patient.stiffness is nan: it should be a finite number."),
        ("1500", "yes", "scan.yaml:5: patient.stiffness is 'yes'"),
        ("0.35", "0,35", "Write decimals with a point"),
        ("stiffness: 1500", "breathing: {dept: 1}", 'no setting "breathing.dept". Did you mean "depth"?'),
        ("stiffness: 1500", "breathing: 0.02", "patient.breathing is 0.02: it should be a mapping with keys"),
        ("stiffness: 1500", "drift: [0, 0]", "scan.yaml:5: patient.drift: it has too few values."),
        ("stiffness: 1500", "breathing: {file: no.csv}", "no.csv: No such file"),
        ("sim.arm,", "sim.arm, max_speed: 30,", "scan.yaml:7: arm.max_speed is 30: it should be less than"),
        ("sim.arm", "sim.amr", 'scan.yaml:7: There is no component "sim.amr". Did you mean "sim.arm"?'),
        ("use: sim.arm", "use: 'os:system'", 'There is no component "os:system"'),
        ("use: sim.arm,", "", 'scan.yaml:7: The component "arm" needs a `use`'),
        ("rate: 100", "rate: 500", "scan.yaml:6: wrist.rate is 500 Hz, above the loop's 125 Hz."),
        ("rate: 125", "rate: 0", "scan.yaml:2: rate is 0: it should be greater"),
        ("duration", "durations", 'scan.yaml:3: A scenario has no key "durations". Did you mean "duration"?'),
        ("version: 1", "version: 2", "scan.yaml:1: version is 2: it should be 1."),
        ("twist: control.twist", "", "arm.inputs.twist is not wired. It takes the type twist.\n  These would fit: con"),
        ("twist: control.twist", "twist: control.twsit", 'Did you mean "control.twist"?'),
        ("twist: control.twist", "twist: arm.pose", "expects the type twist, but arm.pose has the type pose."),
        (
            "wrench: contact.wrench",
            "wrench: wrist.wrench",
            'scan.yaml:9: control.inputs.wrench expects frame "tool", but wrist.wrench is in frame "sensor".\n'
            "  Pass it through a `payload` component first.",
        ),
        ("wrench: contact.wrench", "wrench: patient.wrench", "wired to patient.wrench, which is true state."),
        ("admittance,", "admittance, world: patient,", "admittance is not a simulated device"),
        ("world: patient, rate", "world: patent, rate", 'Did you mean "patient"?'),
        ("  - {signal: contact.wrench, force: 15}", "", "scan.yaml:9: control controls force, and no limit watches"),
        ("force: 15", "torque: 1", "control controls force, and no limit watches it."),
        ("force: 15", "force: 15000", "scan.yaml:11: limit: a force of 15000 N is above 5000."),
        ("force: 15", "force: .inf", "force must be a number of N"),
        ("signal: contact", "signal: patient", "patient.wrench is true state. Watch a sensor's signal."),
        ("duration: 8", "duration: 8\nrate: 50", 'scan.yaml:4: "rate" is given twice; first at scan.yaml:2.'),
        ("  wrist:", "\twrist:", "scan.yaml:6: not valid YAML"),
        ("1500", "!!python/object/apply:os.getcwd []", "A scenario holds only data."),
    ],
)
def test_error_is_reported_with_its_line_and_likely_fix(old, new, expected):
    assert old in HOLD_SCENARIO
    assert expected in get_compile_errors(write_file(HOLD_SCENARIO.replace(old, new, 1)))


@pytest.mark.slow
def test_check_reports_every_error_together():
    text = (
        HOLD_SCENARIO.replace("stiffness", "stifness").replace("rate: 100", "rate: 900").replace("control.twist", "x.y")
    )
    errors = run_cli("check", write_file(text), code=2).stderr
    assert [line.split(":")[1] for line in errors.splitlines()] == ["5", "6", "7"]


def test_cycle_is_reported_with_its_fix():
    scenario = make_chain_scenario()
    scenario["components"]["other"] = {"use": fake_components.Sum, "inputs": {"a": "sum.out"}}
    scenario["components"]["sum"]["inputs"]["b"] = "other.out"
    assert "cycle: sum -> other -> sum" in get_compile_errors(scenario)
    assert "delayed: true" in get_compile_errors(scenario)


def test_true_state_cannot_reach_a_policy_through_an_analyzer():
    components = {"slow": {"use": fake_components.Slow, "inputs": {"value": "patient.tilt"}}}
    components["sum"] = {"use": fake_components.Sum, "inputs": {"a": "slow.double"}}
    assert "slow.double, which is true state" in get_compile_errors(
        {"extends": "ultrasound-scan", "components": components}
    )


def test_units_and_delivery_of_ports_must_match():
    assert "would never go stale" in get_compile_errors(make_chain_scenario({"event": True}))
    settings = {"clock": {"use": fake_components.Clock}, "metrics.inputs.tilt": "clock.out"}
    assert 'expects the unit "rad", but clock.out has the unit "s"' in get_compile_errors(
        "ultrasound-scan", settings=settings
    )


def test_extends_profiles_and_set_apply_in_that_order():
    write_file(HOLD_SCENARIO + "  soft: {patient: {stiffness: 500, damping: 5}}\n", "base/scan.yaml")
    child = write_file("""
extends: base/scan.yaml
components: {patient: {friction: 0.1, stiffness: 900}}
profiles:
  soft: {patient: {damping: 6}}
  firm: {patient: {stiffness: 3000}}
""")

    def load_patient_settings(**options):
        plan = rigkit.load(child, **options)
        return [get_setting(plan, f"patient.{key}") for key in ("stiffness", "damping", "friction")]

    assert load_patient_settings() == [900, 10, 0.1]
    assert load_patient_settings(profiles=["firm", "soft"]) == [500, 6, 0.1]
    assert load_patient_settings(profiles=["soft", "firm"]) == [3000, 6, 0.1]
    assert load_patient_settings(profiles=["firm"], settings=["patient.stiffness=1e3"]) == [1000, 10, 0.1]
    assert rigkit.load(child).limits[0].bound == 15


def test_every_shipped_profile_compiles_and_one_that_cannot_is_removed():
    paths = {"ct-lesions": "scans.path", "nao-digits": "pictures.folder", "obstacle-location": "array.path"}
    PIL.Image.new("L", (8, 8)).save("a.png")
    for name in rigkit.installed().scenarios.claims:
        profile_names = re.search(r"Choose from: (.*)\.", get_compile_errors(name, profiles=["?"]))[1].split(", ")
        for profile in profile_names:
            if profile in ("fr3", "iiwa14"):
                continue  # They need the makers' files, and run in test_arm_waypoints.py.
            settings = {paths[name]: "a.png"} if profile in ("files", "folder") else {}
            profiles = [*{"e-series": ["hardware"], "so101-hardware": ["so101"]}.get(profile, []), profile]
            assert rigkit.load(name, profiles=profiles, settings=settings, emulate=True).parts
    assert 'no profile "no-images"' in get_compile_errors("ultrasound-guided", profiles=["no-images"])


def test_new_use_drops_the_settings_and_keeps_the_wiring():
    plan = rigkit.load(
        make_chain_scenario(sink={"event": False}),
        settings={"sink.use": fake_components.Heater, "sink.inputs": {"value": None, "power": "sum.out"}},
    )
    assert plan.resolved["components"]["sink"] == {"use": "Heater", "inputs": {"power": "sum.out"}}
    plan = rigkit.load("ultrasound-scan", settings=["align.use=sweep", "control.inputs.desired=null"])
    assert plan.resolved["components"]["align"] == {
        "use": "sweep",
        "inputs": {"wrench": "contact.wrench", "pose": "arm.pose"},
    }


def test_set_reaches_into_a_nested_setting_and_keeps_its_siblings():
    plan = rigkit.load("ultrasound-scan", settings=["patient.breathing.per_minute=9", "rate=250"])
    assert get_setting(plan, "patient.breathing").model_dump(exclude_unset=True) == {"depth": 0.02, "per_minute": 9}
    assert plan.rate == 250


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            {"settings": ["contact=null"]},
            'limit: "contact.wrench" no longer exists: contact is removed at --set contact.',
        ),
        ({"settings": ["patient=null"]}, "camera is simulated in patient, which is removed"),
        ({"settings": ["pateint.stiffness=1"]}, 'Did you mean "patient"?'),
        ({"settings": ["patient.stiffness"]}, "expected NAME=VALUE"),
        ({"settings": ["patient.stiffness=1500,5"]}, "Write decimals with a point"),
        ({"settings": ["patient.drift=[0,"]}, "--set patient.drift: not valid YAML"),
        ({"settings": ["camera.width=9"], "profiles": ["no-images"]}, '"camera" was removed at'),
        ({"profiles": ["no_images"]}, 'Did you mean "no-images"?'),
        ({"duration": -1}, "--duration: duration is -1"),
    ],
)
def test_bad_override_is_refused(options, expected):
    assert expected in get_compile_errors("ultrasound-scan", **options)


def test_inherited_limit_cannot_be_loosened():
    plan = rigkit.load({"extends": "ultrasound-scan", "limits": [{"signal": "contact.wrench", "force": 30}]})
    assert [limit.bound for limit in plan.limits] == [15, 30]
    assert "has no effect" in plan.warnings[0]


def test_paths_are_relative_to_where_they_were_written():
    trace = "time,z\n0,0\n1,0.01\n2,0\n"
    base_trace = write_file(trace, "研究 a/trace.csv")
    local_trace = write_file(trace, "trace.csv")
    write_file(HOLD_SCENARIO.replace("stiffness: 1500", "breathing: {file: trace.csv}"), "研究 a/base.yaml")
    child = write_file("extends: ../研究 a/base.yaml", "b/scan.yaml")
    for settings, expected in (
        (["patient.breathing.unit=m"], base_trace),
        (["patient.breathing.file=trace.csv"], local_trace),
    ):
        assert get_setting(rigkit.load(child, settings=settings), "patient.breathing").file.samefile(expected)


def test_saved_scenario_repeats_the_run_from_another_directory(monkeypatch):
    write_file("time,z\n0,0\n1,0.01\n2,0\n", "trace.csv")
    options = {"seed": 5, "duration": 8, "profiles": ["no-images"], "settings": ["patient.breathing={file: trace.csv}"]}
    summary = rigkit.run("ultrasound-scan", **options, record=False, out="a/run")
    assert summary.status == "completed"
    monkeypatch.chdir("a")
    assert rigkit.run("run/scenario.yaml", record=False).metrics == summary.metrics


@pytest.mark.slow
def test_init_copies_a_scenario_and_never_overwrites():
    assert "ultrasound-scan" in run_cli("scenarios").stdout
    run_cli("init", "ultrasound-scan")
    assert "compiles" in run_cli("check", "ultrasound-scan.yaml").stdout
    write_file("mine", "ultrasound-scan.yaml")
    run_cli("init", "ultrasound-scan", code=2)
    assert Path("ultrasound-scan.yaml").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("refuse", [False, True])
@pytest.mark.parametrize("password", ['"${PASSWORD}"', '"p@ss:w/rd#?%+ &1"'])
def test_secrets_appear_in_no_output_and_no_file(password, refuse):
    env = fake_components.install_plugin("site") | {"PASSWORD": "p@ss:w/rd#?%+ &1", "HOST": "lab-7.invalid"}
    write_file(f"""
duration: 0.2
components:
  clock: {{use: toy.clock}}
  talker: {{use: toy.talker, words: "to ${{PASSWORD}}"}}
  heater: {{use: toy.heater, host: "${{HOST}}", password: {password}, refuse: {refuse}, inputs: {{power: clock.out}}}}
""")
    result = run_cli("run", "scan.yaml", "--yes", "--json", "--out", "run", env=env, code=3 if refuse else 0)
    assert "@${HOST}" in "".join(json.loads(result.stdout)["warnings"])
    assert "${HOST}" in Path("run/scenario.yaml").read_text()
    assert rigkit.Recording("run")["talker.words"].values == []
    assert refuse or "talker.words gave samples that hold a password" in result.stderr
    all_output = result.stdout + result.stderr + "".join(path.read_text("latin-1") for path in Path("run").iterdir())
    assert "w/rd" not in all_output
    assert "lab-7" not in all_output


def test_variable_fills_a_number_and_is_not_shown_when_it_is_wrong(monkeypatch):
    scenario = write_file(HOLD_SCENARIO.replace("1500", '"${K}"'))
    assert "scan.yaml:5: The environment variable K is not set." in get_compile_errors(scenario)
    monkeypatch.setenv("K", "hunter2")
    assert "hunter2" not in get_compile_errors(scenario)
    monkeypatch.setenv("K", "700")
    assert get_setting(rigkit.load(scenario), "patient.stiffness") == 700


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#" * 300_000, "limit of 256 KB"),
        ("a: " + "[" * 50_000, "limit of 32 levels"),
        ("a: &a [*a]", "limit of 32 levels"),
        ("\n".join(["a0: &a0 [1]"] + [f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]" for i in range(20)]), "100,000 values"),
        ("extends: scan.yaml", "extending itself"),
        ("", "a scenario is a mapping"),
    ],
    ids=["size", "depth", "recursion", "aliases", "extends", "empty"],
)
def test_input_past_a_limit_is_refused(text, expected):
    assert expected in get_compile_errors(write_file(text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_scenario_saved_by_windows_is_the_same_scenario(encoding):
    Path("windows.yaml").write_bytes(HOLD_SCENARIO.replace("\n", "\r\n").encode(encoding))
    assert rigkit.load("windows.yaml").resolved == rigkit.load(write_file(HOLD_SCENARIO)).resolved


def test_anchors_and_merge_keys_work():
    text = HOLD_SCENARIO.replace("wrist:   {", "wrist: &w {").replace(
        "  arm: ", "  second: {<<: *w, rate: 50}\n  arm: ", 1
    )
    assert rigkit.load(write_file(text)).resolved["components"]["second"] == {
        "use": "sim.force_torque",
        "rate": 50,
        "world": "patient",
    }


ARBITRARY_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "arm", "arm.pose", "${X", "sim.arm"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["use", "signal", "force", "x"]), inner)
    ),
    max_leaves=5,
)
DOTTED_KEYS = ["rate", "extends", "limits", "profiles", "components", "components.arm", "components.patient.breathing"]
DOTTED_KEYS += [
    f"components.arm.{key}" for key in ("use", "rate", "world", "inputs", "inputs.twist", "dh", "model", "tool")
]


@pytest.mark.slow
@pytest.mark.parametrize("dotted_key", DOTTED_KEYS)
@given(value=ARBITRARY_VALUES)
def test_any_value_at_any_key_compiles_or_is_refused_cleanly(dotted_key, value):
    for key in reversed(dotted_key.split(".")):
        value = {key: value}
    with contextlib.suppress(rigkit.InputError):
        assert rigkit.load({"extends": "ultrasound-scan", **value}).parts


@given(
    st.integers(0, len(HOLD_SCENARIO)),
    st.integers(0, 30),
    st.binary(max_size=3) | st.sampled_from(list("[]{}:,&*!|>'\"%-?\t\n")).map(str.encode),
)
def test_damaged_file_compiles_or_is_refused_cleanly(offset, deleted_count, inserted):
    Path("damaged.yaml").write_bytes(
        HOLD_SCENARIO[:offset].encode() + inserted + HOLD_SCENARIO[offset + deleted_count :].encode()
    )
    with contextlib.suppress(rigkit.InputError):
        assert rigkit.load("damaged.yaml").parts
