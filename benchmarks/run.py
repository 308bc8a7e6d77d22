"""Prints the table of docs/benchmarks.md. Name some of its modules to run only those."""

import os
import subprocess
import sys
from pathlib import Path

WHOLE_MACHINE = ("tick", "scan", "pacing", "viewer", "frames", "starting", "recordings", "analyzers", "sweeps", "train")
ONE_CORE = ("arm", "digits", "ct", "scattering", "imaging")
_SHOW = "import {0}\nfor row in {0}.rows(): print('| ' + ' | '.join(row) + ' |', flush=True)"

print("| What | Figure | Ratio |\n|---|---|---|", flush=True)
for name in sys.argv[1:] or WHOLE_MACHINE + ONE_CORE:
    # A process each, so that none inherits another's libraries, threads or memory.
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1") if name in ONE_CORE else {}
    command = [sys.executable, "-c", _SHOW.format(name)]
    subprocess.run(command, cwd=Path(__file__).parent, env=os.environ | threads, check=True)
