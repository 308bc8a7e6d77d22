"""`rigkit calibrate --out` replaces only a calibration, and only one section of it."""

import json
import os
import stat
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rigkit
from paths import FIXTURE_ROOT
from rigkit_plugins.calibration.command import calibrate


@pytest.fixture
def pivot_log():
    rotations = Rotation.from_rotvec(np.random.default_rng(0).uniform(-0.5, 0.5, (20, 3)))
    rows = np.hstack([0.3 - rotations.apply([0, 0, 0.2]), rotations.as_quat()])
    np.savetxt("pivot.csv", rows, delimiter=",", header="x,y,z,qx,qy,qz,qw", comments="")
    return "pivot.csv"


@pytest.mark.parametrize(
    "content",
    [
        b"notes",
        b"\x89PNG\xff",
        b"[]",
        b'{"camera_matrix": [1, 0, 0]}',
        b'{"format": 3}',
        b'{"time": {"offset": 0.1, "comment": "measured twice"}}',
        b'{"time": {"offset": 0.1}, "time": {"offset": 0.2}}',
        pytest.param(b"{}" + b" " * 2**20 + b"more data", id="data after the size limit"),
    ],
)
def test_another_file_is_not_replaced(pivot_log, content):
    Path("other.json").write_bytes(content)
    with pytest.raises(rigkit.InputError, match=r"other\.json: not a calibration.*unchanged"):
        calibrate("tip", pivot_log, out="other.json")
    assert Path("other.json").read_bytes() == content


def test_special_file_is_not_opened(pivot_log):
    os.mkfifo("pipe")
    for path in ("pipe", "."):
        with pytest.raises(rigkit.InputError, match="not a regular file"):
            calibrate("tip", pivot_log, out=path)


def test_other_sections_permissions_and_a_symbolic_link_are_kept(pivot_log):
    before = json.loads((FIXTURE_ROOT / "format_1/calibration.json").read_text())
    shared_file = Path("shared.json")
    shared_file.write_text(json.dumps(before))
    shared_file.chmod(0o640)
    Path("link.json").symlink_to(shared_file)
    calibrate("tip", pivot_log, out="link.json")
    after = json.loads(shared_file.read_text())
    assert after["tip"]["tool"] == pytest.approx([0, 0, 0.2])
    assert after == before | {"format": 2, "tip": after["tip"]}
    assert Path("link.json").is_symlink()
    assert stat.S_IMODE(shared_file.stat().st_mode) == 0o640
