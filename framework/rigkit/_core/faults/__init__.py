"""Fault injection, for testing how a rig stops."""
