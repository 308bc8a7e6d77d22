import contextlib
import gc
import os
import signal
from pathlib import Path

import psutil
import pytest
from hypothesis import settings

import rigkit

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Tests run side by side, and a library's idle threads spin on the cores that the others need.
os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
# A shell starts a background job with these ignored, and every process that a test interrupts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGQUIT"):
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
gc.set_threshold(10_000)  # As the command line does.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _use_private_cache(tmp_path_factory):
    directory = tmp_path_factory.getbasetemp()
    is_worker = "PYTEST_XDIST_WORKER" in os.environ  # The workers of one session share the cache.
    os.environ["RIGKIT_CACHE"] = str((directory.parent if is_worker else directory) / "rigkit-cache")


@pytest.fixture
def children():
    """Return a function that lists the processes that this test started, without those that earlier tests left."""
    before = set(psutil.Process().children())

    def is_supervisor(process):
        with contextlib.suppress(psutil.Error):
            return any(argument.endswith("supervisor.py") for argument in process.cmdline())
        return False

    return lambda: [child for child in psutil.Process().children() if child not in before and not is_supervisor(child)]


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("RIGKIT_DATA"):
        pytest.skip("RIGKIT_DATA does not name the directory of real data")
    return Path(os.environ["RIGKIT_DATA"])


@pytest.fixture(scope="session")
def scan_folder(tmp_path_factory):
    """A finished scan with images. Using it also means that every kernel has been compiled."""
    directory = tmp_path_factory.mktemp("scan")
    assert rigkit.run("ultrasound-scan", duration=10, out=directory, report=False).status == "completed"
    return directory
