"""Locates obstacles from the waves that they scatter."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo(f"scattering.{name}", "analyzer", summary, f"{__name__}.{name}:{class_name}")
        for name, class_name, summary in (
            ("locate", "Locate", "Finds the centres, radii and number of discs from a scattered field"),
            ("score", "LocationScore", "Compares the centres found with a simulation's true ones"),
        )
    ]


@rigkit.hookimpl
def rigkit_commands() -> list[rigkit.CommandInfo]:
    return [
        rigkit.CommandInfo(f"{verb} scattering", summary, f"{__name__}.commands:{verb}_scattering")
        for verb, summary in (
            ("train", "A network from far fields to obstacles' positions."),
            ("evaluate", "Locating obstacles: points, aperture, wavenumber and closeness."),
        )
    ]
