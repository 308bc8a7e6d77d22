"""A small scenario for sweep tests, and a Dask cluster on loopback."""

import csv
import os
import socket
import subprocess
import sys
from pathlib import Path

from emulation_support import wait_until

PLUGIN = """
import os, time
from pathlib import Path
from pydantic import SecretStr
import rigkit

OFFSET = 0

class Ramp(rigkit.Sensor):
    class Settings(rigkit.Settings):
        slope: float = 1.0
        start: Path
        behaviour: str = "normal"
        pause: float = 0.0
        log: str = ""
        password: SecretStr = SecretStr("")

    outputs = {"height": rigkit.Output(rigkit.Scalar)}
    real = False

    def __init__(self, settings):
        super().__init__(settings)
        self.file = settings.start
        if settings.start.is_dir():
            self.file = settings.start / "start.txt"
            rigkit.find_file(settings.start, select_files=lambda: [self.file])

    def read(self, now):
        if now == 0.5:
            if self.settings.log:
                print(os.getpid(), file=open(self.settings.log, "a"))
            time.sleep(self.settings.pause)
            if self.settings.behaviour == "crash":
                os._exit(9)
            if self.settings.behaviour != "normal":
                raise rigkit.Fault(self.settings.behaviour)
        password_length = len(self.settings.password.get_secret_value())
        return OFFSET + password_length + float(self.file.read_text()) + self.settings.slope * now

class Top(rigkit.Analyzer):
    inputs = {"height": rigkit.Input(rigkit.Scalar)}

    def analyze(self, height):
        self.top = height

    def metrics(self):
        return {"top": self.top, "random_value": self.rng.random(), "=cmd()": "@SUM(1)", "seed": {"deep": -1}}
"""
BASE_SCENARIO = """
rate: 10
duration: 1
components:
  ramp: {use: ramp, start: start.txt}
  top: {use: top, inputs: {height: ramp.height}}
limits: [{signal: ramp.height, max: 100}]
"""
SWEEP_COMMAND = "sweep", "lab/ramp.yaml", "--plugin", "lab/ramp.py"


def write_lab():
    """Write a scenario whose metric `top` is 5 + slope + the password's length."""
    Path("lab").mkdir()
    files = {"ramp.py": PLUGIN, "base.yaml": BASE_SCENARIO, "ramp.yaml": "extends: base.yaml", "start.txt": "5"}
    for name, text in files.items():
        Path("lab", name).write_text(text)


def read_table(directory, name="results.csv"):
    with Path(directory, name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_lines(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


class DaskCluster:
    """Its processes keep their temporary files and their log in `directory`."""

    def __init__(self, directory):
        self.directory = directory
        self.processes = []
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self._start_process("scheduler", "--port", str(port), "--scheduler-file", "ready")
        wait_until((directory / "ready").exists, 120)

    def _start_process(self, *arguments):
        loopback = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        command = [Path(sys.executable).with_name("dask"), *arguments, *loopback]
        with (self.directory / "log").open("a") as log:
            environment = os.environ | {"TMPDIR": str(self.directory)}
            self.processes.append(subprocess.Popen(command, cwd=self.directory, stderr=log, env=environment))
        return self.processes[-1]

    def add_worker(self):
        return self._start_process("worker", self.address, "--nthreads", "1", "--no-nanny")

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
