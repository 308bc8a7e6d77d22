"""`rigkit train ct` and `rigkit evaluate ct`."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rigkit.kit.options import AsJson, Results, Scheduler, Workers
from rigkit.kit.results import Section, publish_results

_DIRECTORIES_HELP = "Slices or volumes with masks, or slices with VOC or COCO boxes."
Classes = Annotated[
    str, Option(metavar="A,B,...", help="The names of a mask's values from 1 on. Default: liver,lesion.")
]


def _parse_classes(classes: str) -> list[str]:
    return classes.split(",") if classes else []


def train_ct(
    directories: Annotated[list[Path], Argument(metavar="DIRECTORY...", help=_DIRECTORIES_HELP)],
    profile: Annotated[
        str | None, Option(metavar="NAME", help="paper, shipped, or liver for the network that finds the liver.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="SETTING=VALUE", help="Such as steps=500. docs/ct.md lists them.")
    ] = None,
    backbones: Annotated[
        list[str] | None,
        Option(
            "--backbone", metavar="NAME", help="slim, vgg16 or resnet101. Several are trained in turn, and compared."
        ),
    ] = None,
    classes: Classes = "",
    hold_out: Annotated[
        str, Option(metavar="FRACTION|A,B,...", help="The patients to hold out: a fraction, or their names.")
    ] = "0.2",
    test: Annotated[
        list[Path] | None,
        Option(metavar="DIRECTORY", help="Other patients, scored once at the end for the model's card."),
    ] = None,
    about: Annotated[str, Option(metavar="TEXT", help="What the data is. Every report will say so.")] = "",
    seed: Annotated[int, Option(metavar="N", help="The seed of the split, the weights and the images.")] = 0,
    start: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Start from a trained detector, or from `shipped`.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="A checkpoint there is resumed.")] = Path("runs/train-ct"),
) -> None:
    """Train a Faster R-CNN that finds lesions in CT."""
    from rigkit_plugins.ct import training

    names: list[str | None] = [*dict.fromkeys(backbones or ())] or [None]
    with contextlib.redirect_stdout(sys.stderr):
        results = {
            name: training.train(
                directories,
                profile=profile,
                settings=settings or (),
                backbone=name,
                classes=_parse_classes(classes),
                hold_out=hold_out,
                test=test or (),
                about=about,
                seed=seed,
                start=start,
                out=out / (name or "") if len(names) > 1 else out,
            )
            for name in names
        }
    for name, result in results.items():
        print(f"{name or 'It'} trained in {result.seconds:.0f} s. {result.measured}")
        print(f"  Use it with: --set {'liver' if profile == 'liver' else 'model'}={result.model}")


def evaluate_ct(
    directories: Annotated[list[Path] | None, Argument(metavar="[DIRECTORY]...", help=_DIRECTORIES_HELP)] = None,
    models: Annotated[
        list[Path] | None, Option("--model", metavar="MODEL", help="A detector, or several. Default: the shipped one.")
    ] = None,
    classes: Classes = "",
    synthetic: Annotated[
        int, Option(metavar="N", min=0, max=5000, help="Slices with synthetic cysts, generated and implanted.")
    ] = 200,
    paper: Annotated[
        bool, Option("--paper", help="Also run the textbook level set, with the box and without. It is slow.")
    ] = False,
    seed: Annotated[int, Option(metavar="N", min=0, help="The seed of the box errors and the synthetic cysts.")] = 0,
    out: Results = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Score detection and segmentation on labelled CT, and on synthetic cysts."""
    from rigkit_plugins.ct import evaluation, tables

    def run_evaluation() -> tuple[dict[str, object], list[Section]]:
        results = evaluation.evaluate(
            directories or (),
            models=models or (),
            classes=_parse_classes(classes),
            synthetic=synthetic,
            paper=paper,
            seed=seed,
            workers=workers,
            scheduler=scheduler,
        )
        return dict(results), tables.build_sections(results)

    publish_results("ct", out, as_json, run_evaluation)
