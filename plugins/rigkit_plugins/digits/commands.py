"""`rigkit train digits` and `rigkit evaluate digits`."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rigkit import InputError
from rigkit.kit.options import AsJson, Results, Scheduler, Workers
from rigkit.kit.results import Section, publish_results
from rigkit_devices.nao import mnist
from rigkit_plugins.digits import evaluation, report, training

_DOWNLOAD_DIRECTORY = Path("data", "mnist")
Download = Annotated[bool, Option("--download", help=f"Use MNIST in {_DOWNLOAD_DIRECTORY}, and fetch it if missing.")]
Mirror = Annotated[str, Option(metavar="URL", help="Where --download fetches from.")]


def _download_mnist(mirror: str) -> Path:
    mnist.download_files(_DOWNLOAD_DIRECTORY, mirror)
    return _DOWNLOAD_DIRECTORY


def train(
    data: Annotated[
        list[Path] | None, Option(metavar="DIR", help="MNIST, or images in directories named 0 to 9. Repeatable.")
    ] = None,
    download: Download = False,
    mirror: Mirror = mnist.MIRROR,
    networks: Annotated[
        list[str] | None, Option("--network", metavar="NAME", help="cnn, bp or whole. Default: cnn and bp.")
    ] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Overrides each network's default.")] = None,
    paper: Annotated[bool, Option("--paper", help="Gradient descent on squared error, with no distortion.")] = False,
    seed: Annotated[int, Option(metavar="N", help="Seeds the weights and the distortions.")] = 0,
    out: Annotated[Path, Option(metavar="DIR", help="A checkpoint there is resumed.")] = Path("runs/train-digits"),
) -> None:
    """Train the networks that read digits, and write them as ONNX."""
    directories = [*(data or ()), *([_download_mnist(mirror)] if download else ())]
    with contextlib.redirect_stdout(sys.stderr):
        results = training.train(
            directories, networks=networks or ("cnn", "bp"), epochs=epochs, paper=paper, seed=seed, out=out
        )
    for name, result in results.items():
        print(f"{name}: {result.accuracy:.2%} right of {result.tested:,} held out, after {result.seconds:.0f} s.")
        print(f"  Its setting in `digits` is {'whole' if name == 'whole' else 'model'}: {result.model}")


def evaluate(
    folders: Annotated[list[Path] | None, Argument(metavar="[FOLDER]...", help="Labelled images to score.")] = None,
    mnist_folder: Annotated[
        Path | None, Option("--mnist", metavar="DIR", help="Score its test set, and write the cards with it.")
    ] = None,
    download: Download = False,
    mirror: Mirror = mnist.MIRROR,
    trials: Annotated[int, Option(metavar="N", help="Cards of each digit to show the robot.")] = 20,
    seed: Annotated[int, Option(metavar="N", help="Seeds the cards.")] = 0,
    models: Annotated[
        list[str] | None, Option("--model", metavar="MODEL", help="cnn, bp or an .onnx file. Default: bp and cnn.")
    ] = None,
    out: Results = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Compare the digit networks through the simulated robot's camera, and on labelled images."""
    if not (trials or folders or mnist_folder or download):
        raise InputError("With --trials 0, give a FOLDER or --mnist.")
    unreadable_files: list[str] = []

    def run_evaluation() -> tuple[dict[str, object], list[Section]]:
        results = evaluation.evaluate(
            folders or (),
            mnist_folder=_download_mnist(mirror) if download and mnist_folder is None else mnist_folder,
            trials=trials,
            seed=seed,
            models={model: model for model in models or ()},
            workers=workers,
            scheduler=scheduler,
        )
        unreadable_files.extend(path for scores in results["folders"].values() for path in scores["unreadable"])
        return results, report.create_sections(results)

    publish_results("digits", out, as_json, run_evaluation)
    if unreadable_files:
        raise InputError(f"{len(unreadable_files)} of the images could not be read, and are excluded from the scores.")
