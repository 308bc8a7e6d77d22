"""Any scenario as a Gymnasium environment."""

from rigkit.tools.environment.env import Environment

__all__ = ["Environment"]
