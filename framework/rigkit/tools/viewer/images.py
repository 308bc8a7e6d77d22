"""Shows the newest frame of every image signal."""

import cv2
import numpy as np
import viser

from rigkit import Pixels
from rigkit.kit.picture import convert_for_display
from rigkit.tools.viewer.history import History

_MAX_SIDE = 640


def make_thumbnail(values: cv2.typing.MatLike) -> Pixels:
    """Return the image or grid `values` as RGB, downscaled to at most 640 pixels a side."""
    factor = _MAX_SIDE / max(values.shape[:2])
    if factor < 1:
        size = [max(round(side * factor), 1) for side in values.shape[1::-1]]
        values = cv2.resize(values, size, interpolation=cv2.INTER_AREA)
    image = convert_for_display(values)
    return image if image.ndim == 3 else np.dstack([image] * 3)


class ImageColumn:
    """Adds an image element to `gui` for each of the signals `names`."""

    def __init__(self, gui: viser.GuiApi, names: list[str]) -> None:
        blank = np.zeros((1, 1, 3), np.uint8)
        self._handles = {name: gui.add_image(blank, label=name, jpeg_quality=85, visible=False) for name in names}
        self._displayed_values: dict[str, object] = {}

    def update_images(self, history: History) -> None:
        """Send each image in `history` that has changed since the last call."""
        for name, handle in self._handles.items():
            values = history.latest_values.get(name)
            if values is not None and values is not self._displayed_values.get(name):
                handle.image = make_thumbnail(values)
                self._displayed_values[name] = values
            handle.visible = values is not None
