"""Runs a plan's ticks under the guard."""
