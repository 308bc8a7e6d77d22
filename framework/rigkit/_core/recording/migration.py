"""Converts the manifest of an earlier recording format to the current one."""

from typing import Any

from rigkit._core.contract.signal_types import format_registered_name

_FORMAT_1_MEASURES = {
    "vector": {"norm"},
    "wrench": {"force", "sideways", "torque"},
    "twist": {"speed", "spin"},
    "pose": {f"{side}_{axis}" for side in ("min", "max") for axis in "xyz"},
    "scalar": {"min", "max"},
}
"""The built-in measures of format 1, by message, which is also the registered name of the type that defines them."""
_FORMAT_1_SPLIT_MESSAGES = ("wrench", "twist", "pose")
"""Format 1 plotted the first three fields of these messages in one panel, and the rest in another."""


def migrate_manifest(manifest: dict[str, Any]) -> None:
    """Update `manifest` in place.

    Format 1 names each signal's type and its bases as "module:Class". It stores no plot groups, and does not say
    which type defines a limit's measure.
    """
    for signal in manifest["signals"].values():
        class_paths = [class_path.partition(":") for class_path in signal.pop("classes", ())]
        for index, (module, _, class_name) in enumerate(class_paths):
            # Only the first class has its `name` stored. That of a base is almost always the default.
            name = signal["type"] if index == 0 else class_name.rpartition(".")[2].lower()
            signal.setdefault("types", []).append(format_registered_name(module, name))
        if "type" in signal and "plot_groups" not in signal:
            signal["plot_groups"] = []
            if signal["message"] in _FORMAT_1_SPLIT_MESSAGES:
                units = signal["unit"].split(", ")
                signal["plot_groups"] = [
                    {"fields": signal["fields"][:3], "unit": units[0]},
                    {"fields": signal["fields"][3:], "unit": units[-1]},
                ]
    for limit in manifest.get("limits", ()):
        signal = manifest["signals"][limit["signal"]]
        is_built_in = limit["measure"] in _FORMAT_1_MEASURES.get(signal["message"], ())
        limit.setdefault("defined_by", signal["message"] if is_built_in else signal["types"][0])
