"""Ultrasound scanners that use OpenIGTLink, as most do through PLUS."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    summary = "An ultrasound scanner's frames over OpenIGTLink, as PLUS sends them"
    return [rigkit.ComponentInfo("openigtlink", "sensor", summary, f"{__name__}.driver:Scanner")]


@rigkit.hookimpl
def rigkit_emulators() -> list[rigkit.EmulatorInfo]:
    return [rigkit.EmulatorInfo("openigtlink", f"{__name__}.emulator:ScannerEmulator")]
