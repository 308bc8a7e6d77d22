"""Reads, overlays and validates scenario files."""
