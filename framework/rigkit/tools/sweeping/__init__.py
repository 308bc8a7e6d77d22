"""Runs a scenario for every combination of some settings, and every seed."""

from rigkit.tools.sweeping.sweep import Sweep, sweep

__all__ = ["Sweep", "sweep"]
