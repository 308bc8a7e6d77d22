"""Sensors that play files, the readers behind `rigkit analyze`, and exporters."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo(f"files.{name}", "sensor", summary, f"{__name__}.{name}:{name.title()}Sensor")
        for name, summary in (
            ("table", "Plays the rows of a table of numbers"),
            ("pictures", "Plays a directory of images"),
            ("video", "Plays a video file"),
        )
    ] + [rigkit.ComponentInfo("print", "actuator", "Prints text on the terminal", f"{__name__}.console:Print")]


@rigkit.hookimpl
def rigkit_readers() -> list[rigkit.ReaderInfo]:
    return [
        rigkit.ReaderInfo("image", "rigkit.kit.picture:ImageReader"),
        rigkit.ReaderInfo("table", "rigkit.kit.table:TableReader"),
    ]


@rigkit.hookimpl
def rigkit_exporters() -> list[rigkit.ExporterInfo]:
    return [rigkit.ExporterInfo(name, f"{__name__}.to_{name}:write") for name in ("csv", "animation")]
