"""The loop of a supervised training: seeding, learning rate schedule, progress, checkpoints and resuming.

It imports torch, so call `require_extra("train", ...)` first.
"""

import abc
import base64
import contextlib
import dataclasses
import math
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from time import perf_counter
from types import FrameType
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from rigkit import Fault, InputError
from rigkit.kit.progress import Bar
from rigkit.kit.training import TrainingDirectory, get_device


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The length of a training, as `period_count` periods of `steps_per_period` optimizer steps.

    A period is what is seeded and batched as a whole: an epoch, or one step of a training that has no epochs. `unit`
    names it in the checkpoint and the curves. A checkpoint and a row of the curves are written after every
    `checkpoint_interval` periods, and after the last.
    """

    unit: Literal["epoch", "step"]
    period_count: int
    steps_per_period: int = 1
    checkpoint_interval: int = 1

    @property
    def step_count(self) -> int:
        return self.period_count * self.steps_per_period


def get_progress(step: int, step_count: int) -> float:
    """Return the fraction of `step_count` steps that is complete in the middle of `step`, which counts from 0."""
    return (step + 0.5) / step_count


class TrainingTask[Batch](abc.ABC):
    """The data, loss and optimizer with which `run_training` trains `network`.

    For a resumed training to equal an uninterrupted one, a task draws random numbers only from torch's global
    generators and, within `create_batches`, from its `rng`.
    """

    memory_format = torch.preserve_format
    """The layout of the network's 4D parameters on the device."""
    divergence_advice = "Try another --seed"
    """What the error tells the user to do when the loss is not finite."""

    def __init__(self, network: nn.Module, schedule: Schedule, seed: int) -> None:
        self.network = network
        self.schedule = schedule
        self.seed = seed

    @abc.abstractmethod
    def create_optimizer(self) -> torch.optim.Optimizer:
        """Return the optimizer. The network is already on its device."""

    @abc.abstractmethod
    def create_batches(self, rng: np.random.Generator) -> Sequence[Batch]:
        """Return the `schedule.steps_per_period` batches of one period. `rng` is seeded for that period."""

    @abc.abstractmethod
    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the scalar loss of the network on `batch`."""

    @abc.abstractmethod
    def get_learning_rate(self, step: int) -> float:
        """Return the learning rate of `step`, which counts from 0 over the whole training."""

    def get_torch_seed(self, period: int, rng: np.random.Generator) -> int:
        """Return the seed of torch's generators for `period`, which counts from 0. `rng` is that period's."""
        return self.seed * 100_003 + period

    def set_training_mode(self) -> None:
        """Put the network in training mode, at the start of each period."""
        self.network.train()

    def apply_gradients(self, optimizer: torch.optim.Optimizer, learning_rate: float) -> None:
        """Take one step of `optimizer` at `learning_rate`."""
        for group in optimizer.param_groups:
            group["lr"] = learning_rate
        optimizer.step()

    def compute_metrics(self, completed_periods: int) -> Mapping[str, float | None]:
        """Return the curves' columns beside the loss. The network is in evaluation mode, with no gradients."""
        return {}

    def format_metrics(self, metrics: Mapping[str, float | None]) -> str:
        """Return the progress bar's note for the latest row of the curves. If it is empty, the loss is shown."""
        return ""


@contextlib.contextmanager
def _defer_interrupt() -> Iterator[threading.Event]:
    """Make the first SIGINT set the yielded event. A second one raises KeyboardInterrupt as usual."""
    interrupted = threading.Event()

    def on_interrupt(signal_number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupted.set()

    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted  # The program's own handler stays.
        return
    signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _get_generator_states() -> dict[str, str]:
    """Return the state of torch's generator on each device in use, as base64 by device type."""
    states = {"cpu": torch.get_rng_state()}
    if get_device().type == "cuda":
        states["cuda"] = torch.cuda.get_rng_state()
    return {name: base64.b64encode(state.numpy().tobytes()).decode() for name, state in states.items()}


def _set_generator_states(encoded_states: Mapping[str, str]) -> None:
    states = {
        name: torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.uint8)
        for name, text in encoded_states.items()
    }
    torch.set_rng_state(states["cpu"])
    if "cuda" in states and get_device().type == "cuda":
        torch.cuda.set_rng_state(states["cuda"])


