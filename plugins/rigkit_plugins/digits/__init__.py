"""Reads handwritten digits in images, and has a robot look for them and say them."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo(name, role, summary, f"{__name__}.{target}")
        for name, role, target, summary in (
            ("digits", "analyzer", "analyzer:Digits", "Finds handwritten digits in an image, and reads them"),
            ("digits.look", "policy", "look:Look", "Turns a head in search of digits, and centres them"),
            ("digits.announce", "policy", "announce:Announce", "Says each new reading once"),
            ("digits.score", "analyzer", "score:Score", "Counts the cards shown and those read correctly"),
        )
    ]


@rigkit.hookimpl
def rigkit_commands() -> list[rigkit.CommandInfo]:
    return [
        rigkit.CommandInfo("train digits", "The networks that read digits.", f"{__name__}.commands:train"),
        rigkit.CommandInfo("evaluate digits", "The CNN beside the BP network.", f"{__name__}.commands:evaluate"),
    ]
