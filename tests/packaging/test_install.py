"""The package as users get it, outside the checkout. It imports this interpreter's dependencies."""

import json
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from paths import ROOT

pytestmark = pytest.mark.slow

PIP = [sys.executable, "-m", "pip"]


def run_command(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_kernel_caches(packages):
    """Copy the checkout's compiled kernels to the installation in `packages`. Numba checks their source hashes."""
    for source_root in (ROOT / "devices", ROOT / "plugins"):
        for cache_file in source_root.rglob("__pycache__/*.nb[ic]"):
            target = packages / cache_file.relative_to(source_root)
            if target.parent.is_dir():
                shutil.copy(cache_file, target)


@pytest.mark.skipif(sys.platform == "win32", reason="assumes a POSIX environment's layout")
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.extended
def test_installed_package_runs_the_scan(source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    venv.create("env")
    (packages,) = Path("env").resolve().glob("lib/*/site-packages")
    requirement = ROOT if source == "wheel" else f"git+{ROOT.as_uri()}"
    run_command(*PIP, "wheel", "--no-deps", "--no-index", "--no-build-isolation", "--wheel-dir", "dist", requirement)
    run_command(*PIP, "--python", "env", "install", "--no-deps", "--no-index", *Path("dist").glob("*.whl"))
    names = {path.name.partition("-")[0] for path in packages.iterdir()}
    assert names == {"rigkit", "rigkit_devices", "rigkit_plugins", "rigkit_scenarios"}
    (packages / "parent.pth").write_text(str(Path(pytest.__file__).parents[1]))

    assert run_command("env/bin/python", "-c", "import rigkit; print(rigkit.__file__)").startswith(str(packages))
    for name in ("ultrasound-autonomous", "nao-digits"):
        assert "compiles" in run_command("env/bin/rigkit", "check", name)
    assert len(list(packages.glob("rigkit_scenarios/ultrasound-autonomous/*.onnx"))) == 2
    if source == "git":
        return
    copy_kernel_caches(packages)
    scan = ("ultrasound-scan", "--profile", "no-images", "--duration", "10", "--json")
    summary = json.loads(run_command("env/bin/rigkit", "run", *scan))
    assert summary["metrics"]["force_mean_n"] == pytest.approx(10, abs=0.3)
    assert Path(summary["folder"], "report.html").exists()
