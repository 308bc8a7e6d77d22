"""A page that shows a run, live or from its recording."""

from rigkit.tools.viewer.live import Viewer
from rigkit.tools.viewer.player import view

__all__ = ["Viewer", "view"]
