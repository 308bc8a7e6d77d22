"""Passwords stay out of messages and saved scenarios, and results are private to their owner."""

import stat
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rigkit
from rigkit.kit.optional_dependencies import require_extra
from runners import get_compile_errors, run_cli

SECRET = "hunter2secret"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (f"use: hikvision, host: 127.0.0.1, password: *{SECRET}", "in quotes"),
        (f"use: hikvision, host: 127.0.0.1, password: !{SECRET} ", "in quotes"),
        (f"use: hikvision, host: 127.0.0.1, password: !{SECRET}!x ", "in quotes"),
        (f"use: hikvision, password: ab,{SECRET},{SECRET}2, host: 127.0.0.1", "holds a comma in quotes"),
        (f"use: hikvision, host: 127.0.0.1, password: a, {SECRET}: b", "holds a comma in quotes"),
        (f"use: hikvision, host: 127.0.0.1, password: a,{SECRET},{SECRET}", "with a comma in quotes"),
        (f"use: hikvision, host: 127.0.0.1, password:{SECRET}", "a colon and a space"),
        (f"use: hikvision, host: 127.0.0.1, pasword: a,{SECRET}", 'Did you mean "password"'),
        (f"use: usb_camera, device: 'admin:{SECRET}@127.0.0.1/stream'", "use: rtsp"),
        (f"use: usb_camera, device: 'http://127.0.0.1/v?user=a&pwd={SECRET}'", "use: rtsp"),
        (f"use: usb_camera, device: 'rtsp://admin:{SECRET}@127.0.0.1/stream'", "use: rtsp"),
        (f"use: hikvision, password: x, host: 'rtsp://admin:{SECRET}@127.0.0.1'", "camera.host"),
    ],
)
def test_error_in_a_scenario_does_not_show_the_password(settings, cause):
    Path("rig.yaml").write_text(f"components:\n  camera: {{{settings}}}\n")
    errors = get_compile_errors("rig.yaml")
    assert "rig.yaml:2" in errors
    assert cause in errors
    assert SECRET not in errors


@pytest.mark.parametrize(
    "suffix",
    [
        f":{SECRET}",
        f":{SECRET}=1",
        f" {SECRET}",
        f"=*{SECRET}",
        f"=!{SECRET}",
        f".{SECRET}",
        f"-{SECRET}",
        f";{SECRET}",
    ],
)
def test_error_in_an_option_does_not_show_the_password(suffix):
    with pytest.raises(rigkit.InputError, match=r"--set camera\.password: ") as error:
        rigkit.load("ultrasound-scan", settings=[f"camera.password{suffix}"])
    assert SECRET not in str(error.value)


@pytest.mark.parametrize("arguments", [["--set", "camera.password", SECRET], ["--grid", f"camera.password:{SECRET}"]])
def test_usage_error_does_not_show_the_password(arguments):
    errors = run_cli("sweep", "ultrasound-scan", *arguments, code=2).stderr
    assert errors.startswith(f"{arguments[0]} camera.password: expected NAME=VALUE")
    assert SECRET not in errors


class WebSensor(rigkit.Sensor):
    class Settings(rigkit.Settings):
        address: str

    outputs = {"level": rigkit.Output(rigkit.Scalar)}
    real = False

    def read(self):
        raise OSError(f"{self.settings.address} refused the login")


def test_password_in_a_url_of_an_ordinary_setting_is_not_saved():
    sensor = {"use": WebSensor, "address": f"http://admin:{SECRET}@127.0.0.1/level"}
    summary = rigkit.run({"components": {"sensor": sensor}}, out="run")
    assert "http://admin:<hidden>@127.0.0.1/level refused" in summary.reason
    assert "admin:<hidden>@" in Path("run/scenario.yaml").read_text()
    assert SECRET not in str(rigkit.Recording("run").manifest)
    assert not [path for path in Path("run").iterdir() if SECRET.encode() in path.read_bytes()]


def test_password_in_a_query_is_not_saved():
    sensor = {"use": WebSensor, "address": f"http://127.0.0.1/level?pwd={SECRET}&unit=m"}
    saved = rigkit.load({"components": {"sensor": sensor}}).resolved["components"]["sensor"]
    assert saved["address"] == "http://127.0.0.1/level?pwd=<hidden>&unit=m"


def test_message_for_a_missing_extra_installs_by_path():
    with pytest.raises(rigkit.InputError, match=r'pip install "\.\[ct\]"'):
        require_extra("ct", "no_such_module")


def is_private(path):
    return not stat.S_IMODE(Path(path).stat().st_mode) & 0o077


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
def test_recordings_exports_and_analysis_results_are_private():
    for directory in ("run", "shared"):
        Path(directory).mkdir(0o755)
    rigkit.run("ultrasound-scan", profiles=["no-images"], duration=0.1, out="run")
    assert [is_private(path) for path in [Path("run"), *Path("run").iterdir()]] == [True] * 6
    assert is_private(rigkit.export("run", "csv", "tables"))
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)).save("frame.png")
    for directory in ("new", "shared"):
        assert "error" not in next(iter(list(rigkit.analyze("ultrasound.confidence", "frame.png", out=directory))))
    assert is_private("new")
    assert [is_private(path) for path in Path("shared").iterdir()] == [True] * 3
