"""Runs one analyzer on files, with no scenario."""

from rigkit.tools.analysis.batch import analyze
from rigkit.tools.analysis.runner import Attachment

__all__ = ["Attachment", "analyze"]
