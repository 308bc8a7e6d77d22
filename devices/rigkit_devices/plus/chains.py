"""Finds and multiplies the chain of named transforms between two coordinate frames."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rigkit import InputError
from rigkit_devices.plus.transforms import Provider, Transform, TransformSamples

DEFAULT_REFERENCE_FRAMES = ("Reference", "Tracker")
MAX_TRANSFORMS = 128
MAX_CHAINS = 32
_AGREEMENT_TOLERANCE = 0.0005
"""Metres between the images of `_TEST_POINTS` under two chains."""
_TEST_POINTS = np.array([(0, 0, 0, 1), (0.2, 0, 0, 1), (0, 0.2, 0, 1)]).T

type Chain = tuple[Transform, ...]
type Sampler = Callable[[Transform], TransformSamples]


class MissingChainError(InputError):
    """No chain of transforms connects the two coordinate frames."""


class Resolution(NamedTuple):
    """The product of a chain. A sample is valid only if it is valid in every transform of the chain."""

    samples: TransformSamples
    target: str
    warnings: list[str]


def _find_connected_frames(transforms: Sequence[Transform], start: str) -> set[str]:
    connected = {start}
    while added := {name for item in transforms if item.endpoints & connected for name in item.endpoints} - connected:
        connected |= added
    return connected


def _find_chains(transforms: Sequence[Transform], source: str, target: str) -> Iterator[Chain]:
    """Yield each chain that visits no coordinate frame twice."""
    if source == target:
        yield ()
        return
    remaining = [transform for transform in transforms if source not in transform.endpoints]
    # Entering only the frames that still lead to `target` bounds the search time per chain.
    connected = _find_connected_frames(remaining, target)
    for transform in transforms:
        if source in transform.endpoints:
            for neighbour in transform.endpoints & connected:
                yield from ((transform, *rest) for rest in _find_chains(remaining, neighbour, target))


def _multiply_chain(chain: Chain, source: str, sample: Sampler) -> TransformSamples:
    product = TransformSamples(np.eye(4)[None], np.ones(1, bool))
    for transform in chain:
        samples = sample(transform)
        is_forward = transform.source == source
        matrices = samples.matrices if is_forward else np.linalg.inv(samples.matrices)
        product = TransformSamples(matrices @ product.matrices, samples.valid & product.valid)
        source = transform.target if is_forward else transform.source
    return product


def _measure_disagreement(first: TransformSamples, second: TransformSamples) -> float:
    """Return the largest distance in metres between two products, over the samples that are valid in both."""
    distances = np.linalg.norm((first.matrices - second.matrices) @ _TEST_POINTS, axis=1).max(axis=1)
    return float((distances * (first.valid & second.valid)).max())


def _rank_chain(chain: Chain, has_pose_log: bool) -> tuple[bool, bool, int]:
    """Return a sort key: what the user supplied explicitly takes precedence over what the sequence holds."""
    providers = [transform.provider for transform in chain]
    return (
        Provider.POSE_LOG not in providers,
        providers[0] is not Provider.CALIBRATION,
        providers.count(Provider.SEQUENCE) if has_pose_log else 0,
    )


def _format_chain(chain: Chain) -> str:
    return f"[{', '.join(transform.name for transform in chain)}]"


def _format_available(transforms: Sequence[Transform]) -> str:
    names = sorted({transform.name for transform in transforms})
    return f"Available transforms: {', '.join(names) or 'none'}."


def _resolve_target(transforms: Sequence[Transform], source: str, target: str, sample: Sampler) -> Resolution:
    """Multiply the shortest chain of the best rank. The two coordinate frames must be connected."""
    chains = sorted(itertools.islice(_find_chains(transforms, source, target), MAX_CHAINS + 1), key=len)
    if len(chains) > MAX_CHAINS:
        raise InputError(f"{source}To{target} is ambiguous: over {MAX_CHAINS} chains. {_format_available(transforms)}")
    has_pose_log = any(transform.provider is Provider.POSE_LOG for transform in transforms)
    best_rank = min(_rank_chain(chain, has_pose_log) for chain in chains)
    candidates = [chain for chain in chains if _rank_chain(chain, has_pose_log) == best_rank]
    products = {chain: _multiply_chain(chain, source, sample) for chain in candidates}
    selected = next((chain for chain in candidates if products[chain].valid.any()), candidates[0])
    for chain in candidates:
        distance = _measure_disagreement(products[selected], products[chain])
        if distance > _AGREEMENT_TOLERANCE:
            raise InputError(
                f"{source}To{target} is ambiguous: the chains {_format_chain(selected)} and {_format_chain(chain)} "
                f"differ by up to {distance * 1000:.3g} mm. Remove the outdated transform. "
                f"{_format_available(transforms)}"
            )
    overridden = set()
    for chain in chains:
        if selected[0].provider is Provider.CALIBRATION and chain[0].provider is Provider.SEQUENCE:
            # A malformed transform that the calibration replaces is no reason to fail.
            with contextlib.suppress(InputError):
                product = _multiply_chain(chain, source, sample)
                if _measure_disagreement(products[selected], product) > _AGREEMENT_TOLERANCE:
                    overridden.add(chain[0].name)
    warnings = [
        f"the sequence's own {name} is not used: it disagrees with the calibration's {selected[0].name}"
        for name in sorted(overridden)
    ]
    return Resolution(products[selected], target, warnings)


def resolve_chain(transforms: Sequence[Transform], source: str, targets: Sequence[str], sample: Sampler) -> Resolution:
    """Compute the transform from `source` to the first of `targets` that has a valid sample.

    Each of `transforms` can be traversed in either direction. `sample` returns its matrices: one, or one per frame.
    If no connected target has a valid sample, the result is that of the first.

    Raises MissingChainError if no target is connected, and InputError if chains of equal precedence disagree.
    """
    if len(transforms) > MAX_TRANSFORMS:
        raise InputError(f"{len(transforms)} named transforms exceed the limit of {MAX_TRANSFORMS}.")
    connected = _find_connected_frames(transforms, source) - {source}
    invalid_resolutions: list[Resolution] = []
    for target in (target for target in targets if target in connected):
        resolution = _resolve_target(transforms, source, target, sample)
        if resolution.samples.valid.any():
            resolution.warnings.extend(
                f"{source}To{invalid.target} is invalid in every frame, so {source}To{target} is used"
                for invalid in invalid_resolutions
            )
            return resolution
        invalid_resolutions.append(resolution)
    if invalid_resolutions:
        return invalid_resolutions[0]
    raise MissingChainError(
        f"no chain of transforms leads from {source} to {' or '.join(targets)}. {_format_available(transforms)}"
    )
