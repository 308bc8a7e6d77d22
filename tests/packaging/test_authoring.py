"""A plugin author's workflow, in a virtual environment outside the checkout."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path
from typing import TYPE_CHECKING

import jsonschema
import numpy as np
import pytest
from ruamel.yaml import YAML

import rigkit
from paths import ROOT
from runners import run_cli, run_cli_scenario

if TYPE_CHECKING:
    from numbers import Real

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="assumes a POSIX environment's layout")


SCAFFOLD_ROLES = {"pulse-meter": "sensor", "time": "actuator", "acme.Pid_2": "policy", "true": "analyzer"}
EXAMPLES = ("gantry", "oven")


class VirtualEnvironment:
    """An environment in `directory` that imports this interpreter's packages, and has its own site-packages."""

    def __init__(self, directory):
        self.directory = directory
        venv.create(directory / "env")
        (site_packages,) = directory.glob("env/lib/*/site-packages")
        (site_packages / "parent.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")

    def run_module(self, *arguments, code=0):
        """Run `python -m` with `arguments` in `directory`, check its exit code, and return its output."""
        variables = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST")}
        command = [self.directory / "env/bin/python", "-m", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, env=variables, cwd=self.directory)
        assert result.returncode == code, result.stdout + result.stderr
        return result.stdout

    def run_scenario(self, *arguments):
        return json.loads(self.run_module("rigkit", "run", *arguments, "--json"))

    def install_packages(self, *names):
        self.run_module("pip", "install", "--no-index", "--no-build-isolation", *(f"./{name}" for name in names))


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """An environment with the scaffold of each role and both example packages installed, all unedited."""
    environment = VirtualEnvironment(tmp_path_factory.mktemp("authoring"))
    for name, role in SCAFFOLD_ROLES.items():
        run_cli("new-plugin", name, "--role", role, cwd=environment.directory)
    for example in EXAMPLES:
        shutil.copytree(ROOT / "examples" / example, environment.directory / example)
    environment.install_packages(*SCAFFOLD_ROLES, *EXAMPLES)
    return environment


@pytest.mark.slow
@pytest.mark.parametrize(("name", "role"), SCAFFOLD_ROLES.items())
@pytest.mark.extended
def test_new_plugin_installs_passes_its_tests_and_runs_unedited(environment, name, role):
    assert " passed" in environment.run_module("pytest", name)
    assert environment.run_scenario(f"{name}/scenario.yaml")["status"] == "completed"
    assert environment.run_module("rigkit", "plugins", name).startswith(f"{name}\n{role.title()}")
    environment.run_module("ruff", "check", "--isolated", "--select", "E9,F", name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sweep"], "is taken"),
        (["../x"], "cannot name"),
        (["2x"], "cannot name"),
        (["env"], "never overwrites"),
        (["x", "--role", "sensr"], 'Did you mean "sensor"'),
    ],
)
def test_new_plugin_refuses_an_invalid_name_or_role(arguments, cause):
    Path("env/lib").mkdir(parents=True)
    assert cause in run_cli("new-plugin", *arguments, code=2).stderr
    assert [path.name for path in Path().rglob("*")] == ["env", "lib"]


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES)
@pytest.mark.extended
def test_example_package_passes_its_own_tests(environment, example):
    assert " passed" in environment.run_module("pytest", example)


@pytest.mark.slow
@pytest.mark.extended
def test_oven_example_runs_unedited_and_holds_its_setpoint(environment, tmp_path):
    assert environment.run_scenario("oven/oven.yaml", "--out", tmp_path / "run")["status"] == "completed"
    temperatures = rigkit.Recording("run")["thermometer.temperature"].values
    assert np.mean(temperatures[-100:]) == pytest.approx(350, abs=1)


