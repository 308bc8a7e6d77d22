"""Of a directory, a cluster is sent only the files that a job reads."""

import shutil
from pathlib import Path

import distributed
import PIL.Image
import pytest

import rigkit
from paths import FIXTURE_ROOT
from rigkit.kit.pool import cluster
from rigkit.kit.pool.snapshots import SnapshotStore, capture_snapshot
from rigkit.tools.sweeping.pinning import load_pinned
from rigkit_devices.ct.scan import Ct

CT_FIXTURES = FIXTURE_ROOT / "ct"


def write_export():
    """Write two series and an unrelated file to `export`, and return the file names of each series."""
    shutil.copytree(CT_FIXTURES / "ct-no-preamble" / "scan", "export/a")
    shutil.copytree(CT_FIXTURES / "ct-one-missing-slice" / "scan", "export/b")
    Path("export/notes.txt").write_text("another patient")
    return [{f"{name}/{file.name}" for file in Path("export", name).iterdir()} for name in "ab"]


def test_a_sweep_pins_only_the_files_that_its_sensors_read():
    series_files = write_export()
    PIL.Image.new("L", (4, 4)).save("export/frame.png")

    def list_pinned_files(config):
        store = SnapshotStore()
        load_pinned(store, lambda: rigkit.load({"components": {"source": config}}))
        (snapshot,) = store.snapshots.values()
        return set(snapshot.contents)

    assert list_pinned_files({"use": "files.pictures", "folder": "export"}) == {"frame.png"}
    assert list_pinned_files({"use": "files.ct", "path": "export"}) == set.union(*series_files)
    assert list_pinned_files({"use": "files.ct", "path": "export#2"}) in series_files


@pytest.mark.slow
def test_analyze_sends_each_job_only_its_series(monkeypatch):
    series_files = write_export()
    sent_files = []

    class SliceCounter(rigkit.Analyzer):
        inputs = {"scan": rigkit.Input(Ct)}

        def analyze(self, scan):
            return {"slices": len(scan.values), "sum": int(scan.values.sum())}

    def capture_and_delete(source, *arguments, **options):
        snapshot = capture_snapshot(source, *arguments, **options)
        sent_files.append(set(snapshot.contents))
        for name in snapshot.contents:  # The worker must use its copy.
            Path("export", name).unlink()
        return snapshot

    expected = list(rigkit.analyze(SliceCounter, "export", workers=1))
    monkeypatch.setattr(cluster, "capture_snapshot", capture_and_delete)
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0", "processes": False}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as dask_cluster:
        assert list(rigkit.analyze(SliceCounter, "export", scheduler=dask_cluster.scheduler_address)) == expected
    assert sorted(sent_files, key=len) == series_files
    assert sorted(record["slices"] for record in expected) == [4, 6]
