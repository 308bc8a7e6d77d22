"""Runs the real command line, and the scan, as the tests need them."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import rigkit

RIGKIT = str(Path(sys.executable).with_name("rigkit"))


def _make_environment(extra):
    return os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | (extra or {})


def run_cli(*arguments, code=0, env=None, **options):
    options = {"stdin": subprocess.DEVNULL} | options
    command = [RIGKIT, *map(str, arguments)]
    process = subprocess.run(
        command, capture_output=True, text=True, env=_make_environment(env), timeout=300, **options
    )
    assert "Traceback" not in process.stderr, process.stderr
    assert process.returncode == code, process.stdout + process.stderr
    return process


def run_cli_scenario(*arguments, code=0, **options):
    return json.loads(run_cli("run", *arguments, "--json", code=code, **options).stdout)


def start_cli(*arguments, env=None, stdin=None):
    """Start it in a process group of its own, as a shell starts it."""
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    command = [RIGKIT, *map(str, arguments)]
    return subprocess.Popen(
        command, text=True, start_new_session=True, stdin=stdin, env=_make_environment(env), **pipes
    )


def wait_until_recorded(directory, seconds):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        try:
            if rigkit.Recording(directory).end_time >= seconds:
                return
        except rigkit.InputError:
            pass
        time.sleep(0.05)
    raise TimeoutError


def run_scan_scenario(settings=None, *, profiles=(), duration=30, **options):
    options = {"record": "out" in options, "report": False} | options
    profiles = ["no-images", *profiles]
    return rigkit.run("ultrasound-scan", profiles=profiles, settings=settings or {}, duration=duration, **options)


def create_scan_rig(settings=None, *, profiles=("no-images",), seed=0, **options):
    return rigkit.Rig(rigkit.load("ultrasound-scan", profiles=profiles, settings=settings or {}, seed=seed), **options)


def step_to(rig, seconds):
    while rig.now < seconds - 1e-9:
        assert rig.step()


def get_compile_errors(scenario, **options):
    """Return the text of the error that compiling must give."""
    try:
        rigkit.load(scenario, **options)
    except rigkit.InputError as error:
        return str(error)
    raise AssertionError("it compiled")
