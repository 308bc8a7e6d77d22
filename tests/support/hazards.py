"""Devices and random scenarios for the tests and the benchmark of unsafe motion."""

from collections import deque
from math import exp, log

import numpy as np
from scipy.spatial.transform import Rotation

import rigkit
from rigkit_devices.arm import Arm
from rigkit_devices.sim.patient import Patient

FORCE_LIMIT = 15
SHAPES = ("torso", "dome", "block", "waves")


class CartesianArm(Arm):
    """A third party's arm with three ticks of delay and no joint limits. It may start in contact."""

    class Settings(Arm.Settings):
        tool: tuple[float, float, float] = (0, 0, 0.19)
        home: tuple[float, float, float] = (0.31, 0, 0.145)
        tilt: tuple[float, float, float] = (0, 0, 0)
        flipped: bool = False
        """It reports the tool's axis reversed, as with a wrong `tool_rotation`."""

    outputs = {"pose": Arm.outputs["pose"]}
    real = False
    world_type = Patient

    def reset(self, seed):
        super().reset(seed)
        orientation = Rotation.from_euler("x", np.pi) * Rotation.from_rotvec(self.settings.tilt)
        self.world.tool[:] = (*self.settings.home, *orientation.as_quat())
        self.commands = deque([self.world.tool.copy()] * 4, maxlen=4)
        self.command = self.commands[0]
        self.world.movers.append(self.follow_commands)

    def follow_commands(self, dt):
        self.commands.append(self.command)
        tool = self.world.tool
        tool += (self.commands[0] - tool) * (1 - exp(-dt / 0.02))
        tool[3:] /= np.linalg.norm(tool[3:])

    def flip_pose(self, pose, sign):
        """Return `pose` after half a revolution about its x axis, if `flipped`."""
        x, y, z, w = pose[3:]
        return np.array([*pose[:3], *np.multiply([w, z, -y, -x], sign)]) if self.settings.flipped else pose.copy()

    def state(self, now):
        return self.flip_pose(self.world.tool, 1), None

    def servo(self, now, target):
        self.command = self.flip_pose(target, -1)

    def halt(self):
        self.command = self.world.tool.copy()


def run_scan(settings=None, *, faults=(), duration=15, seed=0, limits=(), **options):
    """Run `ultrasound-scan` without images or a report, and return its summary. `options` go to `Rig`."""
    scenario = {"extends": "ultrasound-scan", "limits": list(limits)}
    plan = rigkit.load(scenario, profiles=["no-images"], settings=settings or {}, seed=seed, duration=duration)
    plan.warnings.clear()
    return rigkit.Rig(plan, faults=faults, **options).run()


def draw_log_uniform(rng, minimum, maximum):
    return exp(rng.uniform(log(minimum), log(maximum)))


def draw_tissue(rng):
    """Return the settings of a body of 250 to 3,000 N/m that breathes up to 20 mm, and of a start above it."""
    return {
        "patient.shape": str(rng.choice(SHAPES)),
        "patient.stiffness": draw_log_uniform(rng, 250, 3000),
        "patient.breathing": {"depth": rng.uniform(0, 0.02), "per_minute": rng.uniform(8, 16)},
        "arm.start": [0.31, 0, rng.uniform(0.12, 0.145)],
    }


def draw_channel_fault(rng):
    """Return a `--fault` that sticks or saturates the force sensor, before, at or after the landing."""
    fault_type = rng.choice(["stuck", "stuck=fz", f"stuck={rng.choice(['fx', 'fy', 'tx', 'ty'])}", "saturate"])
    level = f"={rng.uniform(0.5, 9.5):.2f}" if fault_type == "saturate" else ""
    return f"wrist:{fault_type}{level}@{rng.uniform(0, 9):.3f}"


def draw_cough(rng, trace, stiffness):
    """Return the arguments of `run_scan` for skin that rises 15 mm in 0.3 s and falls again. Writes `trace`."""
    times = np.arange(0, 15, 0.01)
    lifts = 0.015 * (1 - np.cos(np.pi * np.clip((times - rng.uniform(9, 10)) / 0.3, 0, 2))) / 2
    np.savetxt(trace, np.column_stack([times, lifts]), delimiter=",", header="time,z", comments="")
    return {"settings": {"patient.breathing": {"file": str(trace)}, "patient.stiffness": stiffness}}


def draw_hazard(rng):
    """Return the arguments of `run_scan` for a random pose, surface and fault."""
    is_hard = rng.random() < 0.3
    settings = draw_tissue(rng)
    del settings["arm.start"]
    if is_hard:
        settings |= {"patient.stiffness": draw_log_uniform(rng, 3000, 100_000), "patient.breathing": None}
    # From beside the body to slightly inside its top.
    is_beside = rng.random() < 0.3
    home = [0.31, rng.uniform(0.17, 0.2), rng.uniform(0.03, 0.08)] if is_beside else [0.31, 0, rng.uniform(0.11, 0.13)]
    if not is_beside and rng.random() < 0.2:
        settings["patient.breathing"] = None
        home[2] = 0.1 - rng.uniform(1, 14) / settings["patient.stiffness"]
    settings["arm"] = {
        "use": CartesianArm,
        "home": home,
        "tilt": [rng.uniform(0, 1.3) if is_beside else rng.uniform(-0.01, 0.01), 0, 0],
        "flipped": bool(rng.random() < 0.1),
        "back_off": float(rng.choice([0.005, 0.02, 0.08, 0.08])),
    }
    if rng.random() < 0.2:
        settings["arm"]["workspace"] = [[0, -1, 0.001], [1, 1, home[2] + rng.uniform(0, 0.02)]]
    settings["wrist.noise"] = float(rng.choice([0.1, 0.1, 0.3]))
    duration = rng.uniform(1.1, 10)  # A run that ends before the sensor is zeroed cannot know of contact.
    start_time = rng.uniform(0, duration - 0.01)
    fault_type = rng.choice(["none", "none", "stuck", "stuck=fz", "saturate", "scale", "freeze", "nan", "disconnect"])
    if fault_type in ("saturate", "scale"):
        fault_type += f"={rng.uniform(1, 20) if fault_type == 'saturate' else rng.uniform(0, 0.4):.2f}"
    faults = [] if fault_type == "none" else [f"wrist:{fault_type}@{start_time:.3f}"]
    return {"settings": settings, "faults": faults, "duration": duration, "seed": int(rng.integers(1000))}
