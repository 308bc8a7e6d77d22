"""Tracked ultrasound in the PLUS toolkit's sequence files, which 3D Slicer opens."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    summary = "Plays a PLUS sequence (.igs.mha, .igs.nrrd): frames and their poses"
    return [rigkit.ComponentInfo("files.plus", "sensor", summary, f"{__name__}.sensor:PlusSensor")]


@rigkit.hookimpl
def rigkit_readers() -> list[rigkit.ReaderInfo]:
    return [rigkit.ReaderInfo("sweep", f"{__name__}.sources:SweepReader")]


@rigkit.hookimpl
def rigkit_exporters() -> list[rigkit.ExporterInfo]:
    return [rigkit.ExporterInfo("plus", f"{__name__}.export:write")]
