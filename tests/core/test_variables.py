"""A run stores the variables that are not private, and never alters a sample."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydantic import SecretStr

import rigkit
from rigkit._core.scenario.secrets import escape_variables, expand_variables


class TextSensor(rigkit.Sensor):
    class Settings(rigkit.Settings):
        text: str = ""
        host: str = ""
        api_key: str = ""
        login: SecretStr = SecretStr("")
        enabled: bool = False
        port: int = 0

    outputs = {"text": rigkit.Output(rigkit.Text)}
    real = False

    def read(self):
        return self.settings.text


def make_scenario(**settings):
    return {"duration": 0.02, "components": {"sensor": {"use": TextSensor, **settings}}}


@pytest.mark.slow
def test_saved_scenario_repeats_the_run_without_its_variables(monkeypatch):
    Path("trace.csv").write_text("time,z\n0,0\n2,0.01\n4,0\n")
    settings = [
        "control.force=${FORCE}",
        "patient.breathing={file: '${TRACE}.csv'}",
        "arm.model=${MODEL}",
        "metrics.rate=${RATE}",
    ]
    with monkeypatch.context() as patch:
        for name, value in {"FORCE": "7.5", "TRACE": "trace", "MODEL": "ur5", "RATE": "50"}.items():
            patch.setenv(name, value)
        summary = rigkit.run("ultrasound-scan", profiles=["no-images"], settings=settings, duration=9, out="a")
    assert summary.status == "completed"
    components = rigkit.Recording("a").manifest["scenario"]["components"]
    assert components["control"]["force"] == 7.5
    assert components["metrics"]["rate"] == 50
    assert components["patient"]["breathing"] == {"file": str(Path("trace.csv").absolute())}
    assert rigkit.run("a/scenario.yaml", record=False).metrics == summary.metrics
    assert rigkit.replay("a").identical


def test_file_name_that_equals_a_variable_is_recorded_unchanged(monkeypatch):
    monkeypatch.setenv("DIR", "2")
    Path("2").mkdir()
    for index in range(3):
        Image.fromarray(np.zeros((4, 4), np.uint8)).save(f"2/{index}.png")
    rigkit.run({"components": {"photos": {"use": "files.pictures", "folder": "${DIR}"}}}, out="run")
    assert rigkit.Recording("run")["photos.name"].values == ["0.png", "1.png", "2.png"]


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["login", "host", "api_key"])
def test_sample_that_matches_a_short_private_value_is_recorded_unchanged(monkeypatch, setting):
    monkeypatch.setenv("VALUE", "admin")
    rigkit.run(make_scenario(text="admin.png", **{setting: "${VALUE}"}), out="run")
    recording = rigkit.Recording("run")
    assert set(recording["sensor.text"].values) == {"admin.png"}
    assert recording.manifest["scenario"]["components"]["sensor"][setting] == "${VALUE}"


@pytest.mark.parametrize(
    ("setting", "variable", "value", "expected"),
    [
        ("text", "TASK", "pick the cube", "pick the cube"),
        ("text", "TASK", "a ${LITERAL}", "a $${LITERAL}"),
        ("text", "MONKEY", "007", "007"),
        ("enabled", "FLAG", "true", "true"),
        ("port", "HOST_PORT", "554", 554),
        ("text", "ROBOT_TOKEN", "abc", "${ROBOT_TOKEN}"),
        ("text", "DB_PWD", "abc", "${DB_PWD}"),
        ("text", "UR_IP", "127.0.0.1", "${UR_IP}"),
        ("text", "SOURCE", "rtsp://admin:abc@127.0.0.1", "${SOURCE}"),
        ("port", "PASSCODE", "1234", "${PASSCODE}"),
    ],
)
def test_variable_is_stored_unless_it_is_private(monkeypatch, setting, variable, value, expected):
    monkeypatch.setenv(variable, value)
    plan = rigkit.load(make_scenario(**{setting: f"${{{variable}}}"}))
    assert plan.resolved["components"]["sensor"][setting] == expected


def test_password_is_not_stored_through_an_ordinary_setting_of_an_earlier_component(monkeypatch):
    monkeypatch.setenv("VALUE", "hunter2")
    scenario = make_scenario(text="Bearer ${VALUE}")
    scenario["components"]["second"] = {"use": TextSensor, "login": "${VALUE}"}
    assert "hunter2" not in str(rigkit.load(scenario).resolved)


@given(st.text("${}A ", max_size=12) | st.lists(st.sampled_from(["$", "${A}", "${", "}"])).map("".join))
def test_escaped_text_expands_to_itself(text):
    assert expand_variables(escape_variables(text)) == text
