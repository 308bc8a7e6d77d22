"""The commands and their options. Each is a call to the public API, and imports it only when it runs."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import rigkit
from rigkit.cli import text
from rigkit.cli.group import PluginCommandGroup
from rigkit.kit.options import Emulate, Faults, Plugins, Profiles, Scenario, Scheduler, Settings, Workers, Yes

app = typer.Typer(
    help="Run a rig of sensors, actuators, policies and analyzers from one YAML file.",
    cls=PluginCommandGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich alone would take longer to import than the rest of `--help`.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _name, _help in (("train", "Train a model."), ("evaluate", "Repeat a system's experiments.")):
    app.add_typer(typer.Typer(cls=PluginCommandGroup, no_args_is_help=True), name=_name, help=_help)

Duration = Annotated[float | None, Option(metavar="SECONDS", help="Until the stop begins.")]
Run = Annotated[Path, Argument(metavar="RUN", help="A run's directory. A killed run opens too.")]


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"rigkit {version('rigkit')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command("run")
def run_scenario(
    scenario: Scenario,
    profiles: Profiles = None,
    settings: Settings = None,
    seed: Annotated[int | None, Option(metavar="N", help="Default: the scenario's, or 0.")] = None,
    duration: Duration = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run's new directory. Default: under runs/.")] = None,
    no_record: Annotated[bool, Option("--no-record", help="Write no recording and no report.")] = False,
    no_report: Annotated[bool, Option("--no-report", help="Leave the report to `rigkit report`.")] = False,
    realtime: Annotated[bool, Option("--realtime", help="Keep wall time, also in simulation.")] = False,
    no_priority: Annotated[bool, Option("--no-priority", help="Do not ask for real-time priority.")] = False,
    emulate: Emulate = False,
    faults: Faults = None,
    plugin: Plugins = None,
    view: Annotated[bool, Option("--view", help="Serve a page that shows the run, and can stop it.")] = False,
    yes: Yes = False,
    as_json: Annotated[bool, Option("--json", help="Print summary.json and nothing else.")] = False,
) -> None:
    """Run a scenario, and leave a recording and a report."""
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        summary = rigkit.run(
            scenario,
            profiles=profiles or (),
            settings=settings or (),
            seed=seed,
            duration=duration,
            out=out,
            record=not no_record,
            report=not no_report,
            realtime=realtime,
            emulate=emulate,
            faults=faults or (),
            yes=yes,
            priority=not no_priority,
            view=view,
        )
    with rigkit.lowlevel.tolerate_closed_output():
        print(summary.to_json() if as_json else text.format_summary(summary))
        if as_json and summary.exit_code:
            print(text.format_outcome(summary), file=sys.stderr)
    raise typer.Exit(summary.exit_code)


@app.command("sweep")
def run_sweep(
    scenario: Scenario,
    grid: Annotated[
        list[str] | None, Option(metavar="COMPONENT.SETTING=A,B,...", help="Values to try. Several multiply.")
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="Runs of each combination.")] = 1,
    seed: Annotated[int | None, Option(metavar="N", help="The first. Default: the scenario's, or 0.")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new directory, or a sweep's to resume. Default: under runs/.")
    ] = None,
    profiles: Profiles = None,
    settings: Settings = None,
    duration: Duration = None,
    record: Annotated[bool, Option("--record", help="Keep each run's recording, as hardware always does.")] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    emulate: Emulate = False,
    faults: Faults = None,
    plugin: Plugins = None,
    yes: Yes = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object for each run.")] = False,
) -> None:
    """Run every combination of some settings, and tabulate the metrics."""
    with contextlib.redirect_stdout(sys.stderr):
        result = rigkit.sweep(
            scenario,
            grid or (),
            seeds=seeds,
            seed=seed,
            out=out,
            profiles=profiles or (),
            settings=settings or (),
            duration=duration,
            record=record,
            workers=workers,
            scheduler=scheduler,
            emulate=emulate,
            faults=faults or (),
            yes=yes,
        )
    with rigkit.lowlevel.tolerate_closed_output():
        for row in result.rows if as_json else ():
            print(json.dumps(row))
        print(text.format_sweep(result), file=sys.stderr if as_json else sys.stdout)
    raise typer.Exit(result.exit_code)


@app.command("check")
def check_scenario(
    scenario: Scenario,
    profiles: Profiles = None,
    settings: Settings = None,
    connect: Annotated[bool, Option("--connect", help="Also read each real device. Nothing moves.")] = False,
    emulate: Emulate = False,
    plugin: Plugins = None,
) -> None:
    """Report everything that is wrong with a scenario, or its devices."""
    plan = rigkit.load(scenario, profiles=profiles or (), settings=settings or (), emulate=emulate)
    for warning in plan.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    print(text.format_plan(plan), flush=True)
    if connect:
        with contextlib.redirect_stdout(sys.stderr):
            readings = rigkit.connect(plan)
        print(text.format_readings(readings))
        failures = [reading.failure for reading in readings.values() if reading.failure]
        if failures:
            raise rigkit.Fault("\n".join(failures))


@app.command("emulate")
def run_emulators(
    scenario: Scenario,
    profiles: Profiles = None,
    settings: Settings = None,
    faults: Faults = None,
    plugin: Plugins = None,
    as_json: Annotated[bool, Option("--json", help="Print the drivers' settings as one line of JSON.")] = False,
) -> None:
    """Run a scenario's emulators alone, until Ctrl-C."""
    import time

    plan = rigkit.load(scenario, profiles=profiles or (), settings=settings or (), emulate=True)
    with rigkit.Emulation(plan, faults or ()) as emulation:
        print(
            json.dumps(emulation.settings) if as_json else text.format_emulator_options(emulation.settings), flush=True
        )
        while emulation.failure is None:
            time.sleep(0.2)
        raise emulation.failure


