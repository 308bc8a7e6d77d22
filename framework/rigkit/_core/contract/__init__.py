"""What a plugin implements: components, ports, signal types, errors and emulators."""
