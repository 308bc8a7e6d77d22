"""One run of a plan: opened, stepped on a clock, stopped safely and closed."""

import contextlib
import enum
import gc
import os
from collections.abc import Callable, Iterable
from math import inf
from pathlib import Path
from time import perf_counter
from typing import Any, Self

import numpy as np

from rigkit._core.contract.component import Component
from rigkit._core.contract.errors import Fault, InputError, TickTimeoutError, format_error, format_suggestion
from rigkit._core.emulation.client import Emulation
from rigkit._core.emulation.plan import Plan
from rigkit._core.engine.clock import PacedClock, VirtualClock, WallClock
from rigkit._core.engine.loop import Loop, Status, classify_exception
from rigkit._core.engine.signal_store import NOW, Entry, Listener, SignalStore
from rigkit._core.recording.manifest import create_manifest
from rigkit._core.recording.sample_buffer import EVENT_SLOT, TICK_SLOT, Glimpse, SampleBuffer
from rigkit._core.recording.summary import Summary
from rigkit._core.runtime.confirmation import confirm_motion
from rigkit._core.runtime.hosting import create_manager
from rigkit._core.runtime.loading import load
from rigkit._core.runtime.run_output import RunOutput
from rigkit._core.runtime.timing import Histogram
from rigkit._core.scenario.overlays import ScenarioSource
from rigkit._core.system import heap, signal_handlers, thread_priority
from rigkit._core.system.standard_streams import tolerate_closed_output

FLUSH_INTERVAL = 0.04
"""Wall seconds between batches for the recorder and the watchers."""
MAX_BATCH_SIZE = 2000
"""The number of entries at which virtual time flushes early."""


class _State(enum.Enum):
    CREATED = enum.auto()
    OPENING = enum.auto()
    OPEN = enum.auto()
    CLOSED = enum.auto()


