"""`Driver` and its thread, against a device in memory whose calls can block or fail."""

import contextlib
import threading
import time

import pytest

import rigkit
from emulation_support import wait_until
from rigkit import Fault, Input, Output, Scalar
from rigkit.kit.device_thread import DeviceThread, Timeouts
from rigkit.kit.driver import Driver
from rigkit.testing import Conformance


class Heater:
    """Implements `DeviceIO`, and logs each call that changes its state."""

    def __init__(self):
        self.calls = []
        self.power = 0.0
        self.is_unblocked = threading.Event()
        self.is_unblocked.set()
        self.is_blocked = False
        self.is_answering = True
        self.is_connected = False
        self.can_confirm = True

    def connect(self):
        self.calls.append("connect")
        self.is_connected = True

    def take_control(self):
        self.calls.append("take_control")

    def exchange(self, command):
        self.is_blocked = not self.is_unblocked.is_set()
        self.is_unblocked.wait(10)
        if not self.is_connected:
            raise Fault("the cable is unplugged")
        if command is not None:
            self.calls.append(command)
            self.power = command
        return {"power": self.power} if self.is_answering else None

    def make_safe(self):
        if not self.is_connected:
            raise Fault("the cable is unplugged")
        if self.can_confirm:
            self.power = 0.0
        return self.can_confirm

    def disconnect(self):
        self.calls.append("disconnect")

    def diagnose_timeout(self):
        return "Is it switched on?"


@contextlib.contextmanager
def open_heater(**timeouts):
    heater = Heater()
    thread = DeviceThread(heater, 0.005, Timeouts(**{"state": 20, "command": 20, "stop": 20} | timeouts))
    thread.open()
    try:
        yield heater, thread
    finally:
        heater.is_unblocked.set()
        thread.close()


def set_power(heater, thread, power):
    thread.send_command(power)
    wait_until(lambda: heater.power == power)


def test_nothing_is_sent_without_engage():
    with open_heater() as (heater, thread):
        heater.can_confirm = False
        thread.send_command(1.0)
        assert wait_until(lambda: thread.take_state(100.0)).value == {"power": 0.0}
        assert thread.stop()
    assert heater.calls == ["connect", "disconnect"]


def test_only_the_newest_command_is_sent():
    with open_heater() as (heater, thread):
        thread.engage()
        heater.is_unblocked.clear()
        wait_until(lambda: heater.is_blocked)
        for power in (1.0, 2.0, 3.0):
            thread.send_command(power)
        heater.is_unblocked.set()
        wait_until(lambda: heater.power)
    assert heater.calls == ["connect", "take_control", 3.0, "disconnect"]
    assert heater.power == 0, "close() makes it safe"


def test_an_unacknowledged_command_is_sent_again():
    with open_heater() as (heater, thread):
        thread.engage()
        heater.is_answering = False
        thread.send_command(1.0)
        wait_until(lambda: heater.calls.count(1.0) > 1)


def test_stop_is_done_only_once_confirmed_and_discards_later_commands():
    with open_heater() as (heater, thread):
        thread.engage()
        set_power(heater, thread, 1.0)
        heater.can_confirm = False
        for _ in range(5):
            assert not thread.stop()
            thread.send_command(2.0)
            time.sleep(0.005)
        heater.can_confirm = True
        wait_until(thread.stop)
        thread.send_command(2.0)
    assert heater.power == 0
    assert 2.0 not in heater.calls


def test_it_is_made_safe_when_commands_cease():
    with open_heater(command=0.1) as (heater, thread):
        thread.engage()
        thread.send_command(1.0)
        wait_until(lambda: 1.0 in heater.calls and heater.power == 0)
        with pytest.raises(Fault, match=r"no command for 0\.1 s"):
            thread.send_command(1.0)


@pytest.mark.parametrize("is_blocked", [False, True])
def test_silence_is_a_fault_even_while_exchange_blocks(is_blocked):
    with open_heater(state=0.1) as (heater, thread):
        if is_blocked:
            heater.is_unblocked.clear()
        else:
            heater.is_answering = False
        with pytest.raises(Fault, match=r"no valid reply arrived within 0\.1 s\. Is it switched on\?"):
            wait_until(lambda: thread.take_state(100.0) and False, seconds=5)


def test_a_lost_connection_is_reopened_to_make_the_device_safe():
    with open_heater() as (heater, thread):
        thread.engage()
        set_power(heater, thread, 1.0)
        heater.is_connected = False
        wait_until(lambda: heater.power == 0)
        assert heater.calls[-2:] == ["disconnect", "connect"]
        wait_until(thread.stop)
        with pytest.raises(Fault, match="unplugged"):
            thread.take_state(100.0)


def test_an_unconfirmed_stop_is_reported_once():
    with open_heater(stop=0.05) as (heater, thread):
        thread.engage()
        heater.can_confirm = False
        with pytest.raises(Fault, match="did not confirm its safe state"):
            wait_until(thread.stop, seconds=5)
    with open_heater(stop=0.05) as (heater, thread):
        thread.engage()
        heater.can_confirm = False
        with pytest.raises(Fault, match="did not confirm its safe state"):
            thread.close()


class HeaterDriver(Driver):
    inputs = {"power": Input(Scalar)}

    def connect(self):
        self.powers = []

    def exchange(self, command):
        if command is not None:
            self.powers.append(command["power"])
        return {"measured_power": self.powers[-1] if self.powers else 0.0} if self.outputs else True

    def make_safe(self):
        self.powers.append(0.0)
        return True

    def disconnect(self):
        pass


class MeteredHeaterDriver(HeaterDriver):
    outputs = {"measured_power": Output(Scalar)}


class TestDriver(Conformance):
    use = MeteredHeaterDriver
    yes = True
    seconds = 0.1

    def is_safe(self, component):
        return component.powers[-1] == 0


class FullPower(rigkit.Policy):
    outputs = {"power": Output(Scalar)}

    def act(self):
        return 1.0


@pytest.mark.parametrize("driver_class", [HeaterDriver, MeteredHeaterDriver])
def test_a_driver_runs_in_a_rig_with_or_without_outputs(driver_class):
    components = {"policy": {"use": FullPower}, "heater": {"use": driver_class, "inputs": {"power": "policy.power"}}}
    plan = rigkit.load({"components": components})
    heater = plan.parts["heater"].component
    with rigkit.Rig(plan, yes=True) as rig:
        wait_until(lambda: rig.step() and heater.powers)
        assert rig["heater.applied_power"] == 1
        if heater.outputs:
            wait_until(lambda: rig.step() and rig["heater.measured_power"] == 1)
    assert rig.summary.status == "completed", rig.summary.reason
    assert heater.powers[-1] == 0
