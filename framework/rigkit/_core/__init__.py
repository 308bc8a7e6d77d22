"""The private core. `__init__.pyi` lists the names that `rigkit.lowlevel` makes public."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
