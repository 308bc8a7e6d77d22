"""The array types of the scattering solvers."""

import numpy as np
from numpy.typing import NDArray

type ComplexArray = NDArray[np.complex128]
type IndexArray = NDArray[np.signedinteger]
