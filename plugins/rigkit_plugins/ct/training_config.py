"""The configuration that builds and trains each network, and its named profiles."""

from typing import Literal

from pydantic import Field

import rigkit


class CtTrainingConfig(rigkit.Settings):
    backbone: Literal["slim", "vgg16", "resnet101"] = "slim"
    pretrained: bool = True
    """Start the backbone from ImageNet weights, which timm fetches from Hugging Face."""
    pixel: float = Field(1.0, ge=0.3, le=5)
    """The mm that a pixel spans at the network's input."""
    crop: int = Field(192, ge=64, le=1024, multiple_of=32)
    """The side of a training image, in those pixels."""
    steps: int = Field(4500, ge=1, le=10**7)
    batch: int = Field(8, ge=1, le=256)
    """Images in a step."""
    rois: int = Field(32, ge=4, le=512)
    """Boxes sampled from each image."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """AdamW with a cosine decay, or SGD with momentum 0.9 whose rate falls to a tenth after 70% of the steps."""
    rate: float = Field(1.5e-3, gt=0, le=1)
    nms: float = Field(0.3, gt=0, le=1)
    """The overlap (IoU) above which two detections are merged."""
    min_score: float = Field(0.5, ge=0, le=1)
    """The default of `ct.lesions` for this model."""
    distort: bool = True
    """Rotate, scale, change contrast and add noise. Otherwise only flip."""
    implants: float = Field(0.6, ge=0, le=1)
    """The fraction of images that get copied lesions and, for the class `lesion`, synthetic tumours."""
    cysts: float = Field(0.0, ge=0, le=1)
    """The fraction that get synthetic cysts, as two more classes."""


PROFILES: dict[str, dict[str, object]] = {
    "shipped": {"cysts": 0.16},
    "paper": {
        "backbone": "resnet101",
        "pixel": 0.768,
        "crop": 512,
        "steps": 2000,
        "batch": 1,
        "rois": 256,
        "optimizer": "sgd",
        "rate": 0.001,
        "nms": 0.7,
        "min_score": 0.8,
        "distort": False,
        "implants": 0,
    },
    "liver": {"pixel": 2.4, "crop": 160, "steps": 2500, "batch": 12, "rate": 3e-3, "implants": 0.4, "cysts": 0.2},
}