class Rig:
    """Runs a plan once. Call `run`, or step it in a `with` block, which ends with a safe stop however it is left.

    While a rig on wall time is open, a terminal or termination signal requests the safe stop. Unless `run` or `close`
    is stepping the rig, the signal also raises KeyboardInterrupt, between two ticks.

    Args:
        plan: A plan, or anything that `load` takes.
        out: A new or empty directory for the run's files. By default nothing is written.
        record: Whether `out` receives a recording.
        realtime: Run on wall time, as a rig with any real or emulated device does.
        faults: Faults to inject, such as "sensor:freeze@8".
        yes: Move real actuators without asking.
        priority: On wall time, request real-time priority for the thread that opens the rig.

    Raises:
        InputError: If the scenario or a fault is invalid.
    """

    def __init__(
        self,
        plan: Plan | ScenarioSource,
        *,
        out: str | os.PathLike[str] | None = None,
        record: bool = True,
        realtime: bool = False,
        faults: Iterable[str] = (),
        yes: bool = False,
        priority: bool = True,
    ) -> None:
        self.plan = plan = plan if isinstance(plan, Plan) else load(plan)
        self.realtime = realtime or plan.live
        self.summary = Summary(scenario=plan.name, seed=plan.seed, real=plan.real, emulated=list(plan.emulated))
        """Final once the rig is closed."""
        self.summary.clock = "wall" if self.realtime else "virtual"
        self.now = 0.0
        """The time of the latest tick, in seconds."""
        fault_texts = list(faults)
        self.faults = [plan.parse_fault(text, realtime=self.realtime) for text in fault_texts]
        self.emulation = Emulation(plan, fault_texts) if plan.emulated else None
        self._state = _State.CREATED
        self._directory = None if out is None else Path(out)
        self._is_recorded = record and out is not None
        self._is_confirmed = yes
        self._requests_priority = priority and self.realtime
        self._restore_priority: Callable[[], None] | None = None
        self._manager = create_manager(plan, realtime=self.realtime, emulation=self.emulation)
        self._buffer = SampleBuffer(plan)
        self._listeners: list[tuple[str, Listener]] = []
        self._watchers: list[Callable[[Glimpse], None]] = []
        self._early_stop: tuple[Status, str] | None = None
        self._tick = 0
        self._running_tick: int | None = None
        self._has_received_signal = False
        self._signal_handler = signal_handlers.SignalHandler(self._on_signal, self._get_limited_tick, self.realtime)
        self._process_state = contextlib.ExitStack()
        """Restores the signal handlers and the standard streams."""
        self._settle_deadline: float | None = None
        """Set once `_run_to_end` steps the rig, as a `perf_counter` reading."""

    def __getitem__(self, signal: str) -> Any:
        """Return the latest value of `signal`, or None before its first sample."""
        self._check_signal_name(signal)
        return self._store.get_value(signal)

    def _check_signal_name(self, name: str) -> None:
        if name not in self.plan.signals:
            raise InputError(f'There is no signal "{name}". {format_suggestion(name, self.plan.signals)}')

    @property
    def components(self) -> dict[str, Component]:
        """The instances by name. Opening replaces an emulated driver, and `reset` one with random settings."""
        return {name: host.component for name, host in self._manager.hosts.items()}

    @property
    def phase(self) -> str:
        """One of "closed", "settle", "run", "stop" and "stopped"."""
        return self._loop.phase if self._state is _State.OPEN else "closed"

    def open(self) -> None:
        """Open every component. Raises InputError, or Fault with each one that failed, and leaves nothing open."""
        if self._state is not _State.CREATED:
            raise InputError("A rig is opened once. Make another from the same plan.")
        if self.plan.real_actuators and not self._is_confirmed:
            confirm_motion(self.plan)
        self._output = RunOutput(self._directory, self.plan, self.summary)
        self._state = _State.OPENING
        try:
            self._open_components()
            self._start_loop(self.plan.seed)
        except BaseException as error:
            self._signal_handler.disable_interrupt()
            self.summary.status, self.summary.reason = classify_exception(error, "")
            if isinstance(error, KeyboardInterrupt):
                self.summary.reason = str(error) or self.summary.reason
            with self._process_state:
                self._release()
            if isinstance(error, InputError):
                self._output.discard()
            raise

    def _open_components(self) -> None:
        if self.realtime:
            self._install_signal_handlers()
            heap.keep_freed_memory()
        for warning in self.plan.warnings:
            self._output.warn(warning, self.now)
        if self._is_recorded:
            self._output.start_recording(self.describe, self._buffer.slots, self.realtime)
        self._manager.start()
        if self.emulation is not None:
            self.emulation.open(self._manager)
        self._manager.open()
        self._output.wait_until_ready()

    def _install_signal_handlers(self) -> None:
        self._process_state.callback(self._signal_handler.uninstall)
        self._process_state.enter_context(tolerate_closed_output())
        self._signal_handler.install()

    def _on_signal(self, reason: str) -> None:
        self._has_received_signal = True
        self.stop(reason, "interrupted")

    def _get_limited_tick(self) -> int | None:
        """Return the running tick if it has a time limit, which every tick has once a signal has arrived."""
        if self._has_received_signal:
            return self._running_tick
        if not self.realtime or self._settle_deadline is None:
            return None
        phase = self.phase
        is_limited = phase in ("run", "stop") or (phase == "settle" and perf_counter() > self._settle_deadline)
        return self._running_tick if is_limited else None

    def reset(self, seed: int | None = None) -> None:
        """Restart a simulation at time zero with `seed`, by default the plan's, which draws random settings again.

        Raises InputError if the rig is not open, is being recorded, or has a real or emulated device.
        """
        if self.plan.live:
            raise InputError("Only the operator resets real devices. Close the rig, check it, and start again.")
        if self._state is not _State.OPEN or self._is_recorded:
            raise InputError("Only a rig that is open and is not being recorded can be reset.")
        seed = self.plan.seed if seed is None else seed
        self._has_received_signal = False
        self._manager.redraw_settings(seed)
        self._start_loop(seed)

    def listen(self, signal: str, listener: Callable[[Any], None]) -> None:
        """Call `listener` in the loop with each new value of `signal`. Call this before the rig opens."""
        self._check_signal_name(signal)

        def on_sample(value: object, numbers: object, stamp: float) -> None:
            # The store keeps a vector that nothing consumes as bytes.
            listener(np.frombuffer(value) if type(value) is bytes else value)

        self._listeners.append((signal, on_sample))

    def watch(self, watcher: Callable[[Glimpse], None]) -> None:
        """Call `watcher` in the loop about 25 times a second, and at the end. Call this before the rig opens.

        It must not block. Virtual time then runs no faster than wall time, with the same results.
        """
        self._watchers.append(watcher)

    def describe(self) -> dict[str, Any]:
        """Return the components, signals and limits, as a recording's `manifest` has them."""
        return create_manifest(self.plan, self._directory or Path(), self.realtime, self.faults, self.plan.emulated)

    def so_far(self) -> Summary:
        """Return the current summary with its metrics. The status is "completed" unless a stop says otherwise."""
        if self._state is _State.OPEN:
            self._update_summary()
        return self.summary

    def _start_loop(self, seed: int) -> None:
        self._manager.reset(seed)
        self.summary.seed = seed
        self._entries = self._buffer.entries if self._is_recorded or self._watchers else None
        self._store = SignalStore(self.plan, self._entries)
        for signal, listener in self._listeners:
            self._store.listeners[signal].append(listener)
        nodes = self._manager.create_nodes(
            self._store,
            [fault.apply for fault in self.faults],
            lambda name: self._record_event({"event": "result", "component": name}),
        )
        if self._state is _State.OPENING:
            self._manager.engage()
            if self._requests_priority:
                self._raise_priority()
        virtual_clock_class = PacedClock if self._watchers else VirtualClock
        self._clock = WallClock(self.plan.rate, spin=True) if self.realtime else virtual_clock_class(self.plan.rate)
        self._tick_durations = Histogram()
        self._tick_delays = Histogram()
        self._tick = self._tick_count = 0
        self.now = self._first_tick_start = self._last_tick_end = self._flush_deadline = 0.0
        self._loop = Loop(self.plan, self._store, nodes, self._log_event)
        self._state = _State.OPEN
        if self._early_stop is not None:
            self._loop.requested_stop = self._early_stop
            self._early_stop = None

    def _raise_priority(self) -> None:
        self._restore_priority = thread_priority.set_realtime_priority(thread_priority.LOOP_PRIORITY)
        self.summary.real_time_priority = self._restore_priority is not None
        if self._restore_priority is None:
            self._output.warn(thread_priority.PRIORITY_DENIED_WARNING, self.now)

    def step(self) -> bool:
        """Run one tick, which on wall time first waits for its deadline. Return False once the rig has stopped."""
        if self._state is not _State.OPEN:
            return False
        if not self.realtime:
            return self._run_tick()
        with self._signal_handler.defer_interrupt():
            return self._run_tick()

    def _run_tick(self) -> bool:
        loop = self._loop
        if loop.phase == "stopped":
            return False
        self._tick, self.now = tick, now = self._clock.wait_for_tick()
        self._store.values[NOW] = now
        start_time = perf_counter()
        self._running_tick = tick
        loop.step(tick, now)
        self._running_tick = None
        self._last_tick_end = end_time = perf_counter()
        self._tick_durations.pending.append(end_time - start_time)
        self._tick_count += 1
        entries = self._entries
        if self.realtime:
            self._tick_delays.pending.append(delay := now - tick / self.plan.rate)
            if entries is not None:
                entries.append((TICK_SLOT, tick, now, now, delay))
        if end_time >= self._flush_deadline or (entries and len(entries) >= MAX_BATCH_SIZE and not self.realtime):
            if not self._first_tick_start and self.emulation is not None:
                self.emulation.schedule_faults(start_time - now)
            self._first_tick_start = self._first_tick_start or start_time
            self._flush()
        return True

    def _flush(self) -> None:
        self._flush_deadline = perf_counter() + FLUSH_INTERVAL
        batch = self._take_batch()
        if len(self._tick_durations.pending) > 500 or self._watchers:
            self._tick_durations.fold_pending()
            self._tick_delays.fold_pending()
        self._collect_warnings()
        if self.emulation is not None and self.emulation.failure is not None:
            self.stop(str(self.emulation.failure), "fault")
        try:
            self._output.write_batch(batch)
        except Fault as error:
            # Once the stop has begun, closing the recording reports it.
            self.stop(str(error), "fault")

    def _take_batch(self) -> list[Entry]:
        """Return what was published since the last call, after showing it to the watchers."""
        batch = self._buffer.take_entries()
        for name in self._buffer.withheld_signals:
            warning = f"{name} gave samples that hold a password, and those are not recorded or shown"
            self._output.warn(warning, self.now)
        if self._watchers:
            loop = self._loop
            state = loop.phase, loop.status, self.plan.secrets.redact(loop.reason), loop.failed_component
            timing = self._tick_count, self._clock.missed_ticks, max(self._tick_durations.pending, default=0.0)
            glimpse = Glimpse(self.now, *state, *timing, self._buffer.convert_to_samples(batch))
            for watcher in self._watchers.copy():
                try:
                    watcher(glimpse)
                except Exception as error:
                    self._watchers.remove(watcher)
                    self._output.warn(f"{format_error(error)}. The run goes on unwatched", self.now)
        return batch

    def stop(self, reason: str = "stopped by the program", status: Status = "completed") -> None:
        """Request the safe stop, which begins at the next tick with `reason` and `status`. Safe from any thread."""
        if self._state is not _State.OPEN:
            self._early_stop = self._early_stop or (status, reason)
        # Not `else`: another thread may have opened the rig meanwhile.
        if self._state is _State.OPEN and self._loop.requested_stop is None:
            self._loop.requested_stop = status, reason

    def run(self) -> Summary:
        """Open the rig if needed, step it to the end, close it and return the summary. A fault is only a status."""
        try:
            if self._state is _State.CREATED:
                self.open()
            self._signal_handler.disable_interrupt()
        except Fault, KeyboardInterrupt:
            # A failed `open` has released everything and set the summary, which leaves nothing to finish.
            self._signal_handler.disable_interrupt()
        if self._state is _State.OPEN:
            self._run_to_end()
        return self.summary

    def close(self) -> None:
        """Stop every actuator, then release everything."""
        if self._state is _State.OPEN:
            self._signal_handler.disable_interrupt()
            self.stop()
            self._run_to_end()

    def _run_to_end(self) -> None:
        self._settle_deadline = perf_counter() + self.plan.settle - self.now
        with self._process_state:
            self._install_signal_handlers()
            if self.realtime:
                gc.freeze()  # With a large library loaded, one full collection takes many ticks.
            try:
                run_tick = self._run_tick
                while self._loop.phase != "stopped":
                    try:
                        while run_tick():
                            pass
                    except TickTimeoutError as error:
                        self._running_tick = None
                        self.stop(f"a tick: {error}", "fault")
            finally:
                if self.realtime:
                    gc.unfreeze()
                self._update_summary()
                self._release()

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._signal_handler.disable_interrupt()
        if error is not None:
            status, reason = classify_exception(error, "the program")
            self.stop(reason, status)
        self.close()

    def _record_event(self, event: dict[str, Any]) -> None:
        if self._entries is not None:
            self._entries.append((EVENT_SLOT, self._tick, self.now, self.now, event))

    def _log_event(self, event: str, details: dict[str, Any]) -> None:
        details = self.plan.secrets.redact(details)
        if event != "exception":
            self._record_event({"event": event, **details})
        self._output.log("error" if event == "exception" else "info", event, {"time_s": self.now, **details})

    def _collect_warnings(self) -> None:
        for name, host in self._manager.hosts.items():
            if host.component.warnings:
                for warning in host.take_warnings():
                    self._output.warn(f"{name}: {warning}", self.now)
        while self.emulation is not None and self.emulation.warnings:
            self._output.warn(self.emulation.warnings.pop(0), self.now)

    def _update_summary(self) -> None:
        summary = self.summary
        loop = self._loop
        metrics, truth_flags, failures = self._manager.collect_metrics(loop.failed_component)
        summary.metrics = self.plan.secrets.redact(metrics)
        for failure in failures:
            loop.add_failure(str(failure))
        if truth_flags:
            is_mixed = len(truth_flags) > 1
            summary.metrics_source = "mixed" if is_mixed else "true state" if True in truth_flags else "measured"
        summary.status = loop.status
        summary.reason = loop.reason
        summary.stop_s = loop.stop_time
        summary.time_s = self.now
        summary.wall_s = self._last_tick_end - (self._first_tick_start or self._last_tick_end)
        summary.ticks = self._tick_count
        summary.missed_ticks = self._clock.missed_ticks
        summary.tick_us = self._tick_durations.compute_percentiles()
        summary.late_us = self._tick_delays.compute_percentiles()
        for name, slot in self._store.slots.items():
            signal = self.plan.signals[name]
            age = (loop.stop_time or 0.0) - self._store.stamps[slot]
            is_unguarded = not signal.is_consumed or (self._store.values[slot] is None and not signal.awaited)
            if is_unguarded and signal.max_age < inf and age > max(signal.max_age, 1.0):
                self._output.warn(f"{name} gave no sample in the last {age:.1f} s of the run", self.now)

    def _release(self) -> None:
        """Close the components, then the files. A failure of one does not keep another open."""
        has_loop = self._state is _State.OPEN
        self._state = _State.CLOSED
        if self._restore_priority is not None:
            self._restore_priority()
        batch = self._take_batch() if has_loop else []
        self._running_tick = -1
        self._has_received_signal = False
        failures = self._manager.close()
        if self.emulation is not None:
            self.emulation.close()
        self._running_tick = None
        for failure in failures:
            self.summary.add_failure(str(failure))
        self._collect_warnings()
        self.summary.reason = self.plan.secrets.redact(self.summary.reason)
        timing = {"work": self._tick_durations.get_bins(), "lateness": self._tick_delays.get_bins()} if has_loop else {}
        self._output.close(batch, timing, self.now)
