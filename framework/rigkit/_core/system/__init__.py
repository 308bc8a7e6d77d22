"""Operating system services: child processes, signals, priorities and paths."""
