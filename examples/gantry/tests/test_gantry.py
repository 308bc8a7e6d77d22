from pathlib import Path

import pytest

import rigkit
from rigkit.testing import Conformance


class TestGantry(Conformance):
    use = "gantry"


class TestCell(Conformance):
    use = "gantry.cell"


def scan(**options):
    scenario = Path(__file__).parent.parent / "scan.yaml"
    return rigkit.run(scenario, profiles=["gantry", "no-images"], record=False, **options)


@pytest.mark.parametrize("stiffness", [500, 1500, 3000])
def test_unchanged_controller_holds_its_force_and_tilt(stiffness):
    summary = scan(settings={"patient.stiffness": stiffness})
    assert summary.status == "completed"
    assert summary.metrics["force_mean_n"] == pytest.approx(10, abs=0.2)
    assert summary.metrics["force_sd_n"] <= 0.6
    assert summary.metrics["force_peak_n"] < 15
    assert summary.metrics["tilt_mean_deg"] <= 3


@pytest.mark.parametrize("kind", ["freeze", "nan", "disconnect"])
def test_probe_backs_off_when_the_load_cell_fails(kind):
    summary = scan(faults=[f"wrist:{kind}@8"])
    assert summary.exit_code == 3
    assert "wrist" in summary.reason
    assert 9 < summary.metrics["force_peak_n"] < 15
    assert summary.metrics["force_final_n"] == 0
