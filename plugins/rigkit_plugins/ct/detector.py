"""Runs a trained Faster R-CNN on a slice, and stores it in one file with its model card."""

import json
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torchvision import ops
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.image_list import ImageList

from rigkit import InputError, Pixels
from rigkit.kit.masks import find_bounding_box
from rigkit.kit.training import WEIGHTS, TrainingDirectory, get_device, load_tensors, read_tensors
from rigkit_devices.ct.arrays import FloatArray, Mask, Spacing
from rigkit_devices.ct.cysts import CYST_LABELS
from rigkit_plugins.ct.card import ModelCard
from rigkit_plugins.ct.example import LESION, Detection
from rigkit_plugins.ct.liver import MODELS_DIRECTORY
from rigkit_plugins.ct.networks import build_faster_rcnn, compute_feature_maps
from rigkit_plugins.ct.preparation import (
    apply_adaptive_median,
    estimate_liver_level,
    get_pixel_size,
    normalize_image,
    warp_image,
)

FORMAT_VERSION = 1
MIN_CANDIDATE_SCORE = 0.02
_LIVER_MARGIN_MM = 20.0
"""The margin around the liver in the network's input."""
_MIN_LIVER_FRACTION = 0.15
"""The fraction of a box that must be liver. It is low because the liver mask tends to omit a large lesion."""
_MAX_INPUT_SIDE = 1024


def _mirror_boxes(boxes: Tensor, width: int) -> Tensor:
    return torch.stack([width - boxes[:, 2], boxes[:, 1], width - boxes[:, 0], boxes[:, 3]], 1)


