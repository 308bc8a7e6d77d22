"""A process that rigkit owns exits without a full teardown, and loses nothing by it."""

import subprocess
import sys
from pathlib import Path


def run_script(source):
    """Run `source` with the collector tuned as in the `rigkit` command, and return its standard error."""
    code = f"import rigkit; rigkit.lowlevel.tune_garbage_collector(); {source}"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr


def test_file_that_a_plugin_never_closes_is_flushed():
    Path("logger.py").write_text("log = open('log.txt', 'w')\ndef write_line():\n    log.write('line')")
    assert run_script("import logger; logger.write_line()") == ""
    assert Path("log.txt").read_text() == "line"


def test_nanobind_extension_reports_no_leaks():
    assert run_script("import ruckig; cycle = [ruckig.InputParameter(1)]; cycle.append(cycle)") == ""
