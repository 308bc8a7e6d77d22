"""CT scans: from DICOM, NIfTI and image files, or generated with synthetic cysts."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo(name, "sensor", summary, f"{__name__}.sensors:{target}")
        for name, target, summary in (
            ("files.ct", "CtFiles", "Plays CT scans slice by slice, from DICOM, NIfTI or images"),
            ("sim.ct", "SimCt", "Scans generated abdomens that hold synthetic cysts"),
        )
    ]


@rigkit.hookimpl
def rigkit_readers() -> list[rigkit.ReaderInfo]:
    return [rigkit.ReaderInfo("ct", f"{__name__}.reader:CtReader")]


@rigkit.hookimpl
def rigkit_commands() -> list[rigkit.CommandInfo]:
    return [rigkit.CommandInfo("series", "List the DICOM series in a directory.", f"{__name__}.listing:print_series")]
