"""`rigkit train scattering` and `rigkit evaluate scattering`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rigkit.kit.options import AsJson, Results, Scheduler, Workers
from rigkit.kit.results import Section, publish_results


def train_scattering(
    settings: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="SETTING=VALUE", help="Such as k=10, points=10, 'aperture=[0,3.14]' or test_share=0.9."
        ),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of the samples and the weights.")] = 0,
    out: Annotated[Path, Option(metavar="DIR", help="A checkpoint there is resumed.")] = Path("runs/train-scattering"),
) -> None:
    """Make far fields of random scenes, train a network to give their positions, and write it as ONNX."""
    from rigkit_plugins.scattering import training

    result = training.train(settings or (), seed=seed, out=out)
    print(
        f"The mean error on the test samples is {result.error:.4f}, and {result.noisy_error:.4f} at 5% noise, "
        f"after {result.seconds:.0f} s.\n  Use it with: --set network={result.model}"
    )


def evaluate_scattering(
    trials: Annotated[int, Option(metavar="N", help="Scenes for each set-up.")] = 300,
    epochs: Annotated[int, Option(metavar="N", help="Epochs for each set-up's network. 0 skips training.")] = 5,
    networks: Annotated[Path, Option(metavar="DIR", help="Where those networks are stored.")] = Path(
        "runs/scattering-networks"
    ),
    seed: Annotated[int, Option(metavar="N", help="The seed of the scenes.")] = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    out: Results = None,
    as_json: AsJson = False,
) -> None:
    """Repeat the paper's experiments with its network, an MLP, direct sampling and the default method."""
    from rigkit_plugins.scattering import evaluation, tables

    def run_evaluation() -> tuple[dict[str, object], list[Section]]:
        results = evaluation.evaluate(
            trials=trials, epochs=epochs, seed=seed, networks=networks, workers=workers, scheduler=scheduler
        )
        return dict(results), tables.build_sections(results)

    publish_results("scattering", out, as_json, run_evaluation)