@pytest.mark.slow
def test_gantry_example_runs_unedited_and_holds_its_force(environment):
    profiles = ["--profile", "gantry", "--profile", "no-images"]
    summary = environment.run_scenario("gantry/scan.yaml", *profiles, "--duration", "10", "--no-record")
    assert summary["status"] == "completed"
    assert summary["metrics"]["force_mean_n"] == pytest.approx(10, abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("breathing_pattern", ["N", "O"])
@pytest.mark.extended
def test_gantry_runs_the_scan_with_images_on_real_breathing(data, environment, breathing_pattern):
    (file,) = (data / "ultrasound/breathing").glob(f"*-1-{breathing_pattern}-*.csv")
    trace = f"patient.breathing={{file: {file}, time: Timestamp, time_unit: ms, unit: mm}}"
    arguments = ["--profile", "gantry", "--duration", "60", "--set", trace, "--set", "patient.stiffness=3000"]
    metrics = environment.run_scenario("gantry/scan.yaml", *arguments, "--no-record")["metrics"]
    assert metrics["force_mean_n"] == pytest.approx(10, abs=0.2)
    assert metrics["force_sd_n"] <= 0.6
    assert metrics["force_peak_n"] < 15


@pytest.mark.slow
def test_conformance_suite_detects_an_entry_point_that_imports_its_component(tmp_path):
    entry_point = rigkit.new_plugin("eager") / "eager_plugin/__init__.py"
    entry_point.write_text(entry_point.read_text() + "\nfrom eager_plugin import component\n")
    environment = VirtualEnvironment(tmp_path)
    environment.install_packages("eager")
    output = environment.run_module("pytest", "eager", "-k", "entry", code=1)
    assert "Its entry point imports eager_plugin.component" in output


PLUGIN_SOURCE = '''
from __future__ import annotations
import rigkit
from rigkit import Sensor
from helper import LEVEL

class _Base(Sensor):
    real = False

class USBLevel(_Base):
    """Reads a level."""
    class Settings(rigkit.Settings):
        extra: float = 0.0
        """Added, in V."""
    outputs = {"out": rigkit.Output(rigkit.Scalar, unit="V")}
    def read(self):
        return LEVEL + self.settings.extra

class Last(rigkit.Analyzer):
    inputs = {"x": rigkit.Input(rigkit.Scalar)}
    def analyze(self, x):
        self.x = x
    def metrics(self):
        return {"last": self.x, "helper": LEVEL}
'''


@pytest.mark.slow
def test_one_file_provides_components_also_to_a_worker():
    Path("lab").mkdir()
    Path("lab/signal.py").write_text(PLUGIN_SOURCE)
    Path("lab/helper.py").write_text("LEVEL = 4.0\nprint('loading')")
    Path("s.yaml").write_text("components: {s: {use: usb_level, extra: 1}, last: {use: last, inputs: {x: s.out}}}")
    summary = run_cli_scenario("s.yaml", "--plugin", "lab/signal.py", "--duration", 0.3, "--realtime", "--no-record")
    assert summary["metrics"] == {"last": 5, "helper": 4}
    assert "Added, in V." in run_cli("plugins", "usb_level", "--plugin", "lab/signal.py").stdout


@pytest.mark.slow
def test_script_with_no_main_guard_steps_a_rig_with_its_own_worker():
    script = """
rig = rigkit.Rig({"components": {"s": {"use": USBLevel}, "l": {"use": Last, "inputs": {"x": "s.out"}}}}, realtime=True)
with rig:
    while rig.now < 0.3:
        rig.step()
print(rig.summary.status, rig.summary.metrics["last"])
"""
    Path("helper.py").write_text("LEVEL = 4.0")
    assert subprocess.check_output([sys.executable, "-c", PLUGIN_SOURCE + script], text=True) == "completed 4.0\n"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import rigkit\n\nimport absent.part\n", "bad.py:3: ModuleNotFoundError: No module named 'absent'. Install"),
        ("def (", "bad.py: SyntaxError"),
        ("from rigkit import Sensor", "defines no Sensor"),
    ],
)
def test_invalid_plugin_file_is_reported_with_its_location(monkeypatch, source, cause):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("bad.py").write_text(source)
    with pytest.raises(rigkit.InputError, match=re.escape(cause)):
        rigkit.add_plugin("bad.py")


def test_plugin_file_cannot_claim_an_installed_name():
    Path("bad.py").write_text("import rigkit\nclass Sweep(rigkit.Policy): pass")
    assert "claimed by control (rigkit" in run_cli("check", "ultrasound-scan", "--plugin", "bad.py", code=2).stderr


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(json.dumps(rigkit.schema()))
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "is_valid"),
    [
        ("", "", True),
        ("stiffness: 1500", 'stiffness: "${K}"', True),
        ("depth: 0.02", 'depth: "${D}"', True),
        ("twist: control.twist", "twist: {signal: control.twist, delayed: true}", True),
        ("stiffness: 1500", "stifness: 1500", False),
        ("stiffness: 1500", "stiffness: 1.5", False),
        ("depth: 0.02", "dept: 0.02", False),
        ("use: sweep", "use: sweeep", False),
        ("twist: control.twist", "twsit: control.twist", False),
        ("rate: 125", "rate: fast", False),
        ("limits:", "limit:", False),
    ],
)
def test_schema_accepts_the_shipped_scan_and_finds_errors_in_it(validator, old, new, is_valid):
    text = rigkit.installed().scenarios["ultrasound-scan"].path.read_text()
    assert old in text
    assert validator.is_valid(YAML(typ="safe").load(text.replace(old, new, 1))) == is_valid


def test_annotation_may_name_a_type_that_is_imported_only_for_checking():
    class Typed(rigkit.Sensor):
        real = False
        outputs = {"out": rigkit.Output(rigkit.Scalar)}

        def read(self, now: Real) -> Real:
            return now + 1

    with rigkit.Rig(rigkit.load({"rate": 10, "components": {"sensor": {"use": Typed}}})) as rig:
        rig.step()
        assert rig["sensor.out"] == 1
