"""Combines the engine with recording, emulation and worker processes."""
