"""The inputs that the control policies share."""

from dataclasses import replace
from math import inf

from rigkit import Component, Input, Pose, Wrench

POSE = Input(Pose, "The tool's tip", frame="base")
CONTACT = Input(
    Wrench, "The contact wrench at the tip", frame="tool", hint="Pass it through a `payload` component first."
)
CONTROLLED_CONTACT = replace(CONTACT, needs_limit="force")


def get_force_limit(component: Component) -> float:
    """Return the tightest force limit on the input `wrench` of `component`, N, or infinity."""
    source = component.input_sources.get("wrench")
    return source.limits.get("force", inf) if source else inf


def get_note[Value](component: Component, key: str, default: Value) -> Value:
    """Return the note `key` of the components behind the inputs `wrench` and `pose`, or else `default`."""
    sources = (component.input_sources.get(name) for name in ("wrench", "pose"))
    note: Value = next((source.notes[key] for source in sources if source and key in source.notes), default)
    return note
