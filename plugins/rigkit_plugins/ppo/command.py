"""`rigkit train SCENARIO`."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from rigkit.kit.options import Emulate, Faults, Plugins, Profiles, Scenario, Settings, Workers, Yes


def train_policy(
    scenario: Scenario,
    policy: Annotated[str | None, Option(metavar="NAME", help="Which `ppo` policy, if there are several.")] = None,
    profiles: Profiles = None,
    settings: Settings = None,
    steps: Annotated[int | None, Option(metavar="N", help="Total decisions, instead of the scenario's.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Seeds the weights and the episodes.")] = 0,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Default: runs/train-SCENARIO. Resumes from a checkpoint there.")
    ] = None,
    start: Annotated[
        str | None,
        Option("--from", metavar="WEIGHTS", help="A .safetensors file, a training's directory, or `shipped`."),
    ] = None,
    workers: Workers = None,
    emulate: Emulate = False,
    faults: Faults = None,
    plugin: Plugins = None,
    yes: Yes = False,
) -> None:
    """Train a scenario's `ppo` policy on its rewards, and write it as ONNX."""
    from rigkit_plugins.ppo.training import train

    with contextlib.redirect_stdout(sys.stderr):
        result = train(
            scenario,
            policy=policy,
            profiles=profiles or (),
            settings=settings or (),
            steps=steps,
            seed=seed,
            out=out,
            start=start,
            workers=workers,
            emulate=emulate,
            faults=faults or (),
            yes=yes,
        )
    print(f"Trained {result.policy} for {result.steps:,} steps in {result.seconds:.0f} s.")
    if result.curves:
        first = result.curves[0]["return"]
        last = result.curves[-1]["return"]
        print(f"The return went from {first:.3g} to {last:.3g}: {result.model.with_name('curves.png')}")
    print(f"Use it with: --set {result.policy}.model={result.model}")
