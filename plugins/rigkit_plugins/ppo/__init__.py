"""Policies learned by proximal policy optimisation. Running one needs no torch."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    return [
        rigkit.ComponentInfo("ppo", "policy", "An agent that `rigkit train` trains", f"{__name__}.policy:Agent"),
        rigkit.ComponentInfo(
            "episode", "sensor", "Tells a scenario when its learner is busy", "rigkit.kit.agent_spaces:EpisodeSensor"
        ),
    ]


@rigkit.hookimpl
def rigkit_commands() -> list[rigkit.CommandInfo]:
    summary = "Train the `ppo` policy of any scenario, such as ultrasound-approach."
    return [rigkit.CommandInfo("train SCENARIO", summary, f"{__name__}.command:train_policy")]
