"""Runs a scenario from start to report."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping

import rigkit
from rigkit.kit.directories import create_dated_directory
from rigkit.tools import status

_PAGE_OPEN_TIMEOUT = 20.0


@contextlib.contextmanager
def _serve_viewer(rig: rigkit.Rig) -> Iterator[None]:
    with rigkit.Viewer(rig) as viewer:
        print(f"View: {viewer.link}", file=sys.stderr, flush=True)
        if sys.stderr.isatty():
            print(f"The run begins when that page is open, or in {_PAGE_OPEN_TIMEOUT:g} s.", file=sys.stderr)
            viewer.opened.wait(_PAGE_OPEN_TIMEOUT)
        yield


@rigkit.lowlevel.tolerate_closed_output()
def run(
    scenario: str | os.PathLike[str] | Mapping[str, object],
    *,
    profiles: Iterable[str] = (),
    settings: Mapping[str, object] | Iterable[str] = (),
    seed: int | None = None,
    duration: float | None = None,
    out: str | os.PathLike[str] | None = None,
    record: bool = True,
    report: bool = True,
    realtime: bool = False,
    emulate: bool = False,
    faults: Iterable[str] = (),
    yes: bool = False,
    priority: bool = True,
    view: bool = False,
) -> rigkit.Summary:
    """Run `scenario` as `rigkit run` does, write its report, and return its summary.

    Args:
        scenario: A file, the name of an installed scenario, or a mapping.
        profiles: The names of the profiles to apply, in order.
        settings: Overrides, as a mapping or as "COMPONENT.SETTING=VALUE" strings.
        seed: Replaces the scenario's seed.
        duration: Replaces the scenario's duration, in seconds.
        out: A new or empty output directory, by default under `runs/`.
        record: Write a recording and a report. Without it and `out`, nothing is written.
        report: Write the report of a recorded run. `rigkit.report` can write it later.
        realtime: Run on wall time, also in simulation.
        emulate: Connect the drivers to emulators.
        faults: Faults to inject, each as "COMPONENT:KIND[=VALUE]@SECONDS".
        yes: Move real actuators without asking for confirmation.
        priority: Request real-time priority on wall time.
        view: Serve the live viewer.

    Raises InputError for bad input. A fault during the run is reported in the summary's `status`.
    """
    plan = rigkit.load(scenario, profiles=profiles, settings=settings, seed=seed, duration=duration, emulate=emulate)
    if plan.duration is None and not any(spec.component.finishes for spec in plan.parts.values()):
        plan.warnings.append("the scenario has no duration, so it runs until a component or Ctrl-C ends it")
    default_directory = create_dated_directory(plan.name) if out is None and record else None
    output_directory = default_directory or out
    try:
        rig = rigkit.Rig(
            plan,
            out=output_directory,
            record=record,
            realtime=realtime or emulate,
            faults=faults,
            yes=yes,
            priority=priority,
        )
        with _serve_viewer(rig) if view else status.show_status_line(rig):
            summary = rig.run()
    finally:
        if default_directory is not None and not any(default_directory.iterdir()):
            default_directory.rmdir()
    if output_directory is not None and record and report:
        try:
            rigkit.report(output_directory)
        except (rigkit.InputError, KeyboardInterrupt) as error:
            cause = str(error) or f"Interrupted. `rigkit report {output_directory}` writes it."
            print(f"Warning: there is no report. {cause}", file=sys.stderr)
    return summary
