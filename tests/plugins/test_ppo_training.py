"""`rigkit train SCENARIO`."""

import contextlib
import csv
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import chase
import rigkit
from emulation_support import get_relaxed_settings, needs_ur
from rigkit.kit.onnx import Model
from rigkit_plugins.ppo.batch import BatchConfig
from rigkit_plugins.ppo.training import train
from runners import run_cli, start_cli

SMALL_TRAINING = {"environments": 4, "horizon": 16, "batch": 32}


@pytest.fixture(autouse=True, scope="module")
def _add_chase_plugin():
    rigkit.add_plugin(chase.__file__)


def read_checkpoint_header(directory):
    with safetensors.safe_open(Path(directory, "checkpoint.safetensors"), "np") as file:
        return json.loads(file.metadata()["rigkit"])


@pytest.mark.slow
@pytest.mark.extended
def test_orientation_return_rises_and_the_exported_agent_aligns_the_probe():
    training = {"environments": 16, "horizon": 16, "batch": 64, "epochs": 4, "discount": 0.7, "learning_rate": 0.003}
    train("ultrasound-orientation", settings={"align.training": training}, steps=4000, workers=2, out="new")
    with Path("new/curves.csv").open() as file:
        returns = [float(row["return"]) for row in csv.DictReader(file)]
    assert np.mean(returns[-3:]) > np.mean(returns[:3]) / 3
    assert Path("new/curves.png").stat().st_size > 10_000
    assert os.fsencode(sys.prefix) not in Path("new/model.onnx").read_bytes()
    summary = rigkit.run("ultrasound-orientation", settings={"align.model": "new/model.onnx"}, record=False)
    assert summary.metrics["tilt_mean_deg"] < 4

    # The network in NumPy, from the weights and the scale that the scenario configures.
    weights = safetensors.numpy.load_file("new/model.safetensors")
    wrench = np.float32([[1, -2, -9, 0.1, 0.05, 0]])
    activations = wrench / [0.7, 0.7, 20, 0.2, 0.2, 1]
    for layer in (f"mlp_extractor.policy_net.{index}" for index in (0, 2, 4)):
        activations = np.tanh(activations @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"])
    (scores,) = Model(Path("new/model.onnx")).run(["action"], {"wrench": wrench})
    assert scores == pytest.approx(activations @ weights["action_net.weight"].T + weights["action_net.bias"], abs=1e-4)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.extended
def test_third_party_task_resumes_after_ctrl_c_and_is_learned(capsys):
    Path("chase.yaml").write_text(json.dumps(chase.make_chase_scenario(training=SMALL_TRAINING)))
    command = ("train", "chase.yaml", "--plugin", chase.__file__, "--workers", 1, "--steps", 10**7)
    directory = Path("runs/train-chase")
    with start_cli(*command) as process:
        while "Training agent on" not in (line := process.stderr.readline()):
            assert line
        os.killpg(process.pid, signal.SIGINT)
        assert "The same command resumes from it" in process.stderr.read()
    assert process.returncode == 130
    steps = read_checkpoint_header(directory)["state"]["steps"]
    assert steps > 0
    (directory / "checkpoint.safetensors.partial").write_bytes(b"what a kill in the middle of saving leaves")
    with pytest.raises(rigkit.InputError, match=r"its agent\.rate is 10, not 5"):
        train("chase.yaml", settings={"agent.rate": 5})
    assert train("chase.yaml", steps=steps + 2500, workers=1).steps >= steps + 2500
    assert f"Resuming from {steps:,} steps" in capsys.readouterr().err
    settings = {"agent.model": directory / "model.onnx", "duration": 4}
    for goal in (-2, 2):
        with rigkit.Rig(rigkit.load("chase.yaml", settings=settings | {"cart.goal": goal})) as rig:
            while rig.step():
                pass
            assert abs(rig["cart.gap"]) < 0.7


@pytest.mark.slow
@pytest.mark.extended
def test_papers_pooled_network_trains_and_runs():
    settings = {
        "approach.network.convolution": "pooled",
        "approach.training.environments": 2,
        "approach.training.batch": 8,
    }
    result = train("ultrasound-approach", settings=settings, steps=16, workers=1)
    import onnx

    operators = [node.op_type for node in onnx.load(result.model).graph.node]
    assert (operators.count("Conv"), operators.count("MaxPool")) == (3, 3)
    assert (
        rigkit.run("ultrasound-approach", settings={"approach.model": result.model}, duration=1, record=False).ticks
        > 60
    )
    with pytest.raises(rigkit.InputError, match="it holds another network"):
        train("ultrasound-approach", settings=settings, start="shipped", workers=1, out="other")


@pytest.mark.slow
@needs_ur
@pytest.mark.extended
def test_fine_tuning_through_the_emulators_lifts_the_probe_for_updates_and_waits_at_a_fault(monkeypatch):
    import io

    from stable_baselines3 import PPO

    update_model = PPO.train
    update_intervals = []
    steps_at_prompt = []

    def update_slowly(model):
        start_time = time.monotonic()
        update_model(model)
        time.sleep(0.5)
        update_intervals.append((start_time, time.monotonic()))

    class Operator(io.StringIO):
        def isatty(self):
            return True

        def readline(self):
            steps_at_prompt.append(read_checkpoint_header("tuned")["state"]["steps"])
            return "y\n"

    monkeypatch.setattr(PPO, "train", update_slowly)
    monkeypatch.setattr(sys, "stdin", Operator())
    logger = {"use": "value_logger", "file": str(Path("gaps").resolve()), "inputs": {"value": "patient.clearance"}}
    settings = get_relaxed_settings() | {"logger": logger, "align.training.horizon": 6, "align.training.batch": 6}
    options = {"profiles": ["hardware"], "emulate": True, "faults": ["wrist:disconnect@8.5"], "start": "shipped"}
    result = train("ultrasound-orientation", settings=settings, steps=12, out="tuned", **options)

    assert (steps_at_prompt, result.steps, len(update_intervals)) == ([6], 12, 2)
    times, gaps = np.loadtxt("gaps").T
    assert gaps.min() < -0.002
    for start_time, end_time in update_intervals:
        update_gaps = gaps[(times > start_time) & (times < end_time)]
        assert len(update_gaps) > 25
        assert update_gaps.min() > 0
    model = rigkit.load("ultrasound-autonomous").parts["align"].component.settings.model
    before = safetensors.numpy.load_file(model.with_suffix(".safetensors"))
    after = safetensors.numpy.load_file(result.model.with_suffix(".safetensors"))
    assert 0 < np.abs(after["action_net.weight"] - before["action_net.weight"]).max() < 0.01


@pytest.mark.slow
def test_fault_without_a_terminal_saves_a_checkpoint_and_ends():
    scenario = chase.make_chase_scenario("real_cart", training={"horizon": 4, "batch": 4})
    with pytest.raises(rigkit.Fault, match="cart: disconnected"):
        train(scenario, yes=True, out="live")
    assert read_checkpoint_header("live")["state"]["steps"] >= 4


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ("ultrasound-aproach", {}, 'Did you mean "ultrasound-approach"'),
        ("ultrasound-autonomous", {}, "no reward"),
        ("ultrasound-approach", {"steps": 0}, "--steps"),
        ("ultrasound-approach", {"workers": 0}, "--workers"),
    ],
)
def test_invalid_argument_is_named(scenario, options, message):
    with pytest.raises(rigkit.InputError, match=message):
        train(scenario, **options)


