"""Rigs in which a scripted policy commands an arm."""

import numpy as np

import rigkit

_PORTS = {
    "joint_target": (rigkit.Joints, None),
    "pose_target": (rigkit.Pose, "base"),
    "twist": (rigkit.Twist, "tool"),
    "mode": (rigkit.Text, None),
}


def create_script(frames=None, **commands):
    """Return a policy class with an output for each of `commands`, which is a value or a function of the time."""
    frames = {name: _PORTS[name][1] for name in commands} | (frames or {})

    class Script(rigkit.Policy):
        outputs = {name: rigkit.Output(_PORTS[name][0], frame=frames[name]) for name in commands}

        def act(self, now):
            return {name: command(now) if callable(command) else command for name, command in commands.items()}

    return Script


def create_scenario(arm, *, duration=5, rate=125, frames=None, **commands):
    """Return a scenario whose component `arm`, by default a `sim.arm`, follows `commands`."""
    components = {
        "script": {"use": create_script(frames, **commands)},
        "arm": {"use": "sim.arm", **arm, "inputs": {name: f"script.{name}" for name in commands}},
    }
    return {"rate": rate, "duration": duration, "components": components}


def record_signals(scenario, *signals, **options):
    """Run `scenario`, and return its summary followed by an array of every sample of each of `signals`."""
    rig = rigkit.Rig(scenario, **options)
    samples = [[] for _ in signals]
    for signal, values in zip(signals, samples, strict=True):
        rig.listen(signal, values.append)
    return rig.run(), *map(np.array, samples)
