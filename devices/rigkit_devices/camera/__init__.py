"""Network and USB cameras, and frame grabbers."""

import rigkit

_DRIVERS = (
    ("hikvision", "network:Hikvision", "rtsp_emulator:HikvisionEmulator", "A Hikvision network camera"),
    ("rtsp", "network:Rtsp", "rtsp_emulator:RtspEmulator", "Any camera with an RTSP stream"),
    ("usb_camera", "usb:UsbCamera", "usb_emulator:UsbEmulator", "A webcam or frame grabber"),
)


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo(name, "sensor", summary, f"{__name__}.{driver}") for name, driver, _, summary in _DRIVERS
    ]


@rigkit.hookimpl
def rigkit_emulators() -> list[rigkit.EmulatorInfo]:
    return [rigkit.EmulatorInfo(name, f"{__name__}.{emulator}") for name, _, emulator, _ in _DRIVERS]
