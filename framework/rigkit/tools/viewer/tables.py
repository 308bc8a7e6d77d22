"""Formats the run's state, each device's health and every signal's value as HTML. All text is escaped."""

from collections.abc import Iterable
from html import escape

from rigkit.kit.value_format import format_brief
from rigkit.tools.curves import SignalEntry
from rigkit.tools.viewer.history import History

_OK_COLOR = "#1b7f57"
_WARNING_COLOR = "#b26500"
_ERROR_COLOR = "#c62828"
_MUTED_COLOR = "#5b6672"
_MAX_TEXT_ROWS = 6
_MAX_UNWRAPPED_LENGTH = 22


def _format_cell(text: str, color: str = "inherit") -> str:
    wrap_style = "white-space:nowrap;" * (len(text) <= _MAX_UNWRAPPED_LENGTH)
    return f'<td style="{wrap_style}color:{color};padding:1px 8px 1px 0;vertical-align:top">{escape(text)}</td>'


def _format_block(name: str, body: str) -> str:
    return (
        f'<div class="rigkit-{name}" style="padding:2px 10px 8px;font-size:12.5px;overflow-wrap:anywhere">{body}</div>'
    )


def _format_table(name: str, heading: str, rows: Iterable[str]) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return body and _format_block(name, f'<b>{heading}</b><table style="width:100%;border-spacing:0">{body}</table>')


def format_note(text: str) -> str:
    """Return `text` as a highlighted HTML paragraph."""
    return _format_block("note", f'<span style="color:{_WARNING_COLOR}">{escape(text)}</span>')


def format_state(history: History) -> str:
    """Return the phase or final status, with the time, the stop reason and the timing."""
    phase_labels = {"opening": "Opening", "settle": "Settling", "run": "Running", "stop": "Stopping"}
    status_label = history.status.replace("_", " ").capitalize() if history.reason else ""
    color = {"safety_stop": _ERROR_COLOR, "fault": _ERROR_COLOR, "interrupted": _WARNING_COLOR}.get(
        history.status, _OK_COLOR
    )
    heading = f"{phase_labels.get(history.phase) or status_label} at {history.time:.1f} s"
    return _format_block(
        "state",
        f'<b style="font-size:17px;color:{color}">{escape(heading)}</b><div>{escape(history.reason)}</div>'
        f'<div style="color:{_MUTED_COLOR}">{escape(history.timing_text)}</div>',
    )


def _get_health(history: History, name: str) -> tuple[str, str]:
    signals = {
        signal_name: history.signals[signal_name]
        for signal_name in history.component_signals
        if signal_name.partition(".")[0] == name
    }
    if name == history.failed_component and history.status != "completed":
        return "failed", _ERROR_COLOR
    for signal_name, signal in signals.items():
        if signal["max_age"] is not None and not signal["applied"]:
            if signal_name not in history.latest_stamps:
                return "no data yet", _WARNING_COLOR
            age = history.time - history.latest_stamps[signal_name]
            if age > signal["max_age"]:
                return f"stale for {age:.2f} s", _ERROR_COLOR
    rate = max(map(history.measure_rate, signals), default=0.0)
    return f"ok, {rate:.0f} Hz" if rate >= 0.75 else "ok", _OK_COLOR


def format_devices(history: History) -> str:
    """Return a table of the sensors, the actuators and any failed component, with their health."""
    rows = []
    for name, component in history.manifest["components"].items():
        if {"sensor", "actuator"} & set(component["roles"]) or (
            name == history.failed_component and history.status != "completed"
        ):
            mode = "real" if component["real"] else "emulated" if component["emulated"] else ""
            use = f"{history.manifest['scenario']['components'][name]['use']} {mode and f'({mode})'}"
            rows.append(
                _format_cell(name) + _format_cell(use, _MUTED_COLOR) + _format_cell(*_get_health(history, name))
            )
    return _format_table("devices", "Devices", rows)


def format_texts(history: History) -> str:
    """Return a table of the latest values of the first text signals."""
    names = [name for name in history.component_signals if history.signals[name]["message"] == "text"]
    nonempty_names = [
        name for name in names if history.latest_values.get(name) and not history.signals[name]["applied"]
    ]
    rows = (
        _format_cell(name, _MUTED_COLOR) + _format_cell(format_brief(history.latest_values[name], 240))
        for name in nonempty_names[:_MAX_TEXT_ROWS]
    )
    return _format_table("texts", "Text", rows)


def _get_unit(signal: SignalEntry) -> str | None:
    """Return the unit of `signal`, which for joints may be both radians and metres."""
    return ", ".join(dict.fromkeys(signal.get("joint_units", ()))) or signal["unit"]


def format_values(history: History) -> str:
    """Return a table of every signal's latest value."""
    rows = (
        _format_cell(name, _MUTED_COLOR)
        + _format_cell(format_brief(history.latest_values.get(name), 120, _get_unit(history.signals[name])))
        for name in history.component_signals
    )
    return _format_table("values", "Latest values", rows)
