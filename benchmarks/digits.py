"""Reading digits on one core: whole VGA frames, and the network alone beside the same network in torch."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
import torch

import rigkit
from measuring import measure_interleaved, measure_minimum_time
from rigkit_plugins.digits.networks import InferenceModel, build_network

CARD_TEXT = "40719"


def rows() -> Iterator[tuple[str, str, str]]:
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    plan = rigkit.load("nao-digits", settings={"room.cards": 0})
    analyzer = rigkit.lowlevel.create_component("digits")
    with rigkit.Rig(plan) as rig:
        room = rig.components["room"]
        nao = rig.components["nao"]
        empty = [nao.render_view([yaw, 0]) for yaw in np.linspace(-1, 1, 20)]
        cards = [nao.render_view(room.show_card(CARD_TEXT).direction) for _ in range(20)]
    large = [cv2.resize(cards[0], (4000, 3000))]
    for name, frames in (("VGA with five digits", cards), ("VGA of an empty room", empty), ("12 megapixels", large)):
        seconds = measure_minimum_time(lambda frames=frames: [analyzer.analyze(frame) for frame in frames], 1) / len(
            frames
        )
        yield f"Digits: {name}", f"{1 / seconds:.0f} frames/s", ""

    network = InferenceModel(build_network("cnn")).eval()
    for glyph_count in (len(CARD_TEXT), 200):
        glyphs = np.random.default_rng(0).integers(0, 256, (glyph_count, 28, 28), np.uint8)
        functions = partial(analyzer.classifier.classify_glyphs, glyphs), partial(network, torch.from_numpy(glyphs))
        with torch.inference_mode():
            onnx_seconds, torch_seconds = measure_interleaved(*functions, calls=1000 // glyph_count)
        yield (
            f"Digits: the CNN on {glyph_count} glyphs",
            f"{onnx_seconds * 1000:.2f} ms",
            f"{torch_seconds / onnx_seconds:.1f} x torch's speed",
        )
