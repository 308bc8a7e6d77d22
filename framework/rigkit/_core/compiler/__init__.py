"""Compiles a scenario to a plan."""
