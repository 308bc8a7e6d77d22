"""Signals from a terminal or to a process group end a run safely, and leave no process behind."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

import rigkit
from emulation_support import format_set_options, get_relaxed_settings, needs_ur, wait_until
from runners import RIGKIT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux sessions and pseudo-terminals")

PROFILES = ["hardware", "no-images"]
PHANTOM_SCENARIO = {"extends": "ultrasound-scan", "components": {"patient": {"breathing": None, "height": 0.135}}}

# Like a shell: lead the terminal's session, run one job in its own process group, and pass a hangup on to it.
SHELL_SCRIPT = """
import fcntl, os, signal, subprocess, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
job = subprocess.Popen(sys.argv[1:], process_group=0)
signal.signal(signal.SIGHUP, lambda *_: os.killpg(job.pid, signal.SIGHUP))
os.tcsetpgrp(0, job.pid)
os._exit(job.wait() % 256)
"""

# An actuator that prints on every tick of its stop, stepped by a program that is blocked when the signal arrives.
RIG_SCRIPT = """
import pathlib, sys, time, rigkit

def block_thread():
    pathlib.Path("blocked").touch()
    time.sleep(60)

class Valve(rigkit.Actuator):
    stop_count = 0
    def open(self):
        if sys.argv[1] == "open":
            block_thread()
    def write(self):
        pass
    def stop(self, now):
        print("stopping", flush=True)
        self.stop_count += 1
        return self.stop_count == 10
    def close(self):
        pathlib.Path("closed").write_text(str(self.stop_count))

with rigkit.Rig({"rate": 100, "components": {"valve": {"use": Valve}}}, out="run", record=False, yes=True) as rig:
    while rig.step():
        if rig.phase == "run" and sys.argv[1] == "sleep":
            block_thread()
        if rig.phase == "run" and sys.argv[1] == "read":
            pathlib.Path("blocked").touch()
            sys.stdin.readline()
