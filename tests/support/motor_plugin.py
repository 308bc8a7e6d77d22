"""A plugin file whose signal type has its own measure, and a scenario with a limit on it."""

from pathlib import Path

_PLUGIN_SOURCE = """
import threading
import rigkit

LOCK = threading.Lock()

class Currents(rigkit.Vector):
    unit = "A"
    fields = ("left", "right")
    measures = {"total": rigkit.Measure(sum), "locked": rigkit.Measure(lambda values: LOCK.locked() + values[0])}

class Motors(rigkit.Sensor):
    outputs = {"current": rigkit.Output(Currents)}
    real = False

    def read(self, now):
        return [now % 4, 3.0]
"""


def write_motor_scenario(bounds="total: 12"):
    """Write `motors.py` and `motors.yaml`. The measure `locked` cannot be pickled."""
    Path("motors.py").write_text(_PLUGIN_SOURCE)
    Path("motors.yaml").write_text(
        f"rate: 20\ncomponents: {{motors: {{use: motors}}}}\nlimits: [{{signal: motors.current, {bounds}}}]"
    )
