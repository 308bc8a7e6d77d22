"""Runs emulators and simulated devices in a separate process."""
