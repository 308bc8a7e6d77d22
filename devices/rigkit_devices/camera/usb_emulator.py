"""Emulates a webcam or frame grabber as a video file that is written while it is read."""

from collections.abc import Mapping

from rigkit import Pixels
from rigkit.kit.wire import Pipe
from rigkit_devices.camera.screen import ScreenEmulator


class UsbEmulator(ScreenEmulator):
    """Writes the simulated image to a named pipe, in the YUV4MPEG2 format."""

    address = {"device": "emulated"}
    pipe: Pipe | None = None

    def open(self) -> dict[str, object]:
        self.pipe = Pipe(self, "video.y4m")
        return {"device": str(self.pipe.path)}

    def step(self, now: float, sample: Mapping[str, Pixels] | None) -> None:
        assert self.pipe is not None
        link = self.pipe.poll()
        if link is not None and sample is not None and self.can_send_frame(link) and self.fault != "freeze":
            planes = self.render_yuv_screen(sample["image"], self.settings.resolution)
            if not link.state:
                link.state["has_header"] = True
                link.send(f"YUV4MPEG2 W{planes.shape[1]} H{len(planes) * 2 // 3} F25:1 Ip C420jpeg\n".encode())
            link.send(b"FRAME\n" + planes.tobytes())

    def close(self) -> None:
        if self.pipe is not None:
            self.pipe.close()
