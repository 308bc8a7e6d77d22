"""`rigkit report` replaces only its own report of the same run."""

import os
import shutil
import stat
from pathlib import Path

import pytest

import fake_components
import rigkit
from paths import FIXTURE_ROOT
from rigkit.kit.outputs import ProtectedFile
from runners import run_cli


def record_run(directory):
    """Record a run of one text signal, whose report needs few plots."""
    fake_components.run_scenario(
        {"duration": 0.05, "components": {"talker": {"use": fake_components.Talker, "words": "text"}}}, out=directory
    )


def assert_refused(run, path):
    content = Path(path).read_bytes()
    with pytest.raises(rigkit.InputError, match="already exists and is not an unedited report of this run"):
        rigkit.report(run, path)
    assert Path(path).read_bytes() == content


@pytest.mark.slow
def test_report_replaces_only_an_unedited_report_of_the_same_run():
    record_run("first")
    record_run("second")
    Path("shared.html").touch()  # As `mktemp` leaves it.
    path = rigkit.report("first", "shared.html")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert_refused("second", path)
    shutil.copy(path, "second/report.html")
    assert_refused("second", "second/report.html")

    Path("first").rename("moved")
    path.chmod(0o644)
    rigkit.report("moved", path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    for edited in (path.read_bytes().replace(b"</h1>", b" (reviewed)</h1>"), path.read_bytes() + b"<p>A note"):
        Path("edited.html").write_bytes(edited)
        assert_refused("moved", "edited.html")
    assert sorted(os.listdir()) == ["edited.html", "moved", "second", "shared.html"]  # noqa: PTH208


@pytest.mark.slow
def test_report_keeps_the_recording_and_the_users_files():
    record_run("run")
    Path("notes.html").write_text("<h1>Notes</h1></html>")
    assert "notes.html already exists" in run_cli("report", "run", "--out", "notes.html", code=2).stderr
    assert Path("notes.html").read_text() == "<h1>Notes</h1></html>"
    shutil.copy("notes.html", "run/report.html")
    assert_refused("run", "run/report.html")
    Path("link.html").symlink_to("run/recording.mcap")
    assert_refused("run", "link.html")
    shutil.copy("run/recording.mcap", "recording.html")
    assert_refused("recording.html", "recording.html")
    with pytest.raises(rigkit.InputError, match=r"ends in \.html"):
        rigkit.report("run", "run/recording.mcap")


@pytest.mark.slow
def test_unsigned_report_is_replaced_only_in_its_own_run_directory():
    shutil.copytree(FIXTURE_ROOT / "unsigned_report", "old")
    record_run("other")
    shutil.copy("old/report.html", "other")
    assert_refused("other", "other/report.html")
    assert_refused("old", "other/report.html")
    assert rigkit.report("old").read_bytes() != (FIXTURE_ROOT / "unsigned_report/report.html").read_bytes()


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_file_created_during_the_computation_is_kept(monkeypatch, has_hard_links):
    def refuse_link(path, target):
        raise PermissionError

    if not has_hard_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse_link)
    first, second = (ProtectedFile(Path("result"), "this result", lambda path: False) for _ in range(2))
    first.write(b"first")
    with pytest.raises(rigkit.InputError, match="already exists"):
        second.write(b"second")
    assert [path.read_bytes() for path in Path().iterdir()] == [b"first"]
