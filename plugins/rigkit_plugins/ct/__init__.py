"""Finds liver lesions in CT with Faster R-CNN, and outlines them with a level set."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo(name, "analyzer", summary, f"{__name__}.{target}")
        for name, target, summary in (
            ("ct.lesions", "lesions:Lesions", "Finds, outlines and measures liver lesions in CT"),
            ("ct.segment", "segment:Segment", "Outlines the lesion in each given box of a CT slice"),
            ("ct.score", "score:LesionScore", "Compares the lesions found with a simulated scan's cysts"),
        )
    ]


@rigkit.hookimpl
def rigkit_commands() -> list[rigkit.CommandInfo]:
    return [
        rigkit.CommandInfo("train ct", "A Faster R-CNN that finds lesions in CT.", f"{__name__}.commands:train_ct"),
        rigkit.CommandInfo("evaluate ct", "Lesion detection and segmentation.", f"{__name__}.commands:evaluate_ct"),
    ]
