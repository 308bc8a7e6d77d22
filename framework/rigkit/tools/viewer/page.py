"""Lays out the page. Its content follows from the manifest, so any plugin's signals appear."""

from typing import Any

import viser

from rigkit.tools.curves import LimitCurve
from rigkit.tools.viewer import plots, tables
from rigkit.tools.viewer.history import NON_NUMERIC_MESSAGES, History
from rigkit.tools.viewer.images import ImageColumn
from rigkit.tools.viewer.scene import Scene
from rigkit.tools.viewer.server import open_server

REFRESH_INTERVAL = 0.1
"""Seconds."""
TOP_ORDER = 0.0
"""The `order` that puts a caller's control above the page's own."""


class Page:
    """Serves a page at `link` for the run that `manifest` describes, with a plot for each of `limits`."""

    def __init__(self, manifest: dict[str, Any], limits: list[LimitCurve]) -> None:
        self.history = history = History(manifest)
        self.server, self.link = open_server(manifest["name"])
        gui = self.server.gui
        gui.configure_theme(show_logo=False, show_share_button=False, brand_color=(31, 111, 178))
        self._scene = Scene(self.server, history)
        formatters = (tables.format_state, tables.format_devices, tables.format_texts)
        self._html_handles = {formatter: gui.add_html("") for formatter in formatters}
        self._plots = plots.add_timing_plots(gui, history)
        gui.main_panel.dock_left()
        gui.main_panel.set_width(320)

        messages = {name: history.signals[name]["message"] for name in history.component_signals}
        signal_panel = self._add_panel(380)
        if any(message not in NON_NUMERIC_MESSAGES for message in messages.values()):
            with signal_panel.add_tab("Plots"):
                self._plots += plots.add_signal_plots(gui, history, limits)
        with signal_panel.add_tab("Values"):
            self._html_handles[tables.format_values] = gui.add_html("")
        image_signals = [name for name, message in messages.items() if message == "image"]
        # If the 3-D scene is empty, the images take its space too.
        column_count = 2 if self._scene.is_empty else 1
        self._image_columns = []
        for names in filter(None, (image_signals[start::column_count] for start in range(column_count))):
            with self._add_panel(390 if self._scene.is_empty else 290).add_tab("Pictures"):
                self._image_columns.append(ImageColumn(gui, names))
        self.redraw_all()

    def _add_panel(self, width: int) -> viser.PanelHandle:
        panel = self.server.gui.add_panel()
        panel.dock_right()
        panel.set_width(width)
        return panel

    def redraw_all(self) -> None:
        """Update every element from `history`, in one atomic message batch."""
        with self.server.atomic():
            for formatter, handle in self._html_handles.items():
                handle.content = formatter(self.history)
            for plot in self._plots:
                plot.update_curves(self.history)
            for column in self._image_columns:
                column.update_images(self.history)
            self._scene.update_nodes()
