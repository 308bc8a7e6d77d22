"""Making far fields beside textbook Nystrom and acoustotreams, and locating discs beside a multi-start search."""

import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from scipy.special import hankel1

import rigkit
from rigkit import Array
from rigkit_devices.scattering.arrays import ComplexArray
from rigkit_devices.scattering.forward import sample_centres, scatter
from rigkit_devices.scattering.layout import Layout
from rigkit_devices.scattering.shapes import Shape, disc, kite
from rigkit_devices.scattering.waves import make_waves
from rigkit_plugins.scattering import evaluation
from rigkit_plugins.scattering.fitter import Fitter
from rigkit_plugins.scattering.library import sample_scenes
from rigkit_plugins.scattering.matching import compute_position_error
from rigkit_plugins.scattering.problem import Problem

K = 5.0
RING = Layout.arc(5.0)


def measure_cpu_time[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    start_time = time.process_time()
    result = function()
    return time.process_time() - start_time, result


def solve_textbook(shape: Shape, centres: ComplexArray, nodes: int) -> ComplexArray:
    """Colton and Kress, section 3.5: every block is filled for every scene, and the whole system solved."""
    z, dz, ddz = (shape.sample_boundary(nodes, n) for n in range(3))
    t = 2 * np.pi * np.arange(nodes) / nodes
    m = np.arange(1, nodes // 2)
    eye = np.eye(nodes)
    weights = -4 * np.pi / nodes * (np.cos(np.outer(t, m)) @ (1 / m) + np.cos(nodes // 2 * t) / nodes)
    weights = weights[np.abs(np.subtract.outer(range(nodes), range(nodes)))]
    logs = np.log(4 * np.sin(np.subtract.outer(t, t) / 2) ** 2 + eye)
    speed = np.abs(dz)

    def build_block(a: complex, b: complex) -> ComplexArray:
        offsets = (z + a)[:, None] - (z + b) + (a == b) * eye
        r = np.abs(offsets)
        facing = (offsets * (-1j * dz).conj()).real / r
        h0 = hankel1(0, K * r)
        h1 = hankel1(1, K * r)
        matrix = 0.5j * K * (h1 * facing - 1j * h0 * speed)
        if a != b:
            return 2 * np.pi / nodes * matrix
        log_coefficient = -K / (2 * np.pi) * (h1.real * facing - 1j * h0.real * speed)
        smooth = matrix - log_coefficient * logs
        np.fill_diagonal(log_coefficient, 1j * K * speed / (2 * np.pi))
        single = (0.5j - (np.euler_gamma + np.log(K * speed / 2)) / np.pi) * speed
        np.fill_diagonal(smooth, -(ddz / dz).imag / (2 * np.pi) - 1j * K * single)
        return eye + weights * log_coefficient + 2 * np.pi / nodes * smooth

    points = np.concatenate([z + centre for centre in centres])
    directions = np.exp(1j * RING.angles)[:, None]
    system = np.block([[build_block(a, b) for b in centres] for a in centres])
    density = np.linalg.solve(system, -2 * np.exp(1j * K * points.real))
    far = np.tile((directions * (-1j * dz).conj()).real + speed, len(centres)) * np.exp(
        -1j * K * (directions * points.conj()).real
    )
    return np.exp(-0.25j * np.pi) * np.sqrt(K / (8 * np.pi)) * 2 * np.pi / nodes * far @ density


def run_acoustotreams(scenes: Array) -> tuple[float, ComplexArray]:
    """Return the peer's own CPU time, which excludes its start-up, and the fields."""
    command = [Path(sys.prefix, "acoustotreams/bin/python"), Path(__file__).with_name("acoustotreams_peer.py")]
    job = pickle.dumps((K, RING.angles.tolist(), complex(RING.far_factor), scenes.tolist()))
    seconds, fields = pickle.loads(subprocess.check_output(command, input=job))
    return seconds, np.array(fields)


def _measure_forward() -> Iterator[tuple[str, str, str]]:
    for name, shape, nodes in (("discs", disc(0.3), 40), ("kites", kite(0.2), 64)):
        scenes = sample_centres([shape] * 2, 50_000, np.random.default_rng(11))
        scatter(RING, [shape] * 2, scenes[:1], 1e-6)
        rigkit_seconds, fields = measure_cpu_time(
            lambda shape=shape, scenes=scenes: scatter(RING, [shape] * 2, scenes, 1e-8)
        )
        yield f"Far fields, two {name}: rigkit", f"{rigkit_seconds / 50:.4f} ms", ""
        peer_scenes = scenes[:200]
        peers = {
            "textbook Nystrom": measure_cpu_time(
                lambda s=shape, f=peer_scenes, n=nodes: [solve_textbook(s, scene @ (1, 1j), n) for scene in f]
            )
        }
        for peer, (peer_seconds, peer_fields) in (
            peers | {"acoustotreams": run_acoustotreams(peer_scenes)} if shape.is_disc else peers
        ).items():
            max_error = (np.linalg.norm(peer_fields - fields[:200], axis=1) / np.linalg.norm(peer_fields, axis=1)).max()
            result = f"{peer_seconds * 5:.1f} ms, within {max_error:.0e} of rigkit"
            yield (
                f"Far fields, two {name}: {peer}",
                result,
                f"{peer_seconds * 250 / rigkit_seconds:.0f} x rigkit's time",
            )


def _measure_locating() -> Iterator[tuple[str, str, str]]:
    centres, _, fields = evaluation.generate_scenes(evaluation.SETUPS[evaluation.BASE], 200, seed=11)
    analyzer = rigkit.lowlevel.create_component("scattering.locate", {"radius": 0.3, "count": 2})
    waves = [make_waves(RING, field) for field in fields]
    analyzer.reset(0)
    analyzer.analyze(0, waves[0])
    rigkit_seconds, estimates = measure_cpu_time(lambda: [analyzer.analyze(0, sample)["centres"] for sample in waves])
    target_error = np.mean(list(map(compute_position_error, estimates, centres, strict=True)))
    yield "Locating two discs: rigkit", f"{rigkit_seconds * 5:.2f} ms, error {target_error:.4f}", ""
    problem = Problem(RING, 0.3)
    rng = np.random.default_rng(0)
    coarse = Fitter(problem, 2)
    fine = Fitter(problem, 2, is_fine=True)
    for start_count in (64, 128, 256, 512, 1024, 2048):
        initial_scenes = [sample_scenes(problem, 2, start_count, rng) for _ in fields]
        pairs = list(zip(initial_scenes, fields, strict=True))
        peer_seconds, estimates = measure_cpu_time(
            lambda p=pairs: [fine.fit_scenes(coarse.fit_scenes(a, u).scenes[:1], u).scenes[0] for a, u in p]
        )
        if (
            peer_error := np.mean(list(map(compute_position_error, estimates, centres, strict=True)))
        ) <= 1.1 * target_error:
            break
    result = f"{peer_seconds * 5:.1f} ms, error {peer_error:.4f}"
    yield (
        f"Locating two discs: {start_count} random starts",
        result,
        f"{peer_seconds / rigkit_seconds:.0f} x rigkit's time",
    )


def rows() -> Iterator[tuple[str, str, str]]:
    yield from _measure_forward()
    yield from _measure_locating()
