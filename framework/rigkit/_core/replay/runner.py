"""Feeds a run's recorded samples through its policies and analyzers again, and compares their outputs."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rigkit._core.compiler.plan import ComponentSpec, ExecutionPlan
from rigkit._core.contract.component import Actuator, Analyzer, Component, Policy
from rigkit._core.contract.errors import GuardViolationError, InputError, format_error
from rigkit._core.engine.component_host import ComponentContext, ComponentHost
from rigkit._core.engine.component_manager import ComponentManager
from rigkit._core.engine.nodes import DeferredAnalyzer, Node
from rigkit._core.engine.signal_store import NOW, PHASE, Entry, SignalStore
from rigkit._core.faults.fault_injection import InjectedFault
from rigkit._core.recording.cdr_codecs import CODECS
from rigkit._core.recording.manifest import create_manifest, describe_component, get_versions
from rigkit._core.recording.reader import RECORDING_FILE_NAME, Recording
from rigkit._core.recording.recorder import Recorder
from rigkit._core.recording.run_directory import RunDirectory
from rigkit._core.recording.sample_buffer import EVENT_SLOT, SampleBuffer
from rigkit._core.recording.summary import Summary
from rigkit._core.replay.comparison import Comparison, Replay
from rigkit._core.replay.playback import Playback, Tick
from rigkit._core.replay.recorded_devices import RecordedDevice, compile_replay_plan
from rigkit._core.scenario.overlays import Overrides

_TICKS_PER_BATCH = 100


class _RecordedWorker(DeferredAnalyzer):
    """Analyzes at once, and withholds the result until the tick on which the real worker's arrived."""

    _deliver: Callable[[], None] | None = None

    def submit_job(self, arguments: dict[str, object]) -> Future[object]:
        job: Future[object] = Future()
        try:
            self._deliver = partial(job.set_result, self.call_role(Analyzer, 0.0, "", arguments))
        except Exception as error:
            self._deliver = partial(job.set_exception, error)
        return job

    def deliver_result(self) -> None:
        if self._deliver is not None:
            self._deliver()
            self._deliver = None


class _Publisher(NamedTuple):
    """How to publish the recorded samples of one device signal."""

    emit: Callable[[object, int, float, float], None]
    key: str | None
    """The output's name, where the bare value would be ambiguous."""
    decode: Callable[[bytes], object]


def _create_publishers(nodes: Iterable[Node]) -> dict[str, _Publisher]:
    publishers = {}
    for node in nodes:
        for output_name, signal in node.outputs.items():
            message_type = signal.port.type.message
            key = output_name if len(node.outputs) > 1 or message_type == "json" else None
            publishers[signal.name] = _Publisher(node.emit, key, CODECS[message_type].decode)
    return publishers


def _publish_samples(tick: Tick, publishers: dict[str, _Publisher]) -> None:
    number = tick.number
    now = tick.now
    for name, _, _, stamp_ns, data in tick.messages:
        if name in publishers:
            emit, key, decode = publishers[name]
            value = decode(data)
            try:
                emit({key: value} if key else value, number, now, stamp_ns / 1e9)
            except GuardViolationError:
                continue  # A recorded NaN reaches no consumer, as in the run.


class _Replayer:
    """Runs the loop's own nodes, with the phases and the stop taken from the recording instead of the guard."""

    def __init__(self, recording: Recording, plan: ExecutionPlan, result: Replay) -> None:
        self._recording = recording
        self._plan = plan
        self._result = result
        self._workers: dict[str, _RecordedWorker] = {}
        self.manager = ComponentManager(plan, recording.manifest["clock"] == "wall", self._create_host)

    def _create_host(self, spec: ComponentSpec, component: Component, context: ComponentContext) -> ComponentHost:
        if spec.runs_in_worker and self._recording.manifest["components"].get(spec.name, {}).get("worker"):
            self._workers[spec.name] = _RecordedWorker(component, context)
            return self._workers[spec.name]
        return ComponentHost(component, context)

    def open(self, entries: list[Entry]) -> None:
        """Open the components. Each sample that is published from then on is appended to `entries`."""
        self.manager.open()
        self.manager.reset(self._plan.seed)
        self._store = SignalStore(self._plan, entries)
        self._store.values[PHASE] = "settle"
        wrappers = [InjectedFault(*fault).apply for fault in self._recording.manifest["faults"]]
        nodes = self.manager.create_nodes(self._store, wrappers, lambda name: None)
        self._active_nodes = [node for node in nodes if node.role in (Policy, Analyzer)]
        devices = [node for node in nodes if node.role not in (Policy, Analyzer)]
        self._sensor_publishers = _create_publishers(node for node in devices if node.role is not Actuator)
        self._actuator_publishers = _create_publishers(node for node in devices if node.role is Actuator)

    def _call_nodes(self, nodes: list[Node], tick: Tick, failed_components: set[str]) -> None:
        for node in nodes:
            try:
                node.call(tick.number, tick.now)
            except Exception as error:
                if node.name not in failed_components:
                    self._active_nodes.remove(node)
                    note = f"{node.name} stopped at tick {tick.number} of the replay: {format_error(error)}"
                    self._result.notes.append(note)
                    self._result.mark_difference(tick, node.name)

    def step(self, tick: Tick) -> set[str]:
        """Run `tick`, and return the components that raised on it in the run."""
        values = self._store.values
        failed_components = set()
        phase_events = {}
        for event in tick.events:
            if event["event"] == "result" and event["component"] in self._workers:
                self._workers[event["component"]].deliver_result()
            elif event["event"] == "raised":
                failed_components.add(event["component"])
            elif event["event"] == "phase":
                phase_events[event["phase"]] = event
        values[NOW] = tick.now
        _publish_samples(tick, self._sensor_publishers)
        nodes = self._active_nodes.copy()
        if "stop" in phase_events:
            called_names = phase_events["stop"]["ran"]
            self._call_nodes([node for node in nodes if node.name in called_names], tick, failed_components)
            values[PHASE] = "stop"
            self._active_nodes = [node for node in self._active_nodes if node.role is Analyzer]
            nodes = [node for node in self._active_nodes if node.name not in called_names]
        self._call_nodes(nodes, tick, failed_components)
        if values[PHASE] == "stop":
            failed_nodes = [node for node in nodes if node.name in failed_components]
            self._active_nodes = [node for node in self._active_nodes if node not in failed_nodes]
        elif "run" in phase_events:
            values[PHASE] = "run"
        _publish_samples(tick, self._actuator_publishers)
        self._store.end_tick(tick.number, tick.now)
        return failed_components


