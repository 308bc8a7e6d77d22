"""A run's report: one HTML file, made from its recording."""

from rigkit.tools.reporting.page import report

__all__ = ["report"]