@pytest.mark.slow
def test_command_with_an_invalid_policy_exits_with_2():
    assert "Choose from: approach" in run_cli("train", "ultrasound-approach", "--policy", "control", code=2).stderr


@pytest.mark.slow
def test_never_writes_among_other_files_or_loads_a_pickle():
    Path("mine").mkdir()
    Path("mine/model.onnx").write_text("mine")
    with pytest.raises(rigkit.InputError, match="not empty"):
        train(chase.make_chase_scenario(), out="mine")
    Path("weights.pt").write_bytes(b"\x80\x04" + bytes(50))
    with pytest.raises(rigkit.InputError, match="not a safetensors file"):
        train(chase.make_chase_scenario(training=SMALL_TRAINING), start="weights.pt", workers=1)


@pytest.mark.slow
def test_failed_request_to_a_worker_does_not_affect_later_ones():
    from rigkit_plugins.ppo.workers import BatchedVecEnv

    arguments = {"scenario": chase.make_chase_scenario(), "policy": "agent", "watch": [], "settings": {"cart.goal": 3}}
    environments = BatchedVecEnv([BatchConfig(arguments, [Path(chase.__file__)], [9, 9])], is_local=False)
    with contextlib.closing(environments):
        with pytest.raises(rigkit.Fault, match="ResetNeeded"):
            environments.step(np.ones((2, 1)))
        assert environments.reset()["gap"].tolist() == [[3], [3]]
        with pytest.raises(rigkit.InputError, match="An action has 1 numbers, not 2"):
            environments.step(np.ones((2, 2)))
        environments.step(np.zeros((2, 1)))  # The first period includes the rig's settling.
        _, rewards, _, _ = environments.step(np.array([[1.0], [-0.5]]))
    assert rewards == pytest.approx([0.1, -0.05])