def _list_changes(recording: Recording, plan: ExecutionPlan) -> list[str]:
    """Return a note for each file, source or version that differs from the run's."""
    manifest = recording.manifest
    notes = []
    for name, spec in plan.parts.items():
        if isinstance(spec.component, RecordedDevice) or name not in manifest["components"]:
            continue
        old = manifest["components"][name]
        new = describe_component(spec, plan, False)
        for key in old["sha256"].keys() & new["sha256"].keys():
            if old["sha256"][key] != new["sha256"][key]:
                notes.append(f"{name}.{key} has changed: {spec.validated.files[key]} is not the file that the run used")
        is_same_plugin = spec.use == manifest["scenario"]["components"][name]["use"]
        if is_same_plugin and old["source_sha256"] != new["source_sha256"]:
            notes.append(f"the code of {name} ({spec.use}) has changed")
    for name, version in get_versions().items():
        if manifest["versions"][name] != version:
            notes.append(f"the run used {name} {manifest['versions'][name]}, and this is {version}")
    for name, signal in plan.signals.items():
        if signal.is_consumed and isinstance(plan.parts[signal.owner].component, RecordedDevice):
            description = recording.signals[name]
            if description["message"] == "image" and not description["consumed"]:
                notes.append(f"{name} was stored as JPEG, since nothing consumed it in the run")
    return notes


def _conclude_comparison(recording: Recording, gap: str, comparison: Comparison, result: Replay) -> None:
    if gap:
        result.notes.append(f"{gap}, so nothing after it was compared")
    elif recording.complete:
        comparison.compare_metrics()
    elif not recording.is_damaged:
        result.notes.append(f"the run was cut short at {recording.end_time:.3f} s, and is replayed up to there")
    if gap or recording.is_damaged:
        result.identical = False
        result.notes += [f"the recording is incomplete: {problem}" for problem in recording.problems]
    if not comparison.encoders:
        result.notes.append("the run has no policy's or analyzer's output to compare")


def replay(
    run: str | os.PathLike[str],
    *,
    settings: Overrides = (),
    out: str | os.PathLike[str] | None = None,
    classes: Iterable[type] = (),
) -> Replay:
    """Run a recording's policies and analyzers again on its samples, and compare. No device is opened.

    Args:
        run: A run's directory or its MCAP file.
        settings: Changes to policies and analyzers. The sensors' samples stay as recorded, so the loop is open.
        out: A new directory for a recording of the replay, with the samples that it was fed.
        classes: The classes of a run whose scenario gave classes instead of names.

    Raises:
        InputError: If the recording cannot be read, or its scenario does not compile with `settings`.
    """
    recording = Recording(run)
    if "replay_of" in recording.manifest:
        raise InputError(f"{run} is itself a replay. Replay {recording.manifest['replay_of']}.")
    settings = settings if isinstance(settings, Mapping | str) else list(settings)
    plan = compile_replay_plan(recording, settings, classes)
    result = Replay(notes=_list_changes(recording, plan))
    replayer = _Replayer(recording, plan, result)
    entries: list[Entry] = []
    summary = Summary("completed", f"a replay of {run}", scenario=plan.name, seed=plan.seed, folder=str(out))
    with contextlib.ExitStack() as cleanup:
        recorder = None
        buffer = SampleBuffer(plan)
        if out is not None:
            cleanup.callback(RunDirectory(Path(out), plan, summary).close, summary)
            manifest = create_manifest(plan, Path(out), False, []) | {"replay_of": str(run)}
            recorder = Recorder(Path(out, RECORDING_FILE_NAME), buffer.slots, manifest, False)
            cleanup.callback(lambda: recorder.finish(buffer.take_entries(), {"summary": asdict(summary)}))
            recorder.wait_until_ready()
        cleanup.callback(replayer.manager.close)
        replayer.open(entries)
        comparison = Comparison(recording, plan, result)
        input_names = {
            name
            for name, signal in plan.signals.items()
            if signal.is_consumed or (recorder and signal.port.type.message != "image")
        }
        playback = Playback(recording, input_names | comparison.encoders.keys())
        for tick in playback:
            comparison.compare_tick(tick, entries, replayer.step(tick))
            result.ticks = summary.ticks = result.ticks + 1
            summary.time_s = tick.now
            if recorder is not None:
                phase_events = [event for event in tick.events if event["event"] == "phase"]
                buffer.entries += entries
                buffer.entries += [(EVENT_SLOT, tick.number, tick.now, tick.now, event) for event in phase_events]
                if result.ticks % _TICKS_PER_BATCH == 0:
                    recorder.write_batch(buffer.take_entries())
            entries.clear()
        result.metrics = summary.metrics = plan.secrets.redact(replayer.manager.collect_metrics("")[0])
    _conclude_comparison(recording, playback.describe_gap(), comparison, result)
    result.notes = plan.secrets.redact(result.notes)
    return result
