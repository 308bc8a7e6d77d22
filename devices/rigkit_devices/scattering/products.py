"""Complex products for the inner loops of kernels."""

from rigkit.kit.kernels import inline_kernel
from rigkit_devices.scattering.arrays import ComplexArray


@inline_kernel
def multiply_complex(a: complex, b: complex) -> complex:
    """Return a * b. Numba's operator recovers infinities as Python does, in a call that makes a loop 5 times slower."""
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


@inline_kernel
def add_scaled(target: ComplexArray, factor: complex, source: ComplexArray) -> None:
    """Add `factor` * `source` to `target` in place. `source` may be longer."""
    for n in range(len(target)):
        target[n] += multiply_complex(factor, source[n])


@inline_kernel
def compute_dot(first: ComplexArray, second: ComplexArray) -> complex:
    """Return the unconjugated dot product over the length of `first`."""
    total = 0j
    for n in range(len(first)):
        total += multiply_complex(first[n], second[n])
    return total