class _TrainingRun[Batch]:
    """The mutable state of one call of `run_training`, restored from the checkpoint if there is one."""

    def __init__(self, task: TrainingTask[Batch], directory: TrainingDirectory) -> None:
        self._task = task
        self._schedule = task.schedule
        self._directory = directory
        task.network.to(get_device(), memory_format=task.memory_format)  # type: ignore[call-overload, unused-ignore]
        self._optimizer = task.create_optimizer()
        state = directory.resume(task.network, self._optimizer) or {}
        self.step: int = state.get(self._schedule.unit, 0) * self._schedule.steps_per_period
        self.step += state.get("steps_in_period", 0)
        if "steps_in_period" in state and self.step > self._schedule.step_count:
            # The weights are from the middle of a period, so no row of the curves describes them.
            unit = self._schedule.unit
            raise InputError(
                f"{directory.path} was interrupted during {unit} {state[unit] + 1}, so it cannot end after {unit} "
                f"{self._schedule.period_count}. Train for longer, or use another --out."
            )
        self.elapsed_seconds = float(state.get("seconds", 0.0))
        self._start_time = perf_counter() - self.elapsed_seconds
        # The sum and count cover the steps since the last row of the curves.
        self._loss_sum: float = state.get("loss_sum", 0.0)
        self._loss_count: int = state.get("loss_count", 0)
        self._generator_states: dict[str, str] = state.get("generators", {})
        self._note = ""

    def run_period(self, bar: Bar, interrupted: threading.Event) -> None:
        """Run the rest of the current period. Once `interrupted` is set, save and raise KeyboardInterrupt."""
        period, first_batch = divmod(self.step, self._schedule.steps_per_period)
        rng = np.random.default_rng([self._task.seed, period + 1])
        torch.manual_seed(self._task.get_torch_seed(period, rng))
        self._task.set_training_mode()
        batches = self._task.create_batches(rng)
        if first_batch:
            _set_generator_states(self._generator_states)
        for index in range(first_batch, self._schedule.steps_per_period):
            self._run_step(batches[index])
            bar.update(self.step, self._note or f"loss {self._loss_sum / self._loss_count:.3f}")
            is_row_due = self._is_row_due()
            if is_row_due:
                self._add_curves_row()
            is_interrupted = interrupted.is_set()
            if is_row_due or is_interrupted:
                self._save_checkpoint()
            if is_interrupted:
                raise KeyboardInterrupt

    def _run_step(self, batch: Batch) -> None:
        self._optimizer.zero_grad()
        loss = self._task.compute_loss(batch)
        loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
        self._task.apply_gradients(self._optimizer, self._task.get_learning_rate(self.step))
        self.step += 1
        # item() waits for the GPU, so it comes after all of the step's kernels are queued.
        self._loss_sum += loss.item()
        self._loss_count += 1
        if not math.isfinite(self._loss_sum):
            advice = self._task.divergence_advice
            raise Fault(f"The loss is not finite at step {self.step}. {advice}, and use another --out.")

    def _is_row_due(self) -> bool:
        step_interval = self._schedule.checkpoint_interval * self._schedule.steps_per_period
        return self.step % step_interval == 0 or self.step == self._schedule.step_count

    def _add_curves_row(self) -> None:
        completed_periods = self.step // self._schedule.steps_per_period
        self._task.network.eval()
        with torch.no_grad():
            metrics = self._task.compute_metrics(completed_periods)
        row = {self._schedule.unit: completed_periods, "loss": self._loss_sum / self._loss_count, **metrics}
        self._directory.curves.append(row)
        self._note = self._task.format_metrics(row)
        self._loss_sum = 0.0
        self._loss_count = 0

    def _save_checkpoint(self) -> None:
        completed_periods, steps_in_period = divmod(self.step, self._schedule.steps_per_period)
        self.elapsed_seconds = perf_counter() - self._start_time
        state: dict[str, object] = {self._schedule.unit: completed_periods, "seconds": self.elapsed_seconds}
        if self._loss_count:
            state |= {"loss_sum": self._loss_sum, "loss_count": self._loss_count}
        if steps_in_period:
            state |= {"steps_in_period": steps_in_period, "generators": _get_generator_states()}
        self._directory.save(self._task.network, self._optimizer, state)


def run_training[Batch](
    task: TrainingTask[Batch], directory: TrainingDirectory, *, title: str = "Training", show_progress: bool = True
) -> float:
    """Train `task.network` on the GPU if there is one, from the checkpoint in `directory` if there is one.

    Each period is seeded by its index, so a resumed training ends with the weights of an uninterrupted one.

    Args:
        task: What to train, and its schedule.
        directory: Receives the checkpoints and curves.
        title: The start of the progress bar's label.
        show_progress: Whether to show progress on standard error.

    Returns:
        The training time in seconds, including that of the calls that it resumes.

    Raises:
        KeyboardInterrupt: After Ctrl-C, once the current step is complete and saved. A second Ctrl-C does not wait.
        Fault: If the loss is not finite. The last checkpoint stays as it is.
        InputError: If `directory` holds another training, cannot be written, or was interrupted after the
            schedule's end.
    """
    training_run = _TrainingRun(task, directory)
    step_count = task.schedule.step_count
    bar = Bar(f"{title} on {get_device().type}", step_count, "steps", training_run.step, show_progress)
    with bar, _defer_interrupt() as interrupted:
        while training_run.step < step_count:
            training_run.run_period(bar, interrupted)
    if interrupted.is_set():  # The signal arrived while the last checkpoint was being written.
        raise KeyboardInterrupt
    return training_run.elapsed_seconds
