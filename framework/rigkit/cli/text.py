"""Formats the commands' results as human-readable text."""

import json
import shlex
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import rigkit
from rigkit.kit.text_columns import format_columns


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_format_value(item)}" for key, item in value.items())
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    return f"{value:.5g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def format_outcome(summary: rigkit.Summary) -> str:
    """Return a run's status, stop time and stop reason on one line."""
    stop_time = "" if summary.stop_s is None else f" at {summary.stop_s:.2f} s"
    return f"{summary.status.replace('_', ' ').capitalize()}{stop_time}: {summary.reason}"


def format_summary(summary: rigkit.Summary) -> str:
    """Return a run's outcome, timing, metrics and output path."""
    lines = [format_outcome(summary)]
    if summary.ticks:
        lines.append(
            f"{summary.ticks} ticks, {summary.missed_ticks} missed; "
            f"{summary.time_s:.2f} s of {summary.clock} time took {summary.wall_s:.2f} s"
        )
    if summary.emulated:
        lines.append(f"Emulated: {', '.join(summary.emulated)}")
    if summary.metrics:
        lines.append(f"Metrics ({summary.metrics_source}):")
        lines.append(format_columns([(name, _format_value(value)) for name, value in summary.metrics.items()], "  "))
    if summary.folder is not None:
        report = Path(summary.folder, "report.html")
        lines.append(f"Report: {report}" if report.exists() else f"Directory: {summary.folder}")
    return "\n".join(lines)


def format_sweep(result: rigkit.Sweep) -> str:
    """Return a sweep's run counts by status, its first failure and its output paths."""
    from rigkit.kit.value_format import escape_control_characters

    counts = Counter(row["status"].replace("_", " ") for row in result.rows)
    lines = [
        ", ".join(
            [
                f"{len(result.rows):,} of {result.planned:,} runs",
                *(f"{count:,} {status}" for status, count in counts.items()),
            ]
        )
    ]
    lines += [
        f"The first failure: {escape_control_characters(row['reason'])}"
        for row in result.rows
        if row["status"] != "completed"
    ][:1]
    if len(result.rows) < result.planned or counts.keys() & {"error", "interrupted"}:
        lines.append(f"To carry on, give the same command with --out {shlex.quote(str(result.folder))}")
    if result.rows:
        lines += [f"Table: {result.table_path}", f"Report: {result.report_path}"]
    return "\n".join(lines)


def format_plan(plan: rigkit.Plan) -> str:
    """Return a table of the components of `plan`, and its limits."""
    rows = [
        (
            name,
            spec.use,
            f"{spec.rate:g} Hz",
            "real" if spec.component.real else "emulated" if name in plan.emulated else "worker" * spec.runs_in_worker,
            ", ".join(wire.signal for wire in spec.wires.values()),
        )
        for name, spec in plan.parts.items()
    ]
    limits = [f"Limit: {limit.signal} {limit.name} {limit.bound:g} {limit.unit}".rstrip() for limit in plan.limits]
    heading = f"{plan.name} compiles: {plan.rate:g} Hz on {'wall' if plan.live else 'virtual'} time."
    return "\n".join([heading, format_columns([("COMPONENT", "USE", "RATE", "", "INPUTS"), *rows], "  "), *limits])


def format_readings(readings: dict[str, rigkit.Reading]) -> str:
    """Return a table of each device's signals, with their rates and values."""
    from rigkit.kit.value_format import format_brief

    rows = []
    for name, (failure, signals) in readings.items():
        rows += [
            ("ok", signal, f"{rate:.0f} Hz", format_brief(value))
            for signal, (rate, value) in signals.items()
            if not failure
        ]
        rows += [("FAILED" if failure else "ok", name, "", "")] if failure or not signals else []
    return f"Devices:\n{format_columns(rows, '  ')}"


def format_emulator_options(settings: Mapping[str, object]) -> str:
    """Return the `--set` options that connect drivers to the emulators with `settings`."""
    options = (f"--set {shlex.quote(f'{key}={json.dumps(value)}')}" for key, value in settings.items())
    return f"The emulators run until Ctrl-C. Point a run at them with:\n  {' '.join(options)}"


def format_plugin_index(plugin_index: Any) -> str:
    """Return a table of the names in `plugin_index`, each with its summary or the reason that it is broken."""
    rows = []
    for name, [(_, info), *_] in sorted(plugin_index.claims.items()):
        problem = plugin_index.find_error(name)
        role = [info.role] if hasattr(info, "role") else []
        rows.append((name, *role, f"Broken: {problem}" if problem else info.summary))
    return format_columns(rows)


def format_findings(result: Mapping[str, object]) -> str:
    """Return a table of an analyzer's findings for one input."""
    rows = []
    for name, value in result.items():
        if isinstance(value, dict) and any(isinstance(item, dict) for item in value.values()):
            rows += [(f"{name}.{key}", _format_value(item)) for key, item in value.items()]
        elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            rows += [(f"{name} {number}", _format_value(item)) for number, item in enumerate(value, 1)]
        elif name != "input":
            rows.append((name, _format_value(value)))
    return f"{result['input']}\n{format_columns(rows, '  ')}"


def format_component(name: str) -> str:
    """Return the reference page of the component `name`."""
    from rigkit.tools.reference import describe_component

    page = describe_component(name)
    tables = [f"{heading}\n{format_columns(rows, '  ')}" for heading, rows in page.tables.items()]
    return "\n\n".join(filter(None, [f"{name}\n{page.title}", page.description, *tables]))


def format_replay(result: rigkit.Replay) -> str:
    """Return whether a replay was identical, and its differences."""
    lines = [
        f"{'Identical' if result.identical else 'Not identical'}: {result.samples} samples in {result.ticks} ticks."
    ]
    if result.tick is not None:
        lines.append(f"The first difference is in {result.signal}, at tick {result.tick} ({result.time_s:.3f} s):")
        lines.append(
            format_columns(
                [("recorded", _format_value(result.recorded)), ("replayed", _format_value(result.replayed))], "  "
            )
        )
    if result.differences:
        rows = [
            (name, str(difference["samples"]), _format_value(difference["largest"]))
            for name, difference in result.differences.items()
        ]
        lines.append(format_columns([("SIGNAL", "SAMPLES THAT DIFFER", "LARGEST DIFFERENCE"), *rows]))
    if result.metric_differences:
        rows = [
            (name, _format_value(values["recorded"]), _format_value(values["replayed"]))
            for name, values in result.metric_differences.items()
        ]
        lines.append(format_columns([("METRIC", "RECORDED", "REPLAYED"), *rows]))
    return "\n".join(lines + [f"Note: {note}." for note in result.notes])
