"""torchvision's Faster R-CNN on each backbone, and the network that finds the liver."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision import models
from torchvision.models._utils import IntermediateLayerGetter
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign

from rigkit import InputError
from rigkit_plugins.ct.training_config import CtTrainingConfig

_TIMM_MODEL_NAMES = {"slim": "resnet18.a1_in1k", "vgg16": "vgg16.tv_in1k", "resnet101": "resnet101.a1_in1k"}


def _build_classifier(backbone: str, pretrained: bool) -> Any:
    if backbone == "vgg16":
        network = nn.ModuleDict({"features": models.vgg.make_layers(models.vgg.cfgs["D"])})
    else:
        network = models.resnet18() if backbone == "slim" else models.resnet101(zero_init_residual=True)
    if pretrained:
        import timm

        try:
            weights = timm.create_model(_TIMM_MODEL_NAMES[backbone], pretrained=True).state_dict()
        except OSError as error:
            raise InputError(
                f"timm/{_TIMM_MODEL_NAMES[backbone]} cannot be fetched from Hugging Face ({type(error).__name__}).\n"
                "  Check the connection, or add --set pretrained=false."
            ) from error
        network.load_state_dict({name: weights[name] for name in network.state_dict()})
    return network


class _Pyramid(nn.Module):
    """Features at each stage's stride, each with the context of the coarser ones."""

    def __init__(self, widths: list[int], width: int) -> None:
        super().__init__()
        self.sides = nn.ModuleList(
            Conv2dNormActivation(in_width, width, 1, activation_layer=None) for in_width in widths
        )
        self.mixes = nn.ModuleList(Conv2dNormActivation(width, width) for _ in widths)

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        outputs: list[Tensor] = []
        for stage, side, mix in reversed(list(zip(stages, self.sides, self.mixes, strict=True))):
            outputs.insert(
                0, mix(side(stage) + (functional.interpolate(outputs[0], scale_factor=2.0) if outputs else 0))
            )
        return outputs


class _Slim(nn.Module):
    """ResNet-18 without its last stage. `outline` predicts liver and lesion masks, to regularize a small data set."""

    out_channels = 64

    def __init__(self, resnet: nn.Module) -> None:
        super().__init__()
        self.body = IntermediateLayerGetter(resnet, {f"layer{n}": str(n) for n in (1, 2, 3)})
        self.pyramid = _Pyramid([64, 128, 256], self.out_channels)
        self.outline = nn.Sequential(nn.Conv2d(self.out_channels, 2 * 4, 1), nn.PixelShuffle(2))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return OrderedDict(zip("012", self.pyramid(list(self.body(images).values())), strict=True))


def build_faster_rcnn(config: CtTrainingConfig, class_count: int, pretrained: bool) -> FasterRCNN:
    """Build the detector for `class_count` classes, not counting the background.

    `pretrained` downloads ImageNet weights, and raises InputError if that fails.
    """
    classifier = _build_classifier(config.backbone, pretrained)
    hidden_width = 1024
    ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    backbone: Any
    sizes: tuple[tuple[int, ...], ...]
    options: dict[str, float] = {}
    if config.backbone == "slim":
        backbone = _Slim(classifier)
        pooled_maps = ["0"]
        hidden_width = 256
        sizes = ((6, 9, 13), (19, 27, 38), (54, 76, 108))
        ratios = (1.0,)
        options = {"rpn_fg_iou_thresh": 0.5, "rpn_batch_size_per_image": 128, "box_positive_fraction": 0.4}
        options |= {"rpn_pre_nms_top_n_train": 100, "rpn_post_nms_top_n_train": 60}
        options |= {"rpn_pre_nms_top_n_test": 100, "rpn_post_nms_top_n_test": 60}
    elif config.backbone == "vgg16":
        backbone = classifier.features[:-1]
        pooled_maps = ["0"]
        sizes = ((16, 32, 64, 128, 256),)
        backbone.out_channels = 512
        backbone[:10].requires_grad_(not pretrained)
    else:
        stages = {f"layer{n + 1}": str(n) for n in range(4)}
        backbone = BackboneWithFPN(classifier, stages, [256, 512, 1024, 2048], 256)
        pooled_maps = list(stages.values())
        sizes = (16,), (32,), (64,), (128,), (256,)
    return FasterRCNN(
        backbone,
        rpn_anchor_generator=AnchorGenerator(sizes, (ratios,) * len(sizes)),
        box_roi_pool=MultiScaleRoIAlign(pooled_maps, 7, 2),
        box_head=TwoMLPHead(backbone.out_channels * 7 * 7, hidden_width),
        box_predictor=FastRCNNPredictor(hidden_width, class_count + 1),
        box_batch_size_per_image=config.rois,
        **options,
    )


def compute_feature_maps(network: FasterRCNN, images: Tensor) -> dict[str, Tensor]:
    """Return the backbone's features for `images`. `preparation` replaces torchvision's resizing and normalization."""
    features = network.backbone(images.contiguous(memory_format=torch.channels_last))
    return {
        name: feature_map.float()
        for name, feature_map in (features if isinstance(features, dict) else {"0": features}).items()
    }


class LiverNetwork(nn.Module):
    """From whole windowed slices (uint8, n x h x w) to the liver's log-odds at each pixel."""

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        self.body = IntermediateLayerGetter(_build_classifier("slim", pretrained), {"layer1": "1", "layer2": "2"})
        self.deeper = nn.ModuleList(
            nn.Sequential(Conv2dNormActivation(width, 96, stride=2), *(Conv2dNormActivation(96, 96) for _ in range(2)))
            for width in (128, 96)
        )
        self.pyramid = _Pyramid([64, 128, 96, 96], 48)
        self.outline = nn.Sequential(nn.Conv2d(48, 16, 1), nn.PixelShuffle(4))

    def forward(self, slices: Tensor) -> Tensor:
        grey = ((slices.float() - 128) / 64)[:, None].expand(-1, 3, -1, -1)
        stages = list(self.body(grey.contiguous(memory_format=torch.channels_last)).values())
        for stage in self.deeper:
            stages.append(stage(stages[-1]))
        return torch.squeeze(self.outline(self.pyramid(stages)[0]), 1)
