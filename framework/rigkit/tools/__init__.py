"""What the command line does, as Python calls on the public API."""
