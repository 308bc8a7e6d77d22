"""Start-up of the `rigkit` command, and compiling and running scenarios of many components."""

import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ruamel.yaml import YAML

import rigkit
from measuring import RIGKIT, measure_command, measure_interleaved

_SCAN_COMPONENT_COUNT = 8


def _measure_commands(*commands: tuple[str, ...]) -> list[float]:
    """Return the wall time of each of `commands`, in seconds."""
    calls = [partial(subprocess.run, command, check=True, capture_output=True) for command in commands]
    return measure_interleaved(*calls, rounds=11)


def _format_chain_scenario(component_count: int, revision: int) -> str:
    """Return the scan with its wrench passed through a chain of components. `revision` defeats the parser's cache."""
    lines = [f"# {revision}", "extends: ultrasound-scan", "components:", "  camera: null", "  probe: null"]
    for index in range(component_count - _SCAN_COMPONENT_COUNT):
        source = f"stage{index - 1}" if index else "contact"
        lines.append(f"  stage{index}: {{use: friction, inputs: {{wrench: {source}.wrench, pose: arm.pose}}}}")
    return "\n".join(lines)


def _measure_chain(file: Path, component_count: int) -> Iterator[tuple[str, str, str]]:
    revisions = itertools.count()

    def load_chain() -> rigkit.Plan:
        file.write_text(_format_chain_scenario(component_count, next(revisions)))
        return rigkit.load(file, duration=2)

    load_time, parse_time = measure_interleaved(load_chain, lambda: YAML(typ="safe").compose(file.read_text()))
    summary = rigkit.Rig(load_chain()).run()
    assert summary.status == "completed", summary.reason
    result = f"{measure_command(RIGKIT, 'check', file)}; in Python {load_time:.2f} s"
    yield f"Compile {component_count:,} components", result, f"{parse_time / load_time:.0%} of that is ruamel.yaml"
    yield f"A tick of {component_count:,} components", f"{summary.tick_us['median'] / component_count:.1f} us each", ""


def rows() -> Iterator[tuple[str, str, str]]:
    import_command = (sys.executable, "-c", "import pydantic, numpy, typer")
    for command in ("--help", "plugins"):
        command_time, import_time = _measure_commands((RIGKIT, command), import_command)
        ratio = f"{command_time / import_time:.2f} x the time to import pydantic, numpy and typer"
        yield f"Start: `rigkit {command}`", f"{command_time * 1000:.0f} ms", ratio
    scan_command = (RIGKIT, "run", "ultrasound-scan", "--duration", "0.1", "--no-record")
    measure_command(*scan_command)
    numba_command = (sys.executable, "-c", "import numba; numba.njit(lambda: 0).targetctx.refresh()")
    scan_time, numba_time = _measure_commands(scan_command, numba_command)
    yield (
        "Start: the scan's first ticks",
        str(measure_command(*scan_command)),
        f"{numba_time / scan_time:.0%} is Numba's start",
    )
    with tempfile.TemporaryDirectory() as directory:
        for component_count in (200, 2000):
            yield from _measure_chain(Path(directory, "chain.yaml"), component_count)
