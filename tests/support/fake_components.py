"""Small components with no robot in them. They are in a module so that a worker process can import them."""

import os
import time
from pathlib import Path

from pydantic import SecretStr

import rigkit
from rigkit import Input, Output, Scalar, Text


class Script(rigkit.Sensor):
    """Returns the value of a function of time."""

    class Settings(rigkit.Settings):
        says: object = None
        kind: object = Scalar
        event: bool = False

    real = False

    def __init__(self, settings):
        super().__init__(settings)
        self.outputs = {"out": Output(settings.kind, event=settings.event)}

    def read(self, now):
        return now if self.settings.says is None else self.settings.says(now)


class Clock(rigkit.Sensor):
    outputs = {"out": Output(Scalar, unit="s")}
    real = False

    def read(self, now):
        return now


class Witness(Clock):
    """Writes each time straight to a file, to show how far a killed run had come."""

    def open(self):
        self.file = Path("witnessed").open("wb", buffering=0)  # noqa: SIM115

    def read(self, now):
        self.file.write(f"{now}\n".encode())
        return now


class Sum(rigkit.Policy):
    inputs = {"a": Input(Scalar), "b": Input(Scalar, optional=True)}
    outputs = {"out": Output(Scalar)}

    def act(self, a, b):
        return a + (b or 0.0)


class Sink(rigkit.Actuator):
    """Records every call."""

    class Settings(rigkit.Settings):
        kind: object = Scalar
        event: bool = False
        on_stop: object = None

    real = False

    def __init__(self, settings):
        super().__init__(settings)
        self.inputs = {"value": Input(settings.kind, event=settings.event)}
        self.calls = []

    def open(self):
        self.calls.append(("open", None, None))

    def write(self, now, value):
        self.calls.append(("write", now, value))
        return value

    def stop(self, now):
        self.calls.append(("stop", now, None))
        return True if self.settings.on_stop is None else self.settings.on_stop()

    def close(self):
        self.calls.append(("close", None, None))

    def seen(self, method_name):
        return [(now, value) for name, now, value in self.calls if name == method_name]


class Heater(rigkit.Actuator):
    """Counts as real, since it does not say otherwise. It leaves a file to show that it was opened."""

    class Settings(rigkit.Settings):
        host: str = ""
        password: SecretStr = SecretStr("")
        refuse: bool = False

    inputs = {"power": Input(Scalar)}

    def open(self):
        Path("opened").touch()
        print("a driver's chatter")
        login = f"{self.settings.password.get_secret_value()}@{self.settings.host}"
        self.warn(f"logging in as {login}")
        if self.settings.refuse:
            raise ConnectionError(f"no answer from {login}")

    def write(self, power):
        return power

    def stop(self, now):
        return True


class Slow(rigkit.Analyzer):
    class Settings(rigkit.Settings):
        seconds: float = 0.0
        fails: str = ""

    inputs = {"value": Input(Scalar)}
    outputs = {"double": Output(Scalar)}

    def reset(self, seed):
        self.seen = []

    def analyze(self, value):
        if self.settings.fails == "exit":
            os._exit(7)
        if self.settings.fails:
            raise ValueError(self.settings.fails)
        print("noise on standard output")
        busy_until = time.monotonic() + self.settings.seconds
        while time.monotonic() < busy_until:
            pass
        self.seen.append(value)
        return {"double": 2 * value, "not an output": 1}

    def metrics(self):
        return {"process": os.getpid(), "seen": self.seen}


class Talker(rigkit.Sensor):
    class Settings(rigkit.Settings):
        words: str = "hello"

    outputs = {"words": Output(Text, "<i>doc</i>")}
    real = False

    def read(self):
        return self.settings.words


def make_chain_scenario(sensor=None, sink=None, **top):
    """sensor -> sum -> sink, at 100 Hz for a second."""
    return {
        "rate": 100,
        "duration": 1,
        "components": {
            "sensor": {"use": Script, **(sensor or {})},
            "sum": {"use": Sum, "inputs": {"a": "sensor.out"}},
            "sink": {"use": Sink, "inputs": {"value": "sum.out"}, **(sink or {})},
        },
    } | top


def run_scenario(scenario, **options):
    """Return the summary, and the components by name."""
    rig = rigkit.Rig(scenario, **options)
    return rig.run(), rig.components


@rigkit.hookimpl
def rigkit_components():
    roles = {
        "Clock": "sensor",
        "Witness": "sensor",
        "Talker": "sensor",
        "Sum": "policy",
        "Heater": "actuator",
        "Slow": "analyzer",
    }
    return [
        rigkit.ComponentInfo(f"toy.{name.lower()}", role, "A toy", f"fake_components:{name}")
        for name, role in roles.items()
    ]


def install_plugin(directory, name="fake_components", module="fake_components"):
    """Write the metadata of a package with an entry point. Return the environment in which it is installed."""
    info = Path(directory, f"{name}-1.0.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[rigkit]\n{name} = {module}\n")
    return {"PYTHONPATH": os.pathsep.join([str(Path(directory).resolve()), str(Path(__file__).parent)])}


class WorkerCounter(rigkit.Analyzer):
    class Settings(rigkit.Settings):
        failing_method: str = ""

    inputs = {"value": Input(Scalar)}
    outputs = {"count": Output(Scalar)}
    count = 0

    def _fail_if_selected(self, method):
        if method == self.settings.failing_method:
            raise rigkit.InputError(f"{method} refused")

    def open(self):
        self._fail_if_selected("open")

    def check(self):
        self._fail_if_selected("check")

    def analyze(self, value):
        time.sleep(0.02)
        self.count += 1
        return self.count

    def metrics(self):
        return {"count": self.count}


class HostWorld(rigkit.World):
    def advance(self):
        return None


class LateDevice(rigkit.Sensor, rigkit.Actuator):
    """Its samples are 0.3 s old."""

    world_type = HostWorld
    real = False
    notes = {"tool": [0, 0, 0.1]}
    inputs = {"command": Input(Scalar)}
    outputs = {"engaged": Output(Scalar)}
    is_engaged = False

    def engage(self):
        self.is_engaged = True
        self.warn("engaged late")

    def read(self, now):
        return rigkit.Sample(float(self.is_engaged), now - 0.3)

    def write(self, command):
        return command

    def stop(self, now):
        self.stop_hazard = "still pressed"
        return True


class Accumulator(rigkit.lowlevel.Service):
    def __init__(self, total):
        self.total = total

    def add(self, amount):
        self.total += amount
        return self.total

    def raise_private_error(self):
        class OverreachError(rigkit.SafetyStop):
            pass

        raise OverreachError("too far")

    def exit_process(self):
        os._exit(7)