@app.command("scenarios")
def list_scenarios() -> None:
    """List the scenarios that run by name."""
    print(text.format_plugin_index(rigkit.installed().scenarios))


@app.command("init")
def copy_scenario(
    name: Annotated[str, Argument(metavar="NAME", help="From `rigkit scenarios`.")],
    path: Annotated[Path | None, Argument(metavar="[FILE]", help="Default: NAME.yaml.")] = None,
) -> None:
    """Copy an installed scenario, for editing."""
    print(f"Wrote {rigkit.init(name, path)}")


@app.command("plugins")
def list_plugins(
    name: Annotated[str | None, Argument(metavar="[NAME]")] = None,
    as_markdown: Annotated[bool, Option("--markdown", help="Print reference pages.")] = False,
    plugin: Plugins = None,
) -> None:
    """List the components, or show one's settings and ports."""
    registry = rigkit.installed()
    if as_markdown:
        from rigkit.tools.reference import format_markdown

        print(format_markdown([name] if name else sorted(registry.components.claims)))
        return
    if name is not None:
        print(text.format_component(name))
        return
    print(text.format_plugin_index(registry.components))
    for plugin_name, cause in registry.load_errors.items():
        print(f"Broken: the plugin {plugin_name} failed to load: {cause}")


@app.command("analyze")
def analyze_files(
    analyzer: Annotated[str, Argument(metavar="ANALYZER", help="From `rigkit plugins`.")],
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Files or directories.")],
    settings: Annotated[
        list[str] | None, Option("--set", metavar="SETTING=VALUE", help="Change a setting. VALUE is YAML.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Add findings and images here. Replaces no file.")] = None,
    workers: Annotated[int | None, Option(metavar="N", help="Processes. Default: chosen from the workload.")] = None,
    scheduler: Scheduler = None,
    plugin: Plugins = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object for each input.")] = False,
) -> None:
    """Run one analyzer on files."""
    has_failed = False
    result_stream = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        for result in rigkit.analyze(
            analyzer, inputs, settings=settings or (), out=out, workers=workers, scheduler=scheduler
        ):
            if "error" in result:
                has_failed = True
                print(result["error"], file=sys.stderr)
            if as_json or "error" not in result:
                print(json.dumps(result) if as_json else text.format_findings(result), file=result_stream, flush=True)
    raise typer.Exit(2 if has_failed else 0)


@app.command("report")
def write_report(
    run: Run,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A new file, or this run's report. Default: report.html in the run's directory."),
    ] = None,
    plugin: Plugins = None,
) -> None:
    """Write a run's report from its recording."""
    print(f"Wrote {rigkit.report(run, out)}")


@app.command("replay")
def replay_run(
    run: Run,
    settings: Settings = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Record what the replay gives to this new directory.")
    ] = None,
    plugin: Plugins = None,
    view: Annotated[bool, Option("--view", help="Play the recording on a page instead, until Ctrl-C.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Feed a run's samples through its policies again, and compare."""
    if view:
        if settings or out or as_json:
            raise rigkit.InputError(
                "--view plays a recording as it is. To see a change, replay to --out, and view that."
            )
        rigkit.view(run)
        return
    with contextlib.redirect_stdout(sys.stderr):
        result = rigkit.replay(run, settings=settings or (), out=out)
    print(result.to_json() if as_json else text.format_replay(result))
    raise typer.Exit(0 if result.identical else 1)


@app.command("export")
def export_run(
    run: Run,
    to: Annotated[str, Option(metavar="FORMAT", help="csv, animation, or one that a plugin adds.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="A new directory. Default: in the run's.")] = None,
) -> None:
    """Write a run's signals in another format."""
    from rigkit.tools.exporting import INCOMPLETE_MARKER

    output_directory = rigkit.export(run, to, out)
    marker = output_directory / INCOMPLETE_MARKER
    if marker.exists():
        print(f"Wrote {output_directory}, which is incomplete. {marker} lists what is missing.")
        raise typer.Exit(1)
    print(f"Wrote {output_directory}")


@app.command("schema")
def print_schema(plugin: Plugins = None) -> None:
    """Print JSON Schema for scenarios, for an editor."""
    with contextlib.redirect_stdout(sys.stderr):
        result = rigkit.schema()
    print(json.dumps(result, indent=2))


@app.command("new-plugin")
def create_plugin(
    name: Annotated[str, Argument(metavar="NAME", help="Of the directory and of the component.")],
    role: Annotated[str, Option("--role", metavar="ROLE", help="sensor, actuator, policy or analyzer.")] = "sensor",
) -> None:
    """Write a plugin package to start from."""
    output_directory = rigkit.new_plugin(name, role)
    print(
        f'Wrote {output_directory}. Next:\n  pip install -e "./{output_directory}[test]"\n  pytest {output_directory}'
    )
    print(f"  rigkit run {output_directory / 'scenario.yaml'}")
