"""A third party's learning task, as a --plugin file: a cart that should go to a goal."""

import os
import time
from pathlib import Path

import rigkit
from rigkit import Done, Input, Output, Reward, Scalar


class Cart(rigkit.Sensor, rigkit.Actuator):
    class Settings(rigkit.Settings):
        goal: float = 0.0

    inputs = {"speed": Input(Scalar)}
    outputs = {"gap": Output(Scalar)}
    real = False

    def reset(self, seed):
        self.gap = self.settings.goal

    def read(self):
        return self.gap

    def write(self, speed):
        self.gap -= speed * self.period
        return speed

    def stop(self, now):
        return True


class RealCart(Cart):
    real = True

    def read(self, now):
        if now > 4:
            raise rigkit.Fault("disconnected")
        return self.gap


class ExclusiveCart(RealCart):
    """Only the first process that constructs one in the working directory succeeds."""

    def __init__(self, settings):
        super().__init__(settings)
        owner_path = Path("owner.pid")
        if not owner_path.exists():
            owner_path.write_text(str(os.getpid()))
        if owner_path.read_text() != str(os.getpid()):
            raise rigkit.InputError("the cart is in use")


class ProgressReward(rigkit.Analyzer):
    inputs = {"gap": Input(Scalar)}
    outputs = {"reward": Output(Reward), "done": Output(Done)}
    quick = True

    def reset(self, seed):
        self.previous_distance = None

    def analyze(self, gap):
        progress = 0.0 if self.previous_distance is None else self.previous_distance - abs(gap)
        self.previous_distance = abs(gap)
        return {"reward": progress, "done": abs(gap) < 0.01}


class Relay(rigkit.Analyzer):
    inputs = {"gap": Input(Scalar)}
    outputs = {"gap": Output(Scalar)}
    quick = True

    def analyze(self, gap):
        return gap


class ValueLogger(rigkit.Analyzer):
    """Logs the monotonic time and a number to a file, for a test in another process."""

    class Settings(rigkit.Settings):
        file: str

    inputs = {"value": Input(Scalar)}
    quick = True

    def open(self):
        self.file = open(self.settings.file, "a", buffering=1)  # noqa: SIM115, PTH123

    def analyze(self, value):
        print(time.monotonic(), value, file=self.file)

    def close(self):
        self.file.close()


def make_chase_scenario(cart="cart", **agent_settings):
    ports = {"takes": {"gap": {"type": "scalar"}}, "gives": {"speed": {"type": "scalar", "high": 1}}}
    return {
        "rate": 50,
        "duration": 2,
        "components": {
            "cart": {"use": cart, "goal": {"uniform": [-3, 3]}, "max_age": 5, "inputs": {"speed": "agent.speed"}},
            "agent": {"use": "ppo", "rate": 10, "inputs": {"gap": "cart.gap"}, **ports, **agent_settings},
            # Behind a relay, so that wiring alone would put the reward after the agent in a tick.
            "relay": {"use": "relay", "inputs": {"gap": "cart.gap"}},
            "reward": {"use": "progress_reward", "rate": 10, "inputs": {"gap": "relay.gap"}},
        },
    }
