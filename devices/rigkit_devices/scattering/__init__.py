"""Waves scattered by obstacles in two dimensions: the solvers, files of measurements, and a simulated array."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo(name, role, summary, f"{__name__}.{target}")
        for name, role, target, summary in (
            ("sim.obstacles", "world", "simulated:Obstacles", "Obstacles that drift and bounce within a circle"),
            ("sim.array", "sensor", "simulated:SimArray", "Receivers of the wave that the obstacles scatter"),
            ("files.waves", "sensor", "files:WaveFiles", "Plays files of scattered waves, one a sample"),
        )
    ]


@rigkit.hookimpl
def rigkit_readers() -> list[rigkit.ReaderInfo]:
    return [rigkit.ReaderInfo("waves", f"{__name__}.files:WaveReader")]
