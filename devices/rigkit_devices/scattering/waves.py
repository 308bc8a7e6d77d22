"""The signal that carries a measured field."""

import numpy as np

from rigkit import Data
from rigkit_devices.scattering.arrays import ComplexArray
from rigkit_devices.scattering.layout import Layout


class Waves(Data):
    """A mapping with the lists `angle`, `re` and `im`, in the conventions of `layout.py`.

    It may also list each value's `incidence`, `k`, `frequency` and `view`, and give `source_distance`,
    `receiver_distance`, `extent`, `noise` and `gain`, which are the defaults of the analyzer's settings of those names.
    """


def make_waves(layout: Layout, values: ComplexArray) -> dict[str, object]:
    """Return the `Waves` sample for the field `values`, measured in `layout`."""
    distances = {name: getattr(layout, name) for name in ("source_distance", "receiver_distance")}
    finite_distances = {name: distance for name, distance in distances.items() if distance < np.inf}
    columns = {"angle": layout.angles, "incidence": layout.incidences, "k": np.full(len(values), layout.k)}
    return {**columns, "re": values.real, "im": values.imag, **finite_distances}
