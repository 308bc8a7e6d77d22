"""Sensors and actuators, and the physics and file formats behind them."""
