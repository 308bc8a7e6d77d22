"""The shared training loop: its arithmetic, checkpoints, Ctrl-C and resuming."""

import math
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import rigkit
from rigkit.kit.training import CHECKPOINT, TrainingDirectory
from rigkit.kit.training_loop import Schedule, TrainingTask, get_progress, run_training

EPOCHS = Schedule("epoch", 3, steps_per_period=4)
STEPS = Schedule("step", 12, checkpoint_interval=5)


class RegressionTask(TrainingTask):
    """Uses each source of state: NumPy and torch draws in the batches, dropout, batch statistics and Adam's moments."""

    def __init__(self, schedule, seed=0, on_step=lambda step: None):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1))
        super().__init__(network, schedule, seed)
        self.on_step = on_step
        self.executed_steps = []

    def create_optimizer(self):
        return torch.optim.AdamW(self.network.parameters())

    def create_batches(self, rng):
        shape = self.schedule.steps_per_period, 6, 3
        return torch.tensor(rng.normal(size=shape), dtype=torch.float32) + torch.rand(shape)

    def compute_loss(self, batch):
        return (self.network(batch) - batch.sum(1, keepdim=True)).square().mean()

    def get_learning_rate(self, step):
        self.executed_steps.append(step)
        self.on_step(step)
        return 0.05 * (1 - get_progress(step, self.schedule.step_count))

    def compute_metrics(self, completed_periods):
        return {"output": self.network(torch.ones(1, 3)).item()}


class QuadraticTask(TrainingTask):
    """Gradient descent on w^2 from w = 1, at a learning rate of 0.25, which halves w at each step."""

    def __init__(self, schedule):
        super().__init__(nn.ParameterList([torch.ones(())]), schedule, seed=0)

    def create_optimizer(self):
        return torch.optim.SGD(self.network.parameters())

    def create_batches(self, rng):
        return [None] * self.schedule.steps_per_period

    def compute_loss(self, batch):
        return self.network[0] ** 2

    def get_learning_rate(self, step):
        return 0.25


@pytest.fixture(autouse=True)
def _skip_plots(monkeypatch):
    """Rendering the curves would take most of each test's time."""
    monkeypatch.setattr("rigkit.kit.charts.render_chart", lambda *arguments: b"")


def train_task(task, path):
    """Return the final weights and the curves."""
    directory = TrainingDirectory(Path(path), {})
    run_training(task, directory)
    return {name: tensor.tolist() for name, tensor in task.network.state_dict().items()}, directory.curves


def create_interrupter(interrupted_step, signal_count=1):
    def send_signals(step):
        if step == interrupted_step:
            for _ in range(signal_count):
                signal.raise_signal(signal.SIGINT)

    return send_signals


def test_curves_hold_the_mean_loss_since_the_previous_row():
    weights, curves = train_task(QuadraticTask(Schedule("step", 5, checkpoint_interval=2)), "out")
    assert weights == {"0": 1 / 32}
    expected = [[2, (1 + 1 / 4) / 2], [4, (1 / 16 + 1 / 64) / 2], [5, 1 / 256]]
    assert curves == [{"step": step, "loss": loss} for step, loss in expected]
    assert np.loadtxt("out/curves.csv", delimiter=",", skiprows=1).tolist() == expected


@pytest.mark.slow
@pytest.mark.parametrize("schedule", [EPOCHS, STEPS], ids=["epochs", "steps"])
@pytest.mark.parametrize("interrupted_steps", [[0], [3], [4], [5, 6], [11]], ids=str)
def test_ctrl_c_saves_the_current_step_and_resuming_equals_an_uninterrupted_training(schedule, interrupted_steps):
    expected = train_task(RegressionTask(schedule), "uninterrupted")
    for step in interrupted_steps:
        with pytest.raises(KeyboardInterrupt):
            train_task(RegressionTask(schedule, on_step=create_interrupter(step)), "resumed")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    task = RegressionTask(schedule)
    assert train_task(task, "resumed") == expected
    assert task.executed_steps == list(range(interrupted_steps[-1] + 1, 12))


@pytest.mark.parametrize(("schedule", "saved_step_count"), [(EPOCHS, 4), (STEPS, 5)], ids=["epochs", "steps"])
def test_second_ctrl_c_stops_at_once_and_leaves_the_periodic_checkpoint(schedule, saved_step_count):
    with pytest.raises(KeyboardInterrupt):
        train_task(RegressionTask(schedule, on_step=create_interrupter(6, signal_count=2)), "resumed")
    task = RegressionTask(schedule)
    assert train_task(task, "resumed") == train_task(RegressionTask(schedule), "uninterrupted")
    assert task.executed_steps[0] == saved_step_count


def test_schedule_that_ends_before_an_interrupted_epoch_is_rejected():
    with pytest.raises(KeyboardInterrupt):
        train_task(RegressionTask(EPOCHS, on_step=create_interrupter(5)), "out")
    with pytest.raises(rigkit.InputError, match="during epoch 2, so it cannot end after epoch 1"):
        train_task(RegressionTask(Schedule("epoch", 1, steps_per_period=4)), "out")


def test_seed_changes_the_weights():
    assert train_task(RegressionTask(EPOCHS, seed=1), "first")[0] != train_task(RegressionTask(EPOCHS), "second")[0]


def test_finished_training_takes_no_step_and_returns_its_stored_duration():
    seconds = run_training(RegressionTask(EPOCHS), TrainingDirectory(Path("out"), {}))
    task = RegressionTask(EPOCHS)
    assert run_training(task, TrainingDirectory(Path("out"), {})) == seconds > 0
    assert task.executed_steps == []


def test_loss_that_is_not_finite_raises_and_leaves_the_checkpoint():
    train_task(QuadraticTask(Schedule("step", 2)), "out")
    checkpoint = Path("out", CHECKPOINT).read_bytes()
    task = QuadraticTask(Schedule("step", 4))
    task.compute_loss = lambda batch: task.network[0] * math.nan
    with pytest.raises(rigkit.Fault, match="not finite at step 3"):
        train_task(task, "out")
    assert Path("out", CHECKPOINT).read_bytes() == checkpoint


def test_training_runs_off_the_main_thread():
    task = QuadraticTask(Schedule("step", 2))
    thread = threading.Thread(target=train_task, args=(task, "out"))
    thread.start()
    thread.join()
    assert task.network[0].item() == 0.25
