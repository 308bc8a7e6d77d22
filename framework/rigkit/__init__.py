"""Run a rig of sensors, actuators, policies and analyzers from one YAML file.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that a plugin's entry point
and `rigkit --help` pay for neither NumPy nor pydantic.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
