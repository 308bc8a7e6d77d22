"""Statistics of a table's columns as rigkit parses them, to check a file before a scenario uses it."""

import rigkit
from rigkit import Analyzer, Input
from rigkit.kit.table import Decimal, Table, TableFile


class TableStats(Analyzer):
    """For `rigkit analyze`: no sensor gives a whole table."""

    class Settings(rigkit.Settings):
        columns: list[str] | None = None
        """By default, every column of numbers."""
        decimal: Decimal | None = None
        """The decimal mark, if the numbers are ambiguous."""

    settings: Settings
    inputs = {"table": Input(TableFile, "A table of numbers")}

    def analyze(self, table: Table) -> dict[str, object]:
        table.decimal = self.settings.decimal
        columns: dict[str, dict[str, float]] = {}
        for name in self.settings.columns or table.list_numeric_columns(self.warn):
            values = table.read_samples([name]).values
            columns[name] = {"mean": values.mean(), "sd": values.std(), "min": values.min(), "max": values.max()}
            if len(values) < len(table):
                columns[name]["empty_cells"] = len(table) - len(values)
        return {"rows": len(table), "columns": columns}
