"""The base class of the emulators of cameras and scanners."""

import cv2
import numpy as np

from rigkit import Emulator, InputError, Pixels, Sensor
from rigkit.kit.wire import Link
from rigkit_devices.camera.framing import ImageStream


class ScreenEmulator(Emulator):
    """Draws the simulated image on a black screen, in the region that the driver's `crop` selects."""

    rate = 25.0

    def __init__(self, settings: ImageStream.Settings, device: Sensor) -> None:
        super().__init__(settings, device)
        if "image" not in device.outputs:
            raise InputError("the simulated device that it replaces has no output `image`")

    @classmethod
    def simulated(cls, settings: ImageStream.Settings) -> dict[str, object]:
        return {"use": "sim.probe" if settings.frame == "probe" else "sim.camera"}

    def render_screen(self, image: Pixels, size: tuple[int, int] | None = None) -> Pixels:
        """Return a screen that shows `image`. Its width and height, `size`, are rounded up to even for video formats.

        By default the screen ends at the bottom right corner of the crop, or has the size of `image`.
        """
        left, top, right, bottom = self.settings.crop or (0, 0, *(size or image.shape[1::-1]))
        width, height = size or (right, bottom)
        screen = np.zeros((height + height % 2, width + width % 2, *image.shape[2:]), np.uint8)
        region = screen[top:bottom, left:right]
        if region.size:
            region[:] = cv2.resize(np.ascontiguousarray(image), region.shape[1::-1])
        return screen

    def render_yuv_screen(self, image: Pixels, size: tuple[int, int] | None = None) -> Pixels:
        """Return the screen of `render_screen` as planar YUV 4:2:0, which has 1.5 times as many rows."""
        screen = self.render_screen(image, size)
        rgb_screen = screen if screen.ndim == 3 else cv2.cvtColor(screen, cv2.COLOR_GRAY2RGB)
        return np.asarray(cv2.cvtColor(rgb_screen, cv2.COLOR_RGB2YUV_I420), np.uint8)

    @staticmethod
    def can_send_frame(link: Link) -> bool:
        """Return whether `link` is open with nothing queued. A real device drops frames for a slow client."""
        return link.open and not link.has_unsent_data