class Detector:
    """A Faster R-CNN `network` and its model `card`."""

    def __init__(self, network: FasterRCNN, card: ModelCard) -> None:
        self.network = network
        self.card = card

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        """Load a model file or training directory, by default the shipped model. Raises InputError if it is invalid."""
        if path is None:
            path = MODELS_DIRECTORY / "slim.safetensors"
        elif path.is_dir():
            path /= WEIGHTS
        tensors, metadata = read_tensors(path)
        try:
            saved = json.loads(metadata["rigkit.ct"])
            if saved.pop("format") != FORMAT_VERSION:
                raise InputError(f"{path}: it is from a later rigkit.")
            card = ModelCard(**saved)
        except KeyError, ValueError, TypeError, AttributeError:
            raise InputError(f"{path}: not a model from `rigkit train ct`.") from None
        network = build_faster_rcnn(card.recipe, len(card.classes), pretrained=False)
        load_tensors(network, tensors, path)
        return cls(network.to(get_device(), memory_format=torch.channels_last), card)

    def copy_weights(self, other: Detector) -> None:
        """Copy the weights of `other`, except the last layer's rows for classes that it lacks.

        Raises InputError if its backbone differs.
        """
        other_backbone = other.card.recipe.backbone
        if other_backbone != self.card.recipe.backbone:
            raise InputError(
                f"--from is a {other_backbone} model, and this training is of {self.card.recipe.backbone}."
            )
        own_weights = self.network.state_dict()
        weights = other.network.state_dict()
        other_rows = {label: row for row, label in enumerate([None, *other.card.classes])}
        for name in (name for name in weights if "predictor" in name):
            rows = own_weights[name].unflatten(0, (len(self.card.classes) + 1, -1))
            other_weights = weights[name].unflatten(0, (len(other_rows), -1))
            for row, label in enumerate([None, *self.card.classes]):
                rows[row] = other_weights[other_rows[label]] if label in other_rows else rows[row]
            weights[name] = own_weights[name]
        self.network.load_state_dict(weights)

    def save(self, directory: TrainingDirectory) -> Path:
        """Write the model to `directory` with 16-bit weights, and return its path."""
        half_weights = {
            name: tensor.half() if tensor.ndim > 1 else tensor for name, tensor in self.network.state_dict().items()
        }
        return directory.write_weights(
            half_weights, {"rigkit.ct": json.dumps({"format": FORMAT_VERSION, **self.card.model_dump()})}
        )

    @torch.inference_mode()
    def _predict_candidates(self, channels: FloatArray) -> tuple[Tensor, Tensor]:
        """Return boxes and class probabilities, each averaged over the image and its mirror image."""
        network = self.network.eval()
        heads = self.network.roi_heads
        _, height, width = channels.shape
        images = torch.from_numpy(np.stack([channels, channels[..., ::-1]])).to(get_device())
        features = compute_feature_maps(network, images)
        sizes = [(height, width)] * 2
        original, mirrored = network.rpn(ImageList(images, sizes), features)[0]
        all_proposals = torch.cat([original, _mirror_boxes(mirrored, width)])
        if not len(all_proposals):
            return all_proposals, all_proposals.new_zeros(0, len(self.card.classes))
        proposals = [all_proposals, _mirror_boxes(all_proposals, width)]
        logits, offsets = heads.box_predictor(heads.box_head(heads.box_roi_pool(features, proposals, sizes)))
        probabilities = logits.softmax(1)[:, 1:]
        by_class = heads.box_coder.decode(offsets, proposals)[:, 1:]
        original, mirrored = (by_class * logits[:, 1:].softmax(1)[..., None]).sum(1).chunk(2)
        return (original + _mirror_boxes(mirrored, width)) / 2, probabilities.view(2, len(all_proposals), -1).mean(0)

    def _merge_candidates(self, boxes: Tensor, probabilities: Tensor) -> tuple[FloatArray, FloatArray]:
        """Apply non-maximum suppression across classes, since a lesion has one class. Suppressed boxes still vote."""
        is_likely = probabilities.sum(1) >= MIN_CANDIDATE_SCORE
        boxes = boxes[is_likely]
        probabilities = probabilities[is_likely]
        scores = probabilities.sum(1)
        kept = ops.nms(boxes, scores, self.card.recipe.nms)
        votes = (ops.box_iou(boxes[kept], boxes) > 0.55) * scores**2
        votes /= votes.sum(1, keepdim=True).clamp(min=1e-12)
        class_fractions = votes @ (probabilities / scores[:, None])
        return (votes @ boxes).cpu().numpy(), (class_fractions * scores[kept, None]).cpu().numpy()

    def detect(
        self, image: Pixels, spacing: Spacing, liver: Mask, *, within: bool = True, synthetic: bool = False
    ) -> list[Detection]:
        """Return the detections in the upright, windowed `image`, in order of decreasing score.

        `within` restricts them to the mask `liver`. Classes learned from synthetic cysts are named only if `synthetic`
        is true, and are otherwise reported as `lesion`.
        """
        if not (liver if within else image).any():
            return []
        pixel_mm = get_pixel_size(image.shape, spacing)
        size = np.array(image.shape[::-1])
        low, high = (
            np.reshape(find_bounding_box(liver), (2, 2)) + np.outer((-1, 1), _LIVER_MARGIN_MM / pixel_mm)
            if within
            else (0, size)
        )
        scale = pixel_mm / max(self.card.recipe.pixel, ((high - low) * pixel_mm).max() / _MAX_INPUT_SIDE)
        input_size = np.ceil(((high - low) * scale).clip(96) / 32).astype(int) * 32
        shift = (input_size - scale * (low + high)) / 2
        network_input = warp_image(
            apply_adaptive_median(image), np.column_stack([np.diag(scale), shift]), tuple(input_size)
        )
        boxes, probabilities = self._merge_candidates(
            *self._predict_candidates(normalize_image(network_input, estimate_liver_level(image, liver)))
        )
        classes = self.card.classes
        detections = []
        for box, class_probabilities in zip(
            ((boxes.reshape(-1, 2, 2) - shift) / scale).clip(0, size), probabilities, strict=True
        ):
            totals: dict[str, float] = {}
            for name, probability in zip(classes, class_probabilities.tolist(), strict=True):
                label = LESION if name in CYST_LABELS and not synthetic else name
                totals[label] = totals.get(label, 0.0) + probability
            label = max(totals, key=totals.__getitem__)
            (x0, y0), (x1, y1) = np.rint(box).astype(int)
            if x1 > x0 and y1 > y0 and (not within or liver[y0:y1, x0:x1].mean() >= _MIN_LIVER_FRACTION):
                detections.append(Detection(label, min(sum(totals.values()), 1.0), tuple(box.ravel().tolist()), totals))
        return detections
