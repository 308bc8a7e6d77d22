"""Writes a run in another format, through an exporter plugin."""

import os
from pathlib import Path

import rigkit
from rigkit.kit.directories import create_unique_directory
from rigkit.lowlevel import convert_write_errors, create_private_directory

INCOMPLETE_MARKER = "INCOMPLETE.txt"
"""The file that an export's directory holds until the export has finished, and afterwards if samples are missing."""


def export(run: str | os.PathLike[str], to: str, out: str | os.PathLike[str] | None = None) -> Path:
    """Export `run` in the format `to`, and return the output directory.

    `out` must be new or empty. The default is a directory named for the format in the run's. If the recording is
    damaged, what is intact is exported, and `INCOMPLETE.txt` lists what is missing. Raises InputError.
    """
    write = rigkit.installed().exporters.load(to.lower())
    recording = rigkit.Recording(run)
    output_directory = create_unique_directory(recording.path.with_name(to.lower())) if out is None else Path(out)
    create_private_directory(output_directory)
    marker = output_directory / INCOMPLETE_MARKER
    with convert_write_errors(output_directory):
        marker.write_text("This export has not finished: it is still running, or it failed or was killed.\n", "utf-8")
        try:
            write(recording, output_directory)
        except BaseException:
            # Leave a directory that received no data empty, so that it can be named again.
            if list(output_directory.iterdir()) == [marker]:
                marker.unlink()
            raise
        if recording.is_damaged:
            lines = ["This export has all that could be read from a damaged recording:", *recording.problems]
            marker.write_text("\n- ".join(lines) + "\n", "utf-8")
        else:
            marker.unlink()
    return output_directory