"""


class TerminalJob:
    """A command that runs as the foreground job of a new pseudo-terminal."""

    def __init__(self, *command):
        self._master, slave = os.openpty()
        os.set_blocking(self._master, False)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        self.shell = subprocess.Popen(
            [sys.executable, "-S", "-c", SHELL_SCRIPT, *command], start_new_session=True, **streams
        )
        os.close(slave)
        self.output = b""
        self._closed = threading.Event()
        self._reader = threading.Thread(target=self._read_output)
        self._reader.start()
        [self.process] = wait_until(psutil.Process(self.shell.pid).children)

    def _read_output(self):
        while not self._closed.wait(0.02):
            with contextlib.suppress(OSError):
                self.output += os.read(self._master, 65536)

    def close_terminal(self):
        if not self._closed.is_set():
            self._closed.set()
            self._reader.join()
            os.close(self._master)

    def send_interrupt(self, action):
        """`action` is "hangup", the bytes of a key, or a signal for the process group."""
        if action == "hangup":
            self.close_terminal()
        elif isinstance(action, bytes):
            os.write(self._master, action)
        else:
            os.killpg(self.process.pid, action)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.shell.wait()
        self.close_terminal()


def read_summary():
    return json.loads(Path("run/summary.json").read_text())


def wait_until_ended(processes):
    def has_ended(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return wait_until(lambda: all(map(has_ended, processes)))


@pytest.mark.slow
@needs_ur
@pytest.mark.parametrize(
    ("action", "signal_name"),
    [(b"\x1a", "SIGTSTP"), ("hangup", "SIGHUP"), (signal.SIGKILL, None), (signal.SIGSTOP, None)],
    ids=["ctrl-z", "hangup", "kill", "stop"],
)
def test_arm_in_contact_backs_off_and_never_resumes(action, signal_name):
    with rigkit.Emulation(rigkit.load(PHANTOM_SCENARIO, profiles=PROFILES, emulate=True)) as emulation:

        def get_tip_height():
            return emulation.call("patient", lambda world: world.tool[2])

        def get_robot_state():
            return emulation.call(
                "arm", lambda arm: (arm.program.stop_cause, arm.program.upload_count, arm.protective_stop)
            )

        arguments = [
            "--profile",
            PROFILES[0],
            "--profile",
            PROFILES[1],
            *format_set_options(get_relaxed_settings() | emulation.settings),
        ]
        with TerminalJob(RIGKIT, "run", "ultrasound-scan", *arguments, "--yes", "--no-report", "--out", "run") as job:
            wait_until(lambda: job.shell.poll() or emulation.call("patient", lambda world: world.wrench[2]) < -8, 90)
            assert job.shell.poll() is None, job.output
            children = job.process.children(recursive=True)
            contact_height = get_tip_height()
            job.send_interrupt(action)
            wait_until(lambda: get_robot_state()[0])
            final_height = get_tip_height()
            assert final_height - contact_height == pytest.approx(0.08, abs=0.005)
            if action == signal.SIGSTOP:
                job.send_interrupt(signal.SIGCONT)
                assert job.shell.wait(60) == 3, job.output
            if signal_name is not None:
                assert job.shell.wait(60) == 130, job.output
                assert read_summary()["status"] == "interrupted"
                assert signal_name in read_summary()["reason"]
                assert rigkit.Recording("run").complete
            assert wait_until_ended(children)
            assert get_robot_state() == ("asked", 1, False)
            assert get_tip_height() == pytest.approx(final_height, abs=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("blocked_in", "action", "signal_name", "stop_count"),
    [
        ("sleep", b"\x1c", "SIGQUIT", 10),
        ("sleep", "hangup", "SIGHUP", 10),
        ("sleep", signal.SIGTTOU, "SIGTTOU", 10),
        ("read", signal.SIGTTIN, "SIGTTIN", 10),
        ("open", b"\x1a", "SIGTSTP", 0),
    ],
)
def test_signal_stops_a_rig_that_a_program_opens_and_steps(blocked_in, action, signal_name, stop_count):
    with TerminalJob(sys.executable, "-c", RIG_SCRIPT, blocked_in) as job:
        wait_until(lambda: job.shell.poll() or Path("blocked").exists())
        job.send_interrupt(action)
        job.shell.wait(30)
    assert read_summary()["status"] == "interrupted", job.output
    assert signal_name in read_summary()["reason"]
    assert int(Path("closed").read_text()) == stop_count


def test_rigs_that_close_in_any_order_restore_the_signal_handlers_and_streams():
    def get_process_state():
        return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTSTP)]

    class Idle(rigkit.Policy):
        def act(self):
            pass

    original_state = get_process_state()
    original_stdout = sys.stdout
    first, second = (rigkit.Rig({"components": {"idle": {"use": Idle}}}, realtime=True) for _ in range(2))
    first.open()
    second.open()
    first.close()
    with pytest.raises(KeyboardInterrupt, match="SIGTSTP"):
        signal.raise_signal(signal.SIGTSTP)
    second.close()
    assert (first.summary.status, second.summary.status) == ("completed", "interrupted")
    assert get_process_state() == original_state
    assert sys.stdout is original_stdout


def test_closed_child_leaves_no_process():
    processes = psutil.Process().children()
    rigkit.Child(["cat"]).close(10)
    assert set(psutil.Process().children()) <= set(processes)


def test_blocked_and_suspended_children_end_when_the_parent_is_killed():
    program = """
import sys, rigkit
blocked = rigkit.Child(["sleep", "60"], orphan_timeout=0.3)
suspended = rigkit.Child(["cat"], orphan_timeout=60)
print(flush=True)
sys.stdin.read()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        children = {child: child.name() for child in psutil.Process(parent.pid).children()}
        [suspended] = [child for child, name in children.items() if name == "cat"]
        suspended.suspend()
        parent.kill()
    assert "sleep" in children.values()
    assert wait_until_ended([child for child, name in children.items() if name in ("cat", "sleep")])
