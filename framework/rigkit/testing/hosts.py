"""Checks that a component behaves in a worker process or in the emulation server as it does in the loop."""

import contextlib
import functools
from collections.abc import Iterator

import rigkit
from rigkit import Analyzer, Input, Output, Sensor
from rigkit.testing.trial import RATE, SUBJECT, Subject, Trial, to_comparable

MIN_SAMPLE_COUNT = 4
MAX_SAMPLE_COUNT = 25
SAMPLE_TIMEOUT = 5.0
"""Extra seconds for each output's first sample to arrive from the emulation server."""
_ANALYSIS_TIMEOUT = 120.0
"""Seconds for an analyzer to process all of its samples."""
_DRIVER_NAME = "conformance.driver"

# The classes in this module are local so that they are pickled by value, and a child process need not import pytest.


def _create_lockstep_source(sample_count: int, port: Input, value: object) -> type[Sensor]:
    """Return a sensor that gives `sample_count` samples with fixed stamps, each once the last has been analyzed."""

    class Source(Sensor):
        outputs = {"out": Output(port.type, unit=port.unit, frame=port.frame)}
        real = False
        waits = True
        index = 0

        def read(self) -> rigkit.Sample:
            if self.index == sample_count:
                raise rigkit.Finished("every sample has been analyzed")
            stamp = self.index / RATE
            self.index += 1
            return rigkit.Sample({"out": value(stamp) if callable(value) else value}, stamp)

    return Source


def _create_lockstep_analyzer(prototype: Analyzer, *, is_in_worker: bool) -> type[Analyzer]:
    """Return a subclass whose `now` and `phase` follow from the number of calls, and not from the wall clock."""
    base_class = type(prototype)
    parameter_names = rigkit.lowlevel.get_parameter_names(prototype.analyze, prototype.inputs)[0]
    call_times = iter([index / RATE for index in range(MAX_SAMPLE_COUNT)])

    def analyze(self: Analyzer, **inputs: object) -> object:
        arguments = {"now": next(call_times), "phase": "run", **inputs}
        return base_class.analyze(self, **{name: arguments[name] for name in parameter_names})

    return type(base_class.__name__, (base_class,), {"analyze": analyze, "quick": not is_in_worker})


def _collect_results(subject: Subject, sample_count: int, *, is_in_worker: bool) -> dict[str, object]:
    """Run the analyzer `subject` on wall time, and return its outputs, metrics and warnings by a description."""
    prototype = rigkit.lowlevel.create_component(subject.use, subject.settings)
    trial = Trial(
        subject._replace(use=_create_lockstep_analyzer(prototype, is_in_worker=is_in_worker)),
        seconds=_ANALYSIS_TIMEOUT,
        realtime=True,
        create_source=functools.partial(_create_lockstep_source, sample_count),
        max_age=_ANALYSIS_TIMEOUT,
        rate=RATE,
    )
    with trial.rig:
        trial.step_until(_ANALYSIS_TIMEOUT)
    trial.assert_completed()
    summary = trial.rig.summary
    assert trial.rig.now < _ANALYSIS_TIMEOUT, f"It did not analyze {sample_count} samples in {_ANALYSIS_TIMEOUT:g} s."
    outputs = {
        f"samples of {name}": [to_comparable(sample.value) for sample in samples]
        for name, samples in trial.samples.items()
    }
    warnings = [warning for warning in summary.warnings if warning.startswith(f"{SUBJECT}: ")]
    return {**outputs, "metrics": summary.metrics, "warnings": warnings}


def check_worker(subject: Subject, seconds: float) -> None:
    """Assert that the analyzer `subject` gives the same outputs, metrics and warnings in a worker as in the loop.

    It receives the samples of `seconds`, but from MIN_SAMPLE_COUNT to MAX_SAMPLE_COUNT of them.
    """
    sample_count = min(max(int(seconds * RATE), MIN_SAMPLE_COUNT), MAX_SAMPLE_COUNT)
    expected = _collect_results(subject, sample_count, is_in_worker=False)
    try:
        actual = _collect_results(subject, sample_count, is_in_worker=True)
    except (AssertionError, rigkit.Fault, rigkit.InputError) as error:
        raise AssertionError(f"It fails in a worker process. {error}") from error
    for label in expected:
        assert actual[label] == expected[label], (
            f"Its {label} differ in a worker process, which constructs a new instance from the settings alone. "
            "Set its state in __init__, open() or reset()."
        )


@contextlib.contextmanager
def _register_idle_driver() -> Iterator[None]:
    """Install a driver without ports and its emulator, since the server runs only for an emulated driver."""

    class Driver(Sensor):
        def read(self) -> None:
            return None

    class IdleEmulator(rigkit.Emulator):
        def open(self) -> dict[str, object]:
            return {}

        def step(self, now: float, sample: dict[str, object] | None) -> None:
            return None

    registry = rigkit.installed()
    registry.components.replace_claims(__name__, [rigkit.ComponentInfo(_DRIVER_NAME, "sensor", "", Driver)])
    registry.emulators.replace_claims(__name__, [rigkit.EmulatorInfo(_DRIVER_NAME, IdleEmulator)])
    try:
        yield
    finally:
        registry.components.replace_claims(__name__, [])
        registry.emulators.replace_claims(__name__, [])


def check_emulation_server(subject: Subject, seconds: float) -> None:
    """Assert that the world or simulated device `subject` opens, is engaged, gives each output and stops in the server.

    The run lasts `seconds`, and up to SAMPLE_TIMEOUT longer while an output has no sample.
    """
    with _register_idle_driver():
        trial = Trial(subject, seconds=seconds + SAMPLE_TIMEOUT, realtime=True, emulated_driver=_DRIVER_NAME)
    try:
        with trial.rig as rig:
            trial.step_until(seconds)
            while trial.list_silent_outputs() and rig.phase != "stop" and rig.step():
                pass
        trial.assert_completed()
    except (AssertionError, rigkit.Fault, rigkit.InputError) as error:
        raise AssertionError(f"It fails in the emulation server. {error}") from error
    silent_outputs = trial.list_silent_outputs()
    assert not silent_outputs, f"{', '.join(silent_outputs)} never had a sample in the emulation server."
