"""A directory of images as a sensor."""

from pathlib import Path

from rigkit import Image, Output, Text
from rigkit.kit.picture import ImageReader
from rigkit_devices.files.playback import FilePlayback


class PicturesSensor(FilePlayback):
    """It plays images in natural order, frame2 before frame10. An unreadable one is skipped with a warning."""

    class Settings(FilePlayback.Settings):
        folder: Path
        """A directory of images, or one image."""

    settings: Settings
    outputs = {"image": Output(Image, "The image", frame="camera"), "name": Output(Text, "The image's file name")}

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, ImageReader(), settings.folder)
