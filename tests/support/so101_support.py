"""Runs an SO-101 emulator in a thread of the test's process, where its state can be read and changed directly."""

import contextlib
import threading
import time

import numpy as np

from rigkit.lowlevel import ComponentContext, ComponentHost, create_component
from rigkit_devices.so101.emulator import FollowerEmulator
from rigkit_devices.so101.follower import Follower
from rigkit_devices.so101.protocol import Register

START = [0.0, -0.3, 0.3, 0.3, 0.0]


@contextlib.contextmanager
def run_emulator(emulator_class=FollowerEmulator, **settings):
    """Yield a running emulator. Its `driver_settings` point a driver at it."""
    arm = create_component("sim.arm", {"model": "so101", "joints": START, "lag": 0.01, "delay": 0})
    host = ComponentHost(arm, ComponentContext("arm", 1 / emulator_class.rate, realtime=True))
    host.open()
    host.reset(0)
    emulator = emulator_class(Follower.Settings(port="emulated", **settings), arm)
    emulator.rng = np.random.default_rng(0)
    emulator.driver_settings = emulator.open()
    stop_event = threading.Event()

    def run_steps():
        start_time = time.perf_counter()
        while not stop_event.wait(1 / emulator.rate):
            now = time.perf_counter() - start_time
            emulator.step(now, arm.read(now))

    thread = threading.Thread(target=run_steps)
    thread.start()
    try:
        yield emulator
    finally:
        stop_event.set()
        thread.join()
        emulator.close()


def get_values(emulator, register):
    return [servo.get_value(register) for servo in emulator.servos]


def set_torque(emulator, is_enabled):
    """Switch the torque as another program would, with the present position as the goal."""
    for servo in emulator.servos:
        servo.set_value(Register.GOAL, servo.get_value(Register.POSITION))
        servo.set_value(Register.TORQUE_ENABLE, int(is_enabled))


def count_writes(emulator):
    return sum(servo.write_count for servo in emulator.servos)
