"""Bessel and Hankel functions of all orders at once, for kernels: a kernel that calls SciPy's cannot be cached."""

from math import cos, log, pi, sin, sqrt

from rigkit import Array
from rigkit.kit.kernels import kernel
from rigkit_devices.scattering.arrays import ComplexArray
from rigkit_devices.scattering.products import multiply_complex

SCRATCH_LENGTH = 400
"""The length of `scratch`, which is enough for arguments and orders up to 250."""
_EULER_GAMMA = 0.5772156649015329
_MIN_ASYMPTOTIC_ARGUMENT = 20.0


@kernel
def compute_bessel_j(x: float, order: int, scratch: Array) -> int:
    """Fill `scratch` with J_n(x) from n = 0 to beyond `order` by Miller's recurrence. Return the last order filled."""
    min_order = max(order, int(x))
    start_order = 2 * ((min_order + 12 + int(sqrt(16.0 * min_order))) // 2)
    scratch[start_order + 1] = 0.0
    scratch[start_order] = 1e-280
    two_over_x = 2.0 / x
    total = 0.0
    for n in range(start_order, 0, -1):
        scratch[n - 1] = n * two_over_x * scratch[n] - scratch[n + 1]
        if abs(scratch[n - 1]) > 1e250:
            for m in range(n - 1, start_order + 1):
                scratch[m] *= 1e-250
    for n in range(2, start_order + 1, 2):
        total += scratch[n]
    scale = 1.0 / (scratch[0] + 2 * total)
    for n in range(start_order + 1):
        scratch[n] *= scale
    return start_order


@kernel
def compute_hankel_01(x: float, scratch: Array) -> tuple[complex, complex]:
    """Return H_0(x) and H_1(x) of the first kind, by Neumann's series or, for large `x`, by Hankel's expansion."""
    if x < _MIN_ASYMPTOTIC_ARGUMENT:
        start_order = compute_bessel_j(x, 1, scratch)
        even_sum = 0.0
        odd_sum = 0.0
        sign = -1.0
        for n in range(1, start_order // 2 + 1):
            even_sum += sign * scratch[2 * n] / n
            odd_sum += sign * (scratch[2 * n - 1] - scratch[2 * n + 1]) / n
            sign = -sign
        j0 = scratch[0]
        j1 = scratch[1]
        log_term = log(x / 2) + _EULER_GAMMA
        y0 = 2 / pi * (log_term * j0 - 2 * even_sum)
        y1 = 2 / pi * (log_term * j1 - j0 / x + odd_sum)
        return complex(j0, y0), complex(j1, y1)
    term0 = term1 = sum0 = sum1 = 1.0 + 0j
    for n in range(1, 36):
        square = (2 * n - 1) ** 2
        step = 1 / (8 * n * x)
        term0 = multiply_complex(term0, complex(0, -square * step))
        term1 = multiply_complex(term1, complex(0, (4 - square) * step))
        sum0 = sum0 + term0
        sum1 = sum1 + term1
        if abs(term0.real) + abs(term0.imag) < 1e-16:
            break
    wave = sqrt(2 / (pi * x)) * complex(cos(x - pi / 4), sin(x - pi / 4))
    return wave * sum0, -1j * wave * sum1


@kernel
def compute_outgoing_waves(kz: complex, order: int, waves: ComplexArray, scratch: Array) -> None:
    """Set waves[order + n] to H_n(|kz|) exp(i n arg kz), for n from -order to order."""
    x = sqrt(kz.real**2 + kz.imag**2)
    hankel, next_hankel = compute_hankel_01(x, scratch)
    direction = kz * (1 / x)
    phase = 1.0 + 0j
    sign = 1.0
    two_over_x = 2 / x
    for n in range(order + 1):
        waves[order + n] = multiply_complex(hankel, phase)
        waves[order - n] = multiply_complex(multiply_complex(sign, hankel), phase.conjugate())
        following = multiply_complex((n + 1) * two_over_x, next_hankel) - hankel
        hankel = next_hankel
        next_hankel = following
        phase = multiply_complex(phase, direction)
        sign = -sign
