"""A small process that ends one child process after the parent of both has died.

A child in its own session receives no signal when its parent dies. It normally exits at the end of its standard
input, which it cannot do while it is suspended or blocked. This file runs as a script without site packages, so it
imports nothing of rigkit's.
"""

import os
import sys
import time

_POLL_INTERVAL = 0.1


def _end_process(pid: int, timeout: float) -> None:
    """Resume process `pid`, and kill it if it still exists after `timeout` seconds. Raises OSError once it is gone."""
    if sys.platform == "win32":
        import _winapi

        handle = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
        if _winapi.WaitForSingleObject(handle, int(timeout * 1000)) == _winapi.WAIT_TIMEOUT:
            _winapi.TerminateProcess(handle, 1)
    else:
        import signal

        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            os.kill(pid, signal.SIGCONT)
            time.sleep(_POLL_INTERVAL)
        os.killpg(pid, signal.SIGKILL)


def main() -> None:
    """Wait for the end of standard input, which the parent holds open. The arguments are `pid` and `timeout`."""
    os.read(0, 1)
    try:
        _end_process(int(sys.argv[1]), float(sys.argv[2]))
    except OSError:
        return


if __name__ == "__main__":
    main()
