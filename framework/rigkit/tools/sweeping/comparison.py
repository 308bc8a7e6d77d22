"""Averages a metric over groups of runs so that every mean covers the same seeds and other settings."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from math import isfinite

from rigkit.tools.sweeping.grid import format_value
from rigkit.tools.sweeping.table import Row

type GroupKey = tuple[str, ...]


@dataclass
class Group:
    """The runs that share the values of the compared settings. A run's condition is its seed and other settings."""

    planned_count: int = 0
    values: dict[Hashable, float] = field(default_factory=dict)
    """The metric of each completed run that has it, by condition."""
    failed_values: list[float] = field(default_factory=list)
    """The metric of each failed run that has it."""


@dataclass
class Comparison:
    groups: dict[GroupKey, Group]
    matched_conditions: set[Hashable]
    """The conditions that every mean covers."""

    def get_matched_values(self, group: Group) -> list[float]:
        """Return the values of `group` to average. None of them if it lacks one of the matched conditions."""
        if not self.matched_conditions <= group.values.keys():
            return []
        return [value for condition, value in group.values.items() if condition in self.matched_conditions]


def format_group_key(row: Row, keys: Iterable[str]) -> GroupKey:
    return tuple(format_value(row[key]) for key in keys)


def compare_groups(rows: Sequence[Row], metric: str, group_keys: list[str], all_keys: list[str]) -> Comparison:
    """Group `rows` by the settings `group_keys`, and find the conditions in which `metric` can be compared.

    These are the conditions that every group with any value has. If there is none, they are those of the group with
    the most values, and a group that lacks one has no mean.

    Args:
        rows: One for each planned run, also if it has not run.
        metric: A column of `rows`.
        group_keys: Columns of `rows`.
        all_keys: The grid's settings. With the seed, they identify a run.
    """
    condition_keys = [key for key in all_keys if key not in group_keys]
    groups: dict[GroupKey, Group] = {}
    for row in rows:
        group = groups.setdefault(format_group_key(row, group_keys), Group())
        group.planned_count += 1
        value = row.get(metric)
        if value is None or not isfinite(value):
            continue
        if row["status"] == "completed":
            seed = None if "seed" in group_keys else row["seed"]
            group.values[seed, format_group_key(row, condition_keys)] = value
        else:
            group.failed_values.append(value)
    condition_sets = [set(group.values) for group in groups.values() if group.values] or [set()]
    return Comparison(groups, set.intersection(*condition_sets) or max(condition_sets, key=len))
