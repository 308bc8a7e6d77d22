"""Kernels across processes: what the cache loads, who compiles, and whether results repeat."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

KERNEL_SCRIPT = """
import sys, numba, numpy as np
from rigkit.kit.kernels import kernel

@numba.njit(_nrt=True)
def sum_range(count):
    return np.ones(count).sum()

@kernel
def double_value(value):
    return 2 * value

@kernel
def call_allocating_function(count):
    return sum_range(count)

function = globals()[sys.argv[1]]
print(flush=True)
sys.stdin.read()
print(function(4), len(function.stats.cache_misses), "numba.np.linalg" in sys.modules)
"""

FIELD_SCRIPT = """
import sys, numpy as np
from rigkit_devices.scattering import bessel, forward, layout, shapes

if sys.argv[1] == "nested first":
    bessel.compute_outgoing_waves(1 + 1j, 2, np.zeros(5, complex), np.zeros(bessel.SCRATCH_LENGTH))
near_field = layout.Layout.arc(5, receiver_distance=4)
print(forward.scatter(near_field, [shapes.disc(0.3)] * 2, [(-0.8, 0.5), (0.9, -0.4)]).tolist())
"""


def run_kernel(name, process_count=1):
    """Call the kernel `name` in `process_count` processes at once, and return their sorted outputs."""
    if not Path("script.py").exists():
        Path("script.py").write_text(KERNEL_SCRIPT)
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "script.py", name], **options) for _ in range(process_count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    outputs = []
    for process in processes:
        with process:
            outputs.append(process.stdout.read().strip())
    return sorted(outputs)


def test_one_process_compiles_and_the_other_loads_without_the_compilers_registries():
    assert run_kernel("double_value", process_count=2) == ["8 0 False", "8 1 True"]


def test_cached_kernel_can_call_a_function_that_allocates():
    assert [run_kernel("call_allocating_function") for _ in range(2)] == [["4.0 1 True"], ["4.0 0 True"]]


def test_result_does_not_depend_on_which_kernels_were_loaded_before():
    first, second = (
        subprocess.check_output([sys.executable, "-c", FIELD_SCRIPT, order])
        for order in ("caller only", "nested first")
    )
    assert first == second
