"""Starts emulators, and points the real drivers at them."""

import contextlib
import json
import shutil
import time
from importlib.util import find_spec
from typing import Any, NamedTuple

import pytest

import rigkit
from rigkit_devices.nao import naoqi

PASSWORD = "p@ss:w/rd#?%+ &1"
needs_ur = pytest.mark.skipif(find_spec("rtde_control") is None, reason="ur-rtde has no wheel for this machine")
needs_qi = pytest.mark.skipif(shutil.which(naoqi.get_interpreter()) is None, reason="qi is not set up: run `make nao`")

# The machine may be busy, so these runs allow more time than the defaults do.
PATIENT_ARM = {"command_timeout": 1.0, "watchdog": 1.0}
AGE = 0.4
_DEFAULT_SETTINGS = {
    "ur": {"model": "ur3", "tool": [0, 0, 0.1875], **PATIENT_ARM},
    "hikvision": {"password": PASSWORD},
    "rtsp": {"password": PASSWORD},
    "ur.io": {"digital_outputs": {"vacuum": "tool_0"}},
}
SENSORS = ["ft300", "ft300.tcp", "hikvision", "rtsp", "usb_camera", "openigtlink"]
DRIVERS = SENSORS + ["so101", "so101.leader"] + ["ur"] * (not needs_ur.args[0]) + ["nao"] * (not needs_qi.args[0])


class Still(rigkit.Policy):
    outputs = {"twist": rigkit.Output(rigkit.Twist, frame="tool")}

    def act(self):
        return [0.0] * 6


def make_device_scenario(use, settings, **more):
    """Return a scenario with one device, called `it`."""
    device = {"use": use, **_DEFAULT_SETTINGS.get(use, {}), **settings}
    still = {"still": {"use": Still}} if use in ("ur", "so101") else {}
    # A gripper and digital outputs are commanded to their measured state.
    if use == "robotiq":
        device["inputs"] = {"opening_target": "it.opening"}
    if use == "ur.io":
        device["inputs"] = {name: f"it.measured_{name}" for name in device["digital_outputs"]}
    return {
        "rate": 125,
        "components": {"it": device | ({"inputs": {"twist": "still.twist"}} if still else {}), **still, **more},
    }


class Running(NamedTuple):
    use: str
    settings: dict[str, Any]
    emulation: rigkit.Emulation

    def call(self, function):
        return self.emulation.call("it", function)

    def plan(self, more=None, duration=None, **settings):
        return rigkit.load(make_device_scenario(self.use, self.settings | settings, **more or {}), duration=duration)

    def failure(self, **settings):
        """Return the failure that `check --connect` reports."""
        return rigkit.connect(self.plan(**settings))["it"].failure


@contextlib.contextmanager
def start_emulators(use, faults=(), **settings):
    with rigkit.Emulation(rigkit.load(make_device_scenario(use, settings), emulate=True), faults) as emulation:
        address = {key.removeprefix("it."): value for key, value in emulation.settings.items()}
        yield Running(use, _DEFAULT_SETTINGS.get(use, {}) | settings | address, emulation)


def get_relaxed_settings(*names):
    """Return `--set` values that widen the scan's allowed ages and the arm's time limits."""
    ages = {f"{name}.max_age": AGE for name in names or ("arm", "wrist")}
    return ages | {f"arm.{key}": value for key, value in PATIENT_ARM.items()}


def format_set_options(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition is still false at the timeout"
        time.sleep(0.01)
    return result
