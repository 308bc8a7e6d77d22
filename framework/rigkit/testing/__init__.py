"""A pytest suite that checks any component against the contract of its role.

from rigkit.testing import Conformance

class TestThermometer(Conformance):
    use = "thermometer"
"""

from rigkit.testing.conformance import Conformance

__all__ = ["Conformance"]
