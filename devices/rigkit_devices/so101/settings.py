"""The settings that the follower and the leader share."""

from pathlib import Path

import rigkit


class BusSettings(rigkit.Settings):
    port: str
    """The serial port, such as /dev/ttyACM0 or COM3."""
    servo_calibration: Path | None = None
    """The JSON file from `rigkit calibrate-so101` or `lerobot-calibrate`. Only `--emulate` works without it."""
